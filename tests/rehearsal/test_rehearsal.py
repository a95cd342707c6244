import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from scipy import stats

from bhtpr import InputError, Policy, rehearse, wcls
from bhtpr.rehearsal import rehearse_once, running, trials
from tests.rehearsal.pilots import AT_END, MEANS, NUMBER, make_pilot, make_study, with_final_outcomes

PILOT = make_pilot()
SMALL = {"participants": 12, "decisions": 15, "runs": 3, "sizes": []}


@pytest.fixture
def fixed_only(monkeypatch):
    """For checks that need many runs and no learner."""
    arms = trials.TrialSimulator.arms
    monkeypatch.setattr(trials.TrialSimulator, "arms", lambda *at: [a for a in arms(*at) if "fixed" in a])


def test_reuse_pays_when_right_and_only_mixture_recovers_when_reversed():
    study = make_study(policy="update_every = 150")
    found = rehearse(study, PILOT, participants=30, decisions=30, runs=20, sizes=[], workers=1)
    right, reversed_ = (found.cases[case].methods for case in ("right", "reversed"))
    assert right["mixture"].against_no_transfer.low > 0
    assert reversed_["pooled"].against_fixed.high < 0
    assert found.difference("reversed", "mixture", "pooled").low > 0
    assert right["mixture"].trust > reversed_["mixture"].trust + 0.2
    effects = [found.column("estimate", case, "fixed").mean() for case in ("right", "reversed")]
    assert effects[0] > 0.1 > -0.1 > effects[1]
    gone = found.cases["effect-gone"]
    assert {row.against_fixed.verdict for row in gone.methods.values()} == {"cannot tell"}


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
    assert len(power) == len(found.methods) * (name != "three actions")
    assert all(row.failed == 6 * (name == "a constant outcome") for row in found.power)


@pytest.mark.parametrize("name", ["each decision", "a known table", "final outcomes"])
def test_every_kind_of_outcome_has_a_true_null(name, fixed_only):
    found = rehearse(*AWKWARD[name], participants=60, decisions=8, enrolment=0, runs=200, sizes=[], workers=1)
    assert stats.kstest(found.column("p_value", "effect-gone", "fixed"), "uniform").pvalue > 0.001


def test_power_grows_with_size(fixed_only):
    found = rehearse(make_study(), PILOT, participants=60, enrolment=0, runs=50, sizes=[8], workers=1)
    small, large = found.power
    assert (small.participants, large.participants) == (8, 60)
    assert large.power.low > small.power.high


def test_the_primary_analysis_is_wcls_on_the_trials_own_table():
    study, table = make_study(0, policy="update_every = 20\nfallback = 0.4"), make_pilot([[0, 1]])
    rows = rehearse_once(study, table, participants=12, decisions=15)
    columns = rows["participant"], rows["action"], rows["probabilities"].arr.get(1), rows["outcome"]
    effect = wcls(*columns, available=rows["available"], numerator=0.4)
    first = rehearse(study, table, **SMALL).trials.filter(run=0, case="right", method="mixture")
    assert first.select("estimate", "p_value").row(0) == pytest.approx((effect.estimate, effect.p_value))


def test_availability_and_caps_limit_prompts(fixed_only):
    def prompts(policy="", **options):
        found = rehearse(make_study(policy=policy), PILOT, **SMALL | {"runs": 40}, **options)
        return found.column("prompts", "right", "fixed")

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
    assert together.equals(rehearse(make_study(more=NUMBER), PILOT, **SMALL).trials)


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
    found = rehearse(make_study(more=NUMBER), make_pilot(), participants=12, runs=5, workers=workers)
    print("loky" in sys.modules, found.trials.hash_rows().to_list())
"""
    )
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    alone, shared = (line.split(" ", 1) for line in done.stdout.splitlines())
    assert (alone[0], shared[0]) == ("False", "True")
    assert alone[1] == shared[1]


def test_a_small_job_starts_no_workers(monkeypatch):
    asked, plain = [], running.map_on_processes
    monkeypatch.setattr(running, "map_on_processes", lambda *given: asked.append(given[2]) or plain(*given))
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
        ({"seed": -1}, "seed"),
        ({"previous": PILOT.head(60)}, "1 participant"),
        ({"previous": None}, "needs a previous study's table"),
        ({"study": make_study(3, 1), "previous": PILOT.with_columns(a=0)}, "two or more actions"),
    ],
)
def test_an_impossible_rehearsal_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        rehearse(**{"study": make_study(), "previous": PILOT} | SMALL | options)
