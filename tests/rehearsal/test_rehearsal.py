import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

from bhtpr import InputError, Policy, rehearse, sample_size, wcls
from bhtpr.rehearsal import rehearse_once, running, sizing, trials
from bhtpr.rehearsal.design import TrialDesign, read_tables
from bhtpr.rehearsal.findings import Difference
from bhtpr.rehearsal.primary import DoseResult
from tests.rehearsal.pilots import AT_END, MEANS, NUMBER, make_pilot, make_study, with_final_outcomes

PILOT = make_pilot()
SMALL = {"participants": 12, "decisions": 15, "runs": 2, "sizes": []}


def fixed_trials(study, table, case, runs, participants, decisions, availability=None, effect=None):
    """For checks that need many runs and no learner: each result, by its name."""
    tables = read_tables(study, table)
    design = TrialDesign.of(study, tables[0], participants, decisions, 0, availability, 0, False)
    simulator = trials.TrialSimulator(study, tables, design, effect)
    rows = [
        simulator.run(trials.RunRequest(run, participants, [(case, "fixed")]))[0][4:] for run in range(runs)
    ]
    return dict(zip(trials.TrialResult._fields + DoseResult._fields, np.array(rows).T, strict=False))


def test_reuse_pays_when_right_and_only_mixture_recovers_when_reversed():
    study = make_study(policy="update_every = 150")
    found = rehearse(study, PILOT, participants=30, decisions=30, runs=30, sizes=[], workers=1)
    right, reversed_ = (found.cases[case].methods for case in ("right", "reversed"))
    assert right["mixture"].against_no_transfer.low > 0
    assert reversed_["pooled"].against_fixed.high < 0
    assert found.difference("reversed", "mixture", "pooled").low > 0
    assert right["mixture"].trust > reversed_["mixture"].trust + 0.2
    effects = [found.column("estimate", case, "fixed").mean() for case in ("right", "reversed")]
    assert effects[0] > 0.1 > -0.1 > effects[1]
    gone = found.cases["effect-gone"]
    assert {row.against_fixed.verdict for row in gone.methods.values()} == {"too small to matter"}
    advice = found.recommendation
    assert (advice.method, advice.gain.verdict) == ("mixture", "better")
    losses = [
        found.cases[case].methods["mixture"].against_fixed.mean for case in found.cases if case != "right"
    ]
    assert advice.risk.gain.mean == min(losses)
    worth = {point.strength: point.effective_size for point in found.drift if point.method == "mixture"}
    assert list(worth) == [-1, -0.5, 0, 0.5, 1]
    assert worth[1] > 2 * worth[-1]


def test_a_placebo_promises_nothing():
    found = rehearse(
        make_study(policy="update_every = 200"), make_pilot([[0, 0]] * 3), participants=20, runs=20
    )
    assert found.recommendation.method == "fixed"
    assert found.recommendation.sizes[0][1::2] == (None, 400)
    assert all(row.against_fixed.verdict != "better" for row in found.cases["right"].methods.values())
    assert max(row.power.mean for row in found.power) < 0.25


@pytest.mark.parametrize(
    ("gaps", "verdict"),
    [
        ([1] * 38 + [-1] * 2, "better"),
        ([1] * 32 + [-1] * 8, "better on average"),
        ([1] * 22 + [-1] * 18, "cannot tell"),
        ([1] * 2 + [-1] * 38, "worse"),
        ([0.09, 0.05] * 20, "too small to matter"),
    ],
)
def test_verdicts_follow_single_trials_the_mean_and_its_size(gaps, verdict):
    assert Difference.of(np.array(gaps), 0.1).verdict == verdict


@pytest.mark.parametrize("planned", [8, 60, 300])
def test_the_search_ends_near_the_size_that_a_z_test_needs(planned):
    def p_values(size):
        return 2 * stats.norm.sf(np.abs(stats.norm.ppf(np.arange(0.5, 200) / 200) + 0.3 * size**0.5))

    tried = {planned: p_values(planned)}
    while size := sizing.next_size(tried, 400):
        tried[size] = p_values(size)
    needed = (2.8 / 0.3) ** 2
    assert needed <= min(size for size in tried if size >= needed) <= 1.15 * needed
    assert len(tried) <= 1 + sizing.MOST_STEPS


def test_each_action_gets_its_own_power_and_size():
    study, table = make_study(1, 3, policy="update_every = 1000"), make_pilot([[0, 0, 0]])
    found = rehearse(study, table, participants=10, decisions=10, runs=12, effect="0, 0.8sd", workers=1)
    assert found.effect == pytest.approx([0, 0.8 * table.filter("available")["y"].std()], rel=0.01)
    inert, active = found.recommendation.sizes
    assert (inert.action, inert.participants, active.action) == ("a = 1", None, "a = 2")
    assert active.power.mean >= 0.8 > 0.3 > inert.power.mean
    assert active.participants < 30


AWKWARD = {
    "each decision": (make_study(), PILOT),
    "three actions": (make_study(3, 3), make_pilot(np.eye(3))),
    "an untried action": (make_study(), PILOT.with_columns(a=0, p=0.0)),
    "unseen states": (make_study(50), PILOT),
    "no state": (make_study(0), PILOT),
    "a constant number": (make_study(more=NUMBER), PILOT.with_columns(x=1)),
    "missing context": (make_study(more=NUMBER), PILOT.with_columns(pl.when(pl.col("t") % 3 > 0).then("x"))),
    "one row each": (make_study(), make_pilot(points=1)),
    "a constant outcome": (make_study(), PILOT.with_columns(y=0.1)),
    "a state that is never available": (make_study(), make_pilot(available=[1, 0, 1])),
    "a known table": (make_study(reward="table = [0, 1, [2, 1.5]]"), PILOT),
    "final outcomes": (make_study(reward=AT_END), with_final_outcomes(PILOT, [60])),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_studies_give_finite_results(name):
    found = rehearse(*AWKWARD[name], **SMALL)
    assert np.isfinite(found.trials["outcome", "prompts", "trust", "cost"].to_numpy()).all()
    power = json.loads(json.dumps(found.to_dict(), allow_nan=False))["power"]
    assert len(power) == len(found.methods) * (1 + (name == "three actions"))
    assert all(row.failed == 4 * (name == "a constant outcome") for row in found.power)


@pytest.mark.parametrize("name", ["each decision", "a known table", "final outcomes"])
def test_every_kind_of_outcome_has_a_true_null(name):
    found = fixed_trials(*AWKWARD[name], "effect-gone", 200, 60, 8)
    assert stats.kstest(found["p_value"], "uniform").pvalue > 0.001


@pytest.mark.parametrize("binary", [False, True])
def test_the_formulas_size_has_its_power_in_simulation(binary):
    table = make_pilot([[0, 0]], people=200, person_sd=0)
    table = table.with_columns((pl.col("y") > 0.5).cast(int)) if binary else table
    rate, design = table["y"].mean(), {"decisions": 30, "probability": 0.4, "availability": 0.7}
    size = sample_size(**design, **{"risk_ratio": 1.2, "baseline_rate": rate} if binary else {"effect": 0.15})
    study, effect = make_study(0, policy="fallback = 0.4"), 0.2 * rate if binary else "0.15sd"
    found = fixed_trials(study, table, "right", 500, size, 30, 0.7, effect)
    assert np.mean(found["p_value"] < 0.05) == pytest.approx(0.8, abs=0.05)
    assert found["missed"].mean() == pytest.approx(0.05, abs=0.03)


def test_the_primary_analysis_is_wcls_on_the_trials_own_table():
    study, table = make_study(0, policy="update_every = 20\nfallback = 0.4"), make_pilot([[0, 1]])
    rows = rehearse_once(study, table, participants=12, decisions=15)
    columns = rows["participant"], rows["action"], rows["probabilities"].arr.get(1), rows["outcome"]
    effect = wcls(*columns, available=rows["available"], numerator=0.4)
    first = rehearse(study, table, **SMALL).trials.filter(run=0, case="right", method="mixture")
    assert first.select("estimate", "p_value").row(0) == pytest.approx((effect.estimate, effect.p_value))


def test_availability_and_caps_limit_prompts():
    def prompts(policy="", **options):
        return fixed_trials(make_study(policy=policy), PILOT, "right", 40, 12, 15, **options)["prompts"]

    assert prompts().mean() == pytest.approx(15 * 0.8 * 0.5, rel=0.06)
    assert prompts(availability=0.4).mean() == pytest.approx(15 * 0.4 * 0.5, rel=0.08)
    assert prompts("[[policy.cap]]\ndoses = 2").max() == 2


def test_comparisons_count_the_cost_that_outcomes_leave_out():
    found = rehearse(make_study(reward='column = "y"\ncost = 3'), PILOT, **SMALL)
    fixed, pooled = (found.cases["effect-gone"].methods[method] for method in ("fixed", "pooled"))
    assert pooled.outcome == fixed.outcome
    assert pooled.prompts.mean < 0.6 * fixed.prompts.mean
    assert pooled.against_fixed.mean == pytest.approx(3 * (fixed.prompts.mean - pooled.prompts.mean) / 15)


def test_the_learners_get_every_table_and_participants_follow_the_first():
    opposite = make_pilot(MEANS[:, ::-1], people=200, seed=1)
    one, both = (rehearse(make_study(), tables, **SMALL) for tables in (PILOT, [PILOT, opposite]))
    assert both.trials.filter(method="no-transfer").equals(one.trials.filter(method="no-transfer"))
    assert (
        both.difference("right", "pooled", "fixed").mean < 0 < one.difference("right", "pooled", "fixed").mean
    )
    assert len(both.previous.others) == 1


def test_a_new_method_is_rehearsed_too(monkeypatch):
    class Eager(Policy):
        def preferences(self, state, features, states, participants):
            return np.tile([0.0, 1.0], (len(states), 1))

    known = trials.policy_class
    monkeypatch.setattr(trials, "method_names", lambda: ["eager", *trials.METHOD_ORDER])
    monkeypatch.setattr(trials, "policy_class", lambda name: Eager if name == "eager" else known(name))
    found = rehearse(make_study(), PILOT, **SMALL | {"participants": 100}, availability=1)
    assert found.cases["right"].methods["eager"].prompts.mean == pytest.approx(15 * 0.8, rel=0.03)


def test_trials_do_not_depend_on_which_run_side_by_side(monkeypatch):
    together = rehearse(make_study(more=NUMBER), PILOT, **SMALL).trials
    assert not together.equals(rehearse(make_study(more=NUMBER), PILOT, **SMALL, seed=1).trials)
    monkeypatch.setattr(trials, "MOST_POINTS_SIDE_BY_SIDE", 1)
    assert_frame_equal(together, rehearse(make_study(more=NUMBER), PILOT, **SMALL).trials)


def test_workers_change_nothing_and_need_no_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(
        f"""
import sys
sys.path[:0] = {sys.path!r}
from bhtpr import rehearse
from bhtpr.rehearsal import workload
from tests.rehearsal.pilots import NUMBER, make_pilot, make_study

workload.SECONDS_TO_START_A_WORKER = 1e-9
for workers in (1, 2):
    found = rehearse(make_study(more=NUMBER), make_pilot(), participants=12, runs=4, workers=workers)
    print("loky" in sys.modules, found.trials.hash_rows().to_list())
"""
    )
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    alone, shared = (line.split(" ", 1) for line in done.stdout.splitlines())
    assert (alone[0], shared[0]) == ("False", "True")
    assert alone[1] == shared[1]


def test_a_small_job_starts_no_workers(monkeypatch):
    asked, plain = [], running.Workers
    monkeypatch.setattr(running, "Workers", lambda work, count: asked.append(count) or plain(work, count))
    rehearse(make_study(), PILOT, **SMALL, workers=8)
    assert asked == [1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"participants": 0}, "participants"),
        ({"participants": 10**6}, "limit"),
        ({"participants": 10**5, "runs": 10**5, "workers": 1}, "hours"),
        ({"runs": 1}, "runs"),
        ({"sizes": [2]}, "sizes"),
        ({"sizes": 40}, "sizes"),
        ({"availability": 80}, "availability"),
        ({"effect": "large"}, "0.1sd"),
        ({"effect": [1, 2]}, "one for each dose"),
        ({"effect": float("nan")}, "effect"),
        ({"effect": 500}, "range of the previous"),
        ({"effect": 1, "study": make_study(reward="table = [0, 1, 2]")}, "reward table"),
        ({"seed": -1}, "seed"),
        ({"previous": PILOT.head(60)}, "1 participant"),
        ({"previous": None}, "needs a previous study's table"),
        ({"study": make_study(3, 1), "previous": PILOT.with_columns(a=0)}, "two or more actions"),
    ],
)
def test_an_impossible_rehearsal_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        rehearse(**{"study": make_study(), "previous": PILOT} | SMALL | options)


def test_an_episodes_outcome_adds_up_its_doses():
    table = make_pilot([[0, 0]], people=400, points=10, available=1, person_sd=0)
    table = with_final_outcomes(table.with_columns(pl.col("y") + 0.3 * pl.col("a").sum().over("id")), [10])
    found = fixed_trials(make_study(1, reward=AT_END), table, "right", 10, 300, 10)
    assert found["estimate"].mean() == pytest.approx(0.3, abs=0.1)
