import pytest

from bhtpr import InputError, Study


def make_study(n_actions, policy):
    columns = 'columns = {participant = "id", time = "t", action = "a"}'
    return Study.from_text(f"actions = {list(range(n_actions))}\n{columns}\n[policy]\n{policy}")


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
        (2, "run_in = -1", "policy.run_in: should be greater than or equal to 0"),
        (2, "run_in = 1.5", "policy.run_in: should be a whole number"),
        (2, 'method = "mixtrue"', "mixture"),
        (2, "[[policy.cap]]\ndose = 2", "doses"),
    ],
)
def test_an_impossible_protocol_is_refused(n_actions, policy, message):
    with pytest.raises(InputError, match=message):
        make_study(n_actions=n_actions, policy=policy)
