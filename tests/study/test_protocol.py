import numpy as np
import pytest
from bhtpr.study.policy import StudyPolicy

from bhtpr.errors import InputError
from tests.study.cohorts import make_study


@pytest.mark.parametrize(
    ("n_actions", "policy", "floors", "ceilings", "fallback"),
    [
        (2, "", [0.2, 0.2], [0.8, 0.8], [0.5, 0.5]),
        (4, "", [0.1] * 4, [0.7] * 4, [0.25] * 4),
        (2, "bounds = [0.1, 0.4]", [0.6, 0.1], [0.9, 0.4], [0.6, 0.4]),
        (2, "bounds = [0.3, 0.3]", [0.7, 0.3], [0.7, 0.3], [0.7, 0.3]),
        (3, "bounds = [0.1, 0.6]\nfallback = 0.5", [0.2] * 3, [0.6] * 3, [0.5, 0.25, 0.25]),
        (2, "fallback = [0.7, 0.3]", [0.2, 0.2], [0.8, 0.8], [0.7, 0.3]),
    ],
)
def test_limits_and_fallback(n_actions, policy, floors, ceilings, fallback):
    protocol = make_study(n_actions=n_actions, policy=policy).policy
    assert protocol.limits(n_actions) == (floors, ceilings)
    assert protocol.fallback_probabilities(n_actions) == fallback


@pytest.mark.parametrize(
    ("n_actions", "policy", "message"),
    [
        (2, "bounds = [0.8, 0.2]", "lower bound first"),
        (2, "bounds = [0.0, 1.0]", "bounds"),
        (3, "bounds = [0.4, 0.8]", "cannot sum to 1"),
        (3, "bounds = [0.1, 0.3]", "cannot sum to 1"),
        (2, "fallback = 0.9", "outside its bounds"),
        (2, "fallback = 60", "fallback"),
        (3, "fallback = [0.5, 0.5]", "3 probabilities"),
        (2, "update_every = 0", "update_every"),
        (2, "update_evry = 10", "update_every"),
        (2, 'method = "mixtrue"', "mixture"),
        (2, "[[policy.cap]]\ndose = 2", "doses"),
    ],
)
def test_an_impossible_protocol_is_refused(n_actions, policy, message):
    with pytest.raises(InputError, match=message):
        make_study(n_actions=n_actions, policy=policy)


def test_caps_match_a_count_of_every_window_in_any_order_of_arrival():
    caps = "[[policy.cap]]\ndoses = 2\nwithin = 5\n[[policy.cap]]\ndoses = 9"
    policy, rng = StudyPolicy(make_study(policy=caps), None, "fixed"), np.random.default_rng(0)
    for _ in range(30):
        treated = np.zeros(40, bool)
        for time in rng.permutation(40):
            tried = treated | (np.arange(40) == time)
            allowed = np.convolve(tried, np.ones(5)).max() <= 2 and tried.sum() <= 9
            action, chances, reason = policy.decide(policy.fallback, True, time, np.flatnonzero(treated), 0.9)
            expected = (1, [0.5, 0.5], None) if allowed else (0, [1, 0], "dose cap")
            assert (action, chances.tolist(), reason) == expected
            treated[time] = action


def test_an_unavailable_participant_is_never_treated():
    policy = StudyPolicy(make_study(), None)
    action, chances, reason = policy.decide(policy.fallback, False, 0, [], 0.99)
    assert (action, chances.tolist(), reason) == (0, [1, 0], "unavailable")
    assert policy.fallback.tolist() == [0.5, 0.5]
