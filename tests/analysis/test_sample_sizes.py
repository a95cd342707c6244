import numpy as np
import pytest
from scipy import stats

from bhtpr import InputError, sample_size


def test_it_matches_mrtsamplesize():
    assert sample_size(effect=0.1, decisions=210, probability=0.4, availability=0.5, power=0.8) == 34
    assert sample_size(effect=0.12, decisions=140, probability=0.5, availability=0.8, power=0.9) == 29


def simulated_power(size, effects, terms, rate=None, trials=500):
    """Of Hotelling's test on each person's estimating function, at probability 0.4 and availability 0.7."""
    rng, shape = np.random.default_rng(0), (trials, size, len(effects))
    available, treated = rng.random(shape) < 0.7, rng.random(shape) < 0.4
    if rate:
        residuals = (rng.random(shape) < rate * np.exp(treated * effects)) - rate * np.exp(0.4 * effects)
    else:
        residuals = rng.normal(size=shape) + (treated - 0.4) * effects
    scores, p = (available * (treated - 0.4) * residuals) @ terms, terms.shape[1]
    squares = np.array(
        [
            size * each.mean(0) @ np.linalg.solve(np.atleast_2d(np.cov(each.T)), each.mean(0))
            for each in scores
        ]
    )
    return np.mean(stats.f.sf(squares * (size - p) / (p * (size - 1)), p, size - p) < 0.05)


@pytest.mark.parametrize("rate", [None, 0.3])
@pytest.mark.parametrize("shape", ["constant", "linear", "quadratic"])
def test_that_many_people_give_that_power(shape, rate):
    days = np.arange(1, 21).repeat(2)
    curve = {"constant": 1 + 0 * days, "linear": days - 1, "quadratic": 13**2 - (days - 14) ** 2}[shape]
    options = {"shape": shape, "per_day": 2, "peak_day": 14 if shape == "quadratic" else None}
    effect = {"risk_ratio": np.exp(0.15), "baseline_rate": rate} if rate else {"effect": 0.15}
    size = sample_size(**effect, decisions=40, probability=0.4, availability=0.7, **options)
    terms = np.vander(days / 20, 1 + ["constant", "linear", "quadratic"].index(shape))
    assert simulated_power(size, 0.15 * curve / curve.mean(), terms, rate) == pytest.approx(0.8, abs=0.05)


def test_a_line_that_starts_at_its_average_costs_only_its_extra_term():
    flat, constant = sample_size(0.1, 100, shape="linear", initial=0.1), sample_size(0.1, 100)
    # The noncentralities for 80% power on two degrees of freedom and on one.
    assert flat == pytest.approx(constant * 9.63 / 7.85, abs=1.5)


def test_effects_may_be_spelled_as_in_a_rehearsal():
    spelled = sample_size("0.1 SD", 100, shape="linear", initial="0.05sd")
    assert spelled == sample_size(0.1, 100, shape="linear", initial=0.05)


def test_a_huge_effect_needs_only_enough_people_to_fit_the_model():
    assert sample_size(50, 1000, baseline_terms=3) == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effect": 0}, "larger one"),
        ({"effect": "2 minutes"}, "such as 0.1 or 0.1sd"),
        ({"effect": None}, "either an effect"),
        ({"baseline_rate": 0.2}, "either an effect"),
        ({"effect": None, "risk_ratio": 3, "baseline_rate": 0.4}, "reach 1"),
        ({"power": 80}, "power"),
        ({"probability": 1}, "probability"),
        ({"decisions": 0}, "decisions"),
        ({"shape": "cubic"}, "Choose from"),
        ({"shape": "quadratic"}, "peak"),
        ({"shape": "quadratic", "peak_day": 3}, "first third"),
        ({"shape": "linear", "per_day": 100}, "2 days"),
        ({"initial": 0.05}, "linear or quadratic"),
    ],
)
def test_an_impossible_design_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        sample_size(**{"effect": 0.1, "decisions": 100} | options)
