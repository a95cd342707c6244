"""The effect model against dense algebra, a plain script, and the truth of simulated studies."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from scipy import signal, special, stats

from benchmarks import cohort as plain
from benchmarks.learner.beds import World
from bhtpr.engine.model import borrowing
from bhtpr.engine.model.matrices import invert, sweep
from bhtpr.engine.model.spreads import NOISE, OWN_LEVEL, OWN_RESPONSE, OWN_SLOPE, OWN_TRACE
from tests.engine.finished import Learned, collect, lingering, make_study

PLAUSIBLE = 0.3


class Dense:
    """A table with one binary feature as y ~ N(E θ, V), with θ = (δ, β₀, β₁) and V written out in full."""

    def __init__(self, table, parameters):
        centre, reach, self.unit, _ = parameters["scale"]
        variances, self.who = parameters["variances"], table["id"].to_numpy()
        self.y = (table["y"].to_numpy() - centre).clip(-reach, reach) / self.unit
        f = np.column_stack([np.ones(len(table)), 2 * table["s"].to_numpy() - 1])
        centred, time = (table["a"] - table["p"]).to_numpy(), table["t"].to_numpy()
        same, lag = self.who[:, None] == self.who, time[:, None] - time
        traces = [
            (same * (lag > 0) * (1 - decay) * decay ** (lag - 1).clip(0)) @ centred
            for decay in (0, 0.5, 0.8, 0.95)
        ]
        self.effects = np.column_stack([*traces, centred[:, None] * f])
        self.own = np.diag(variances[[OWN_RESPONSE, OWN_SLOPE]])
        own = variances[OWN_LEVEL] + self.effects[:, 4:] @ self.own @ self.effects[:, 4:].T
        own += variances[OWN_TRACE] * np.outer(traces[-1], traces[-1])
        self.noise = variances[NOISE] * np.eye(len(table)) + f @ f.T + same * own

    def after(self, mean, covariance, contrast, person=-1):
        """The log evidence, and the posterior of contrast @ (θ + the person's own), for θ in raw units."""
        effects, own = self.effects / self.unit, contrast[:, 4:] @ self.own
        whole, residual = self.noise + effects @ covariance @ effects.T, self.y - effects @ mean
        link = contrast @ covariance @ effects.T
        prior = contrast @ covariance @ contrast.T
        if person >= 0:
            link += self.unit * own @ self.effects[:, 4:].T * (self.who == person)
            prior += self.unit**2 * own @ contrast[:, 4:].T
        solved = np.linalg.solve(whole, np.column_stack([residual, link.T]))
        evidence = -(residual @ solved[:, 0] + np.linalg.slogdet(whole)[1]) / 2
        return evidence, contrast @ mean + link @ solved[:, 0], prior - link @ solved[:, 1:]


def dense_priors(old):
    """Every hypothesis as (probability, mean, covariance, whether the study holds in each state)."""
    size = PLAUSIBLE * old.unit
    shapes = [np.diag([*d, s**2, s**2]) * size**2 for s, d in product(borrowing.SIZES, borrowing.DELAYS)]
    fits = [old.after(np.zeros(6), shape, np.eye(6)) for shape in shapes]
    yield from (((1 - borrowing.RELATED) / len(shapes), np.zeros(6), shape, (0, 0)) for shape in shapes)
    for chance, (_, mean, covariance) in zip(special.softmax([fit[0] for fit in fits]), fits, strict=True):
        chance, covariance = (
            chance * borrowing.RELATED,
            covariance + borrowing.DRIFT**2 * np.max(shapes, axis=0),
        )
        yield chance * borrowing.UNCHANGED, mean, covariance, (1, 1)
        for inside, share in (((1, 1), 0.5), ((1, 0), 0.25), ((0, 1), 0.25)):
            outside, by_state = 1 - np.array(inside), np.array([mean[4] - mean[5], mean[4] + mean[5]])
            shift, part = (
                np.array([0, 0, 0, 0, (high + low) / 2, (high - low) / 2])
                for low, high in (borrowing.SHIFT_SIZE * size * np.array(inside), by_state * inside)
            )
            yield chance * share * borrowing.SHIFTED, mean, covariance + np.outer(shift, shift), outside
            yield chance * share * borrowing.SCALED, mean - part, covariance + np.outer(part, part), outside


@pytest.mark.parametrize("person", [0, 3, 99])
def test_the_posterior_is_that_of_dense_algebra(person):
    people = {"people": 6, "points": 25, "level_sd": 0.5, "response_sd": 0.3, "available": 0.9}
    old, new = collect([[0, 0.8], [0.3, -0.4]], **people), collect([[1, 1.6], [1, 1.3]], seed=1, **people)
    study, contrast = make_study(), np.array([[1.0, 1, 1, 1, 1, -1], [1, 1, 1, 1, 1, 1]])
    found = Learned(study, old, new)
    dense, priors = (
        Dense(new, found.parameters),
        list(dense_priors(Dense(old, Learned(study, None, old).parameters))),
    )
    evidence, means, covariances = zip(
        *(dense.after(*prior[1:3], contrast, person) for prior in priors), strict=True
    )
    weights = special.softmax(np.log([prior[0] for prior in priors]) + evidence)
    mean = weights @ means
    variance = weights @ (np.einsum("hii->hi", covariances) + (means - mean) ** 2)
    np.testing.assert_allclose(found.advantage(person=person), [mean, variance**0.5], atol=1e-5)
    np.testing.assert_allclose(found.trust, weights @ [prior[3] for prior in priors], atol=1e-5)
    chances = 0.2 + 0.6 * stats.norm.cdf(6 * mean / np.sqrt(variance + (0.05 * dense.unit) ** 2))
    np.testing.assert_allclose(found.treating(person=person), chances, atol=1e-4)


def test_a_cohort_with_numbers_is_the_plain_script():
    world = World((0.1, -0.05, 0.12, 0, 0, 0), spread=0.1, cost=0.05, people=72, points=40)
    np.testing.assert_allclose(plain.trial("cohort", world)[1], plain.trial("script", world)[1], atol=1e-8)


def test_ninety_percent_sure_is_right_about_nine_times_in_ten():
    """For each person, with effects of the usual size and a previous study that is right half the time."""
    rng, study, errors, sure = np.random.default_rng(0), make_study(), [], []
    for run in range(120):
        effects = rng.normal(0, 0.15, (2, 2))
        old, new = (
            collect(
                np.outer(effects[at], [0, 1]), people=20, points=50, seed=rng, level_sd=0.7, response_sd=0.12
            )
            for at in (run % 2, 0)
        )
        delayed, decay = rng.normal(0, 0.24) * (run % 3 > 0), rng.choice([0, 0.5, 0.8, 0.88, 0.95])
        old, new = (each.with_columns(y=pl.col("y") + delayed * lingering(decay)) for each in (old, new))
        who, state = np.divmod(np.arange(40), 2)
        mean, sd = Learned(study, old, new).advantage(state[:, None], who)
        truth = effects[0][state] + delayed + new["response"].to_numpy()[::50][who]
        errors.append((mean - truth) / sd)
        sure.append([stats.norm.cdf(np.abs(mean) / sd), mean * truth > 0])
    assert 0.87 < np.mean(np.abs(errors) < 1.645) < 0.96
    stated, right = np.concatenate(sure, axis=1)
    near = np.abs(stated - 0.9) < 0.05
    assert near.sum() > 400
    assert 0.84 < right[near].mean() < 0.96


def test_a_drifting_baseline_does_not_pass_for_a_delayed_effect():
    rng, study, scores = np.random.default_rng(0), make_study(1), []
    for _ in range(60):
        table = collect([[0, 0]], people=20, points=100, seed=rng)
        drift = signal.lfilter([0.5], [1, -0.95], rng.normal(size=len(table)))
        mean, sd = Learned(study, None, table.with_columns(y=pl.col("y") + drift)).advantage()
        scores.append(mean / sd)
    assert np.std(scores) < 0.9  # Without dᵢ it is over 1.1.


@pytest.mark.parametrize("response_sd", [0.0, 0.2, 0.8])
def test_the_spreads_between_people_are_recovered(response_sd):
    table = collect([[0, 0]], people=200, points=150, level_sd=1.5, response_sd=response_sd)
    parameters = Learned(make_study(1), None, table).parameters
    found = parameters["scale"][2] * parameters["variances"][[NOISE, OWN_LEVEL, OWN_RESPONSE]] ** 0.5
    assert found[:2] == pytest.approx([1, np.hypot(1.5, response_sd / 2)], rel=0.15)
    assert found[2] == pytest.approx(response_sd, rel=0.15, abs=0.06)


def test_a_probability_that_follows_the_baseline_does_not_bias_the_effect():
    table, rng = collect([[0, 0]], people=60, points=200), np.random.default_rng(1)
    # The learner never sees x.
    chance = np.where(table["x"] < 0, 0.8, 0.2)
    table = table.with_columns(p=chance, a=1 * (rng.random(len(table)) < chance))
    table = table.with_columns(y=pl.col("y") + pl.col("x") + 0.2 * pl.col("a"))
    assert table.group_by("a").agg(pl.col("y").mean()).sort("a")["y"].diff()[1] < -0.5
    assert Learned(make_study(1), None, table).advantage()[0] == pytest.approx(0.2, abs=0.08)


@pytest.mark.parametrize("certain", [0, 1])
def test_rows_at_probability_zero_or_one_are_no_comparisons(certain):
    table, first = collect([[0, 0.2]], people=60, points=200), pl.col("t") < 60
    table = table.with_columns(
        a=pl.when(first).then(certain).otherwise("a"),
        p=pl.when(first).then(float(certain)).otherwise("p"),
        y=pl.col("y") + first * (1 - 2 * certain),
    )
    parameters = Learned(make_study(1), None, table).parameters
    assert parameters["mean"][-1] * parameters["scale"][2] == pytest.approx(0.2, abs=0.06)
    only = Learned(make_study(1), None, table.filter(first))
    assert only.treating() == pytest.approx(0.5)


@pytest.mark.parametrize("numbers", [(), ("dosage",)])
def test_a_dose_that_costs_more_later_than_it_gains_now_is_withheld(numbers):
    table = collect([[0, 0.3]], people=60, points=200, level_sd=0.5)
    load = lingering(0.85)
    table = table.with_columns(y=pl.col("y") - 0.8 * load, dosage=load)
    found = Learned(make_study(1, numbers=numbers), None, table)
    assert found.advantage()[0] == pytest.approx(0.3 - 0.8, abs=0.25)
    assert found.treating() < 0.25


@pytest.mark.parametrize("numbers", [(), ("dosage",)])
@pytest.mark.parametrize("decay", [0, 0.5, 0.88, 0.95])
def test_the_whole_delayed_effect_is_found_however_fast_it_fades(decay, numbers):
    table = collect([[0, 0]], people=400, points=500, level_sd=0.5)
    table = table.with_columns(y=pl.col("y") - 0.6 * lingering(decay), dosage=lingering(0.9))
    found = Learned(make_study(1, numbers=numbers), None, table).advantage([[0.5] * len(numbers)])
    assert found[0] == pytest.approx(-0.6, rel=0.2)


def test_a_slow_number_that_doses_do_not_move_is_held_fixed():
    rng, study, moved = np.random.default_rng(0), make_study(1, numbers="x"), []
    for _ in range(20):
        table = collect([[0, 0]], people=20, points=100, seed=rng)
        table = table.with_columns(x=signal.lfilter([0.2], [1, -0.98], table["x"]))
        moved.append(Learned(study, None, table).parameters["mediation"].any())
    assert sum(moved) <= 3


def test_bends_and_products_are_followed():
    x, w, dose = pl.col("x"), pl.col("w"), pl.col("a")
    table = collect([[0, 0]], people=60, points=150)
    table = table.with_columns(y=pl.col("y") + dose * (0.4 * x.abs() - 0.3 + 0.2 * x * w))
    points = [[0, 0], [2, 0], [-2, 0], [1, 2], [1, -2]]
    found = Learned(make_study(1, numbers="xw"), None, table).advantage(points)[0]
    np.testing.assert_allclose(found, [-0.3, 0.5, 0.5, 0.5, -0.3], atol=0.15)


@pytest.mark.parametrize("size", [3, 64, 75])
def test_small_and_large_matrices_are_inverted_as_lapack_does(size):
    roots = np.random.default_rng(0).normal(size=(2, size, 2 * size))
    matrices = roots @ roots.transpose(0, 2, 1) + np.diag(1e14 * (np.arange(size) % 3 == 1))
    inverses, matrix = matrices.copy(), matrices[0]
    np.testing.assert_allclose(invert(inverses), np.linalg.slogdet(matrices)[1])
    np.testing.assert_allclose(inverses, np.linalg.inv(matrices), atol=1e-12)
    solved = np.linalg.solve(matrix[:-1, :-1] + np.eye(size - 1), matrix[:-1, -1])
    expected = np.append(solved, matrix[-1, -1] - matrix[-1, :-1] @ solved)
    np.testing.assert_allclose(sweep(matrix, size - 1, 1.0)[:, -1], expected, atol=1e-12)
