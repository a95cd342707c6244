import json

import numpy as np
import polars as pl
import pytest
from scipy import stats

from bhtpr import Cohort, InputError, Trial, analyse, mock_trial, rehearse
from bhtpr.analysis.final import reruns
from bhtpr.analysis.final.reruns import work_of
from bhtpr.engine.recording import Rerunner
from tests.analysis.final.trials import cohort_of, study_of, table_of

DERIVED = """
    {column = "x"},
    {name = "dosage", recent = "treatment", half_life = 2},
    {name = "lately", recent = "outcome", half_life = 3},
"""
CAPPED = "[policy]\nrun_in = 2\ncap = [{doses = 2, within = 4}]\n"


def irregular(trial, decide, record, steps=150):
    """One decision at a time, with outcomes that come late, never or twice, and an amendment."""
    rng, waiting = np.random.default_rng(0), []
    for step in range(steps):
        who, time = f"p{step % 10}", step // 10
        decide(who, time, {"x": rng.normal() if step % 17 else None}, step % 7 > 0)
        waiting.append((who, time))
        for _ in range(rng.integers(3)):
            record(*waiting[-1 - rng.integers(min(len(waiting), 25))], rng.normal())
        if step % 23 == 22:
            trial.update()
        if step == 80:
            trial.amend(method="no-transfer", bounds=(0.1, 0.9))


@pytest.mark.parametrize("method", ["mixture", "bhtpr", "fixed"])
def test_a_rerun_is_the_trial_that_other_draws_would_have_made(method):
    study, previous = study_of(f'{CAPPED}method = "{method}"', state=DERIVED), table_of()

    def played(draws):
        cohort, left = Cohort(study, previous), iter(draws)
        irregular(cohort, lambda *asked: cohort.decide(*asked, next(left)), cohort.record_outcomes)
        return cohort.recording()

    first, second = np.random.default_rng(1).random((2, 150))
    again, expected = Rerunner(played(first)).run(second), played(second).decisions
    assert again.probabilities == pytest.approx(expected.probabilities, abs=1e-12)
    assert np.array_equal(again.features, expected.features, equal_nan=True)
    assert np.array_equal(again.rows["action"], expected.rows["action"])


def test_a_database_gives_an_exact_test_through_pauses_withdrawals_and_amendments(tmp_path, command):
    study = study_of(f'{CAPPED}[analysis]\ncontrols = ["x"]', state=DERIVED)
    with Trial.create(study, table_of(), db=tmp_path / "trial.db", keep_schedule=False) as trial:
        events = {
            30: trial.pause,
            40: lambda: trial.pause(fallback=True),
            50: trial.resume,
            99: lambda: trial.withdraw("p3"),
        }

        def decide(who, time, *asked):
            events.get(10 * time + int(who[1:]), list)()
            trial.decide(who, time, *asked)

        irregular(trial, decide, trial.record_outcome)
        found, export = analyse(db=trial, reruns=5), trial.table()
    assert found.exact_test.is_exact
    assert found.effects[0].estimate == analyse(study, export, reruns=0).effects[0].estimate
    printed = json.loads(command("analyse", "--db", "trial.db", "--reruns", 5, "--json").stdout)
    assert printed == json.loads(json.dumps(found.to_dict()))

    added = export.with_columns(age=pl.col("participant").str.slice(1).cast(int)).reverse()
    added.write_csv(tmp_path / "added.csv")
    text = command("analyse", "added.csv", "--db", "trial.db", "--moderator", "age", "--reruns", 5).stdout
    assert all(
        each in text for each in ("frozen with the trial", "age", "The test is exact", "Did it personalise?")
    )
    assert "Methods, for a paper" in (tmp_path / "bhtpr-output" / "analysis.html").read_text()
    with pytest.raises(InputError, match="does not hold the trial's 150 decisions"):
        analyse(table=added.head(140), db=tmp_path / "trial.db")
    with pytest.raises(InputError, match="has other outcomes"):
        analyse(table=added.with_columns(pl.col("reward") + pl.col("action")), db=tmp_path / "trial.db")
    assert "--db trial.db" in command("analyse", "trial.db", status=1).stderr


def test_an_export_is_rerun_only_if_its_probabilities_can_be_made_again():
    study, previous = study_of(CAPPED), table_of(60, effect=-1.0)
    cohort, _ = cohort_of(lambda *_: 0.0, study=study, previous=previous)
    shuffled = cohort.export().sample(fraction=1, shuffle=True, seed=0)
    rebuilt, whole = (analyse(study, shuffled, previous=previous, reruns=4), analyse(study, cohort, reruns=4))
    assert rebuilt.exact_test.is_exact
    assert rebuilt.exact_test.reruns == pytest.approx(whole.exact_test.reruns)
    without = analyse(study, shuffled)
    assert (without.exact_test, without.learning) == (None, None)
    assert "--previous" in without.why_no_reruns
    assert "probabilities varied" in analyse(study, table_of()).why_no_reruns


def test_the_exact_test_has_uniform_p_values_with_no_effect_and_finds_one():
    def p_value(effect, seed, **size):
        return analyse(
            study_of(), cohort_of(lambda *_: effect, seed=seed, **size)[0], reruns=9, seed=seed
        ).exact_test.p_value

    ranks = np.bincount(
        [round(10 * p_value(0.0, seed, people=6, points=12)) for seed in range(100)], minlength=11
    )
    assert stats.chisquare(ranks[1:]).pvalue > 0.01
    assert p_value(0.8, 0) == 0.1


def test_the_result_does_not_depend_on_the_workers(monkeypatch):
    monkeypatch.setattr(reruns, "WORK_FOR_A_WORKER", 1)
    cohort, _ = cohort_of(lambda x, *_: x)
    one, two = (analyse(study_of(), cohort, reruns=8, workers=count).learning for count in (1, 2))
    assert one == two


@pytest.mark.parametrize(
    ("effect", "contexts", "people"),
    [
        (lambda x, *_: 0.7 * x, True, False),
        (lambda _, who, __: 1.4 * (who % 2) - 0.7, False, True),
        (lambda *_: 0.7, False, False),
    ],
)
def test_it_tells_tailoring_from_personalising(effect, contexts, people):
    found = analyse(study_of(), cohort_of(effect, points=48)[0], reruns=19).learning
    assert (found.contexts.p_value <= 0.05, found.people.p_value <= 0.05) == (contexts, people)


def test_the_value_of_adapting_is_unbiased_with_honest_intervals():
    errors = []
    for seed in range(80):
        cohort, gain = cohort_of(lambda x, who, _: 0.4 * x + 0.3 * (who % 2), seed=seed)
        value = analyse(study_of(), cohort, reruns=0).value
        errors.append((value.gain.estimate - gain) / value.gain.standard_error)
    assert np.mean(errors) == pytest.approx(0, abs=0.3)
    assert np.std(errors) == pytest.approx(1, abs=0.2)


def test_the_value_takes_any_stated_policy_and_counts_costs():
    study, table = (
        study_of(reward='column = "y", cost = 0.25'),
        table_of(200, 40, effect=1.0, probability=0.4),
    )
    assert analyse(study, table).value is None
    never = analyse(study, table, against=0).value
    assert (never.gain.estimate, never.extra_doses) == pytest.approx((0.4, 0.4), abs=0.04)
    assert never.net_gain.estimate == pytest.approx(never.gain.estimate - 0.1)
    rule = analyse(study, table.with_columns(rule=pl.col("x") > 0), against="rule").value
    assert rule.gain.estimate == pytest.approx(-0.1, abs=0.05)


def test_refitting_finds_the_spread_of_repeated_trials_when_doses_build_up():
    cohorts = [cohort_of(lambda _, __, recent: 2.5 * (recent - 0.5), 40, 36, seed)[0] for seed in range(40)]
    usual = np.array([analyse(study_of(), each, reruns=0).effects[0][1:3] for each in cohorts])
    refitted = [analyse(study_of(), each, reruns=40) for each in cohorts[:9]]
    assert {each.main.intervals for each in refitted} == {"refitting bootstrap"}
    spread = usual[:, 0].std()
    assert usual[:, 1].mean() < spread / 2
    assert np.median([each.effects[0].standard_error for each in refitted]) == pytest.approx(spread, rel=0.35)
    assert [each.effects[0].clustered_standard_error for each in refitted] == pytest.approx(usual[:9, 1])


@pytest.mark.parametrize(("fitting", "made"), [(25.5, 25), (18, None)])
def test_a_large_trial_gets_fewer_reruns_but_always_its_bootstrap(monkeypatch, fitting, made):
    cohort = cohort_of(lambda _, __, recent: 2.5 * (recent - 0.5), 40, 36, 0)[0]
    monkeypatch.setattr("bhtpr.analysis.final.reruns.WORK_UNASKED", fitting * work_of(cohort.recording()))
    found = analyse(study_of(), cohort)
    assert found.main.intervals == "refitting bootstrap"
    assert (found.exact_test and len(found.exact_test.reruns)) == made
    assert made or "--reruns 19" in found.why_no_reruns


@pytest.mark.parametrize(
    "plan", ['moderators = ["x"]\ncontrols = ["decision_number"]', 'scale = "ratio"\ncontrols = ["x"]']
)
def test_the_rehearsal_tests_what_analyse_tests(plan):
    study, pilot = study_of(f"[analysis]\n{plan}"), table_of().with_columns(y=(pl.col("y") > 0.5).cast(int))
    design = {"participants": 15, "decisions": 20}
    trials = rehearse(study, pilot, runs=2, sizes=[], all_updates=True, progress=False, **design).trials
    found = analyse(study, mock_trial(study, pilot, **design), reruns=0)
    assert trials.filter(run=0, case="right", method="mixture")["p_value"][0] == pytest.approx(
        found.main.p_values["a = 1"]
    )


def test_dependence_on_doses_is_found_when_it_runs_through_the_context():
    table = table_of(100, 60, effect=0.0, probability=0.5)
    recent = pl.col("a").shift(1, fill_value=0).ewm_mean(alpha=0.2, adjust=False).over("id")
    table = table.with_columns(y=pl.col("y") - pl.col("x") - 3 * pl.col("a") * recent, x=recent)
    (slope,) = analyse(study_of(), table).dose_dependence
    assert slope.low < -3 < slope.high < -1


def test_an_interaction_of_fixed_traits_is_context_and_not_personalising():
    study = study_of(state='{column = "u", levels = [0, 1]}, {column = "v", levels = [0, 1]}')
    rng, cohort, ids = np.random.default_rng(0), Cohort(study), np.arange(24)
    for time in range(40):
        batch = cohort.decide(ids, time, {"u": ids % 2, "v": ids // 2 % 2})
        cohort.record_outcomes(ids, time, rng.normal(batch.actions * ((ids + ids // 2) % 2 - 0.5)))
        cohort.update(only_if_due=True)
    found = analyse(study, cohort, reruns=19).learning
    assert found.contexts.p_value <= 0.05 < found.people.p_value


def test_a_cohorts_draws_are_not_those_of_a_simulator_with_its_seed():
    cohort = Cohort(study_of(), seed=0)
    cohort.decide(range(5), 0, {"x": 0})
    assert not np.isin(cohort.export()["draw"], np.random.default_rng(0).random(50)).any()


def test_an_exports_own_columns_capture_no_name():
    export = cohort_of(lambda x, *_: x)[0].export().with_columns(context_state=pl.col("x"))
    found = analyse(study_of(), export, ["state"], against="fallback", reruns=0)
    plain = analyse(study_of(), export, ["x"], reruns=0)
    assert (found.effects[1].estimate, found.value) == (plain.effects[1].estimate, plain.value)
    with pytest.raises(InputError, match="is the random draw"):
        analyse(study_of(), export, ["draw"])
