import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy import stats

from bhtpr.errors import InputError
from bhtpr.study.wcls import wcls


def test_it_matches_mrtanalysis(shared_data):
    rows = pl.read_csv(shared_data / "mimic_heartsteps" / "decisions.csv")
    effect = wcls(
        *rows["userid", "intervention", "rand_prob", "logstep_30min"],
        available=rows["avail"],
        controls=rows["logstep_pre30min"],
        numerator=0.6,
    )
    assert effect.estimate == pytest.approx(0.1574444, abs=5e-8)
    assert effect.standard_error == pytest.approx(0.06222065, abs=5e-9)


def trial(people):
    rng = np.random.default_rng(people)
    person, probability = np.arange(people).repeat(15), rng.uniform(0.2, 0.8, people * 15)
    action, control = rng.random(len(person)) < probability, rng.normal(size=len(person))
    return person, action, probability, 0.2 * action + control + rng.normal(size=len(person)), control


@pytest.mark.parametrize(
    ("people", "covariance"), [(12, "bias_reduced"), (50, "bias_reduced"), (51, "robust")]
)
def test_it_matches_statsmodels(people, covariance):
    person, action, probability, outcome, control = trial(people)
    roots = np.sqrt(np.where(action, 0.4 / probability, 0.6 / (1 - probability)))
    design = np.column_stack([action - 0.4, np.ones(len(person)), control]) * roots[:, None]
    peer = sm.GEE(outcome * roots, design, person).fit(cov_type=covariance)
    effect = wcls(person, action, probability, outcome, controls=control, numerator=0.4)
    assert effect[:2] == pytest.approx((peer.params[0], peer.bse[0]))
    assert effect.p_value == pytest.approx(stats.f.sf(peer.tvalues[0] ** 2, 1, people - 3))
    assert effect.high - effect.estimate == pytest.approx(stats.t.ppf(0.975, people - 3) * peer.bse[0])


def test_offsets_redundant_controls_and_unusable_rows_change_nothing():
    person, action, probability, outcome, control = trial(20)
    available, seen = np.arange(300) % 4 > 0, np.arange(300) % 7 > 0
    kept = available & seen
    plain = wcls(person[kept], action[kept], probability[kept], outcome[kept], controls=control[kept])
    awkward = wcls(
        person.astype(str),
        action,
        probability * available,
        np.where(seen, outcome + 1e6, np.nan),
        available=available,
        controls=np.column_stack([1e6 * control + 1e9, control, np.ones(300)]),
    )
    assert awkward == pytest.approx(plain)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"probability": 1.0}, "index 0, probability"),
        ({"action": 2}, "action must be"),
        ({"action": 0}, "no estimate"),
        ({"participant": 0}, "too few"),
        ({"outcome": np.ones(300)}, "no estimate"),
        ({"outcome": np.ones(5)}, "one entry for each"),
        ({"controls": np.full(300, np.nan)}, "finite"),
    ],
)
def test_unusable_data_are_refused(change, message):
    columns = dict(
        zip(["participant", "action", "probability", "outcome", "controls"], trial(20), strict=True)
    )
    with pytest.raises(InputError, match=message):
        wcls(**(columns | change))
