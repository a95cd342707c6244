import json

import numpy as np
import polars as pl
import pytest
from bhtpr.kernels.cohort.tally import intraclass_correlation
from bhtpr.study.observations import Observations, cells_of
from bhtpr.study.policy import METHODS, StudyPolicy
from scipy import stats

from bhtpr.errors import InputError
from bhtpr.rehearsal import rehearse, rehearse_once
from bhtpr.rehearsal.stage import Plan, Stage
from bhtpr.study.reading import read_records
from bhtpr.study.spec import Study
from bhtpr.study.wcls import wcls
from tests.study.cohorts import as_table, collect, make_study, subset

MEANS = np.array([[0.0, 0.5], [1.0, 1.3], [0.5, 0.2]])
TRANSITIONS = np.random.default_rng(0).dirichlet(np.full(3, 3.0), (3, 2))
PREVIOUS = collect(MEANS, TRANSITIONS, people=40, person_sd=0.5, available=0.8)
SMALL = {"participants": 12, "decisions": 15, "runs": 6, "sizes": []}


@pytest.fixture(scope="module")
def rehearsal():
    return rehearse(make_study(3), as_table(PREVIOUS), participants=30, decisions=30, runs=300, sizes=[8])


@pytest.mark.parametrize("case", ["right", "partly-wrong"])
@pytest.mark.parametrize("method", METHODS)
def test_a_rehearsal_decides_as_the_live_policy_does(method, case):
    study = make_study(
        3, policy=f'method = "{method}"\nupdate_every = 17\n[[policy.cap]]\ndoses = 2\nwithin = 4'
    )
    previous = PREVIOUS._replace(outcome=np.where(np.arange(2400) % 9, PREVIOUS.outcome, np.nan))
    log = rehearse_once(study, previous, participants=10, decisions=30, case=case)
    policy = StudyPolicy(study, previous)
    snapshot, number, since, reasons = policy.update(Observations.empty()), 0, 0, set()
    rows = Observations(*np.full((4, len(log)), -1), np.full(len(log), np.nan))
    fresh, last, treated = np.zeros(len(log), bool), {}, {person: [] for person in range(10)}
    for at, row in enumerate(log.iter_rows(named=True)):
        person, state = row["participant"], row["state"]
        if (before := last.get(person)) is not None:
            rows.next_state[before], rows.outcome[before], fresh[before] = state, log["outcome"][before], True
        action, chances, reason = policy.decide(
            snapshot.probabilities[state], row["available"], row["time"], treated[person], row["draw"]
        )
        assert (action, number) == (row["action"], row["policy"])
        assert chances[action] == pytest.approx(row["probability"], abs=1e-9)
        rows.participant[at], rows.state[at], rows.action[at] = person, state, -1 if reason else action
        treated[person] += [row["time"]] * action
        reasons.add(reason)
        last[person], since = at, since + 1
        if policy.update_due(since):
            snapshot = policy.update(subset(rows, slice(at + 1)), snapshot, fresh[: at + 1])
            fresh[:], number, since = False, number + 1, 0
    assert reasons == {None, "unavailable", "dose cap"}
    assert log["outcome"].is_nan().any()


def test_participants_are_staggered_and_overlap():
    log = rehearse_once(make_study(3), PREVIOUS, participants=10, decisions=30).with_row_index()
    spans = log.group_by("participant", maintain_order=True).agg(
        first=pl.col("index").min(), last=pl.col("index").max()
    )
    assert spans["first"].diff().min() > 1
    assert spans["first"].max() < spans["last"].min()


def test_no_effect_is_a_true_null_and_power_grows_with_size(rehearsal):
    fixed = {row.participants: row for row in rehearsal.power if row.method == "fixed"}
    assert 0.02 < fixed[30].false_positives.mean < 0.085
    assert abs(fixed[30].null_estimate.mean) < 0.015
    assert fixed[30].power.low > fixed[8].power.high
    gone = rehearsal.cases["effect-gone"]
    assert len(gone.not_told_apart) == 4
    assert {row.against_fixed.verdict for row in gone.methods.values()} == {"cannot tell"}


def test_reuse_pays_when_right_and_only_mixture_recovers_when_reversed(rehearsal):
    right, reversed_ = (rehearsal.cases[case].methods for case in ("right", "reversed"))
    assert right["mixture"].against_no_transfer.low > 0
    assert reversed_["pooled"].against_fixed.high < 0
    assert rehearsal.difference("reversed", "mixture", "pooled").low > 0
    trust = {case: result.methods["mixture"].trust for case, result in rehearsal.cases.items()}
    assert trust["right"] > max(trust["partly-wrong"], trust["reversed"]) + 0.2
    effects = [rehearsal.column("estimate", case, "fixed").mean() for case in ("right", "reversed")]
    assert effects[0] > 0.1 > -0.1 > effects[1]


def simulated(study, previous, participants, runs, case="right"):
    """Each run's fixed-probability trial, as observations, with its analysis."""
    decisions = int(np.bincount(previous.participant).max())
    stage = Stage(study, previous.checked(study), Plan(participants, decisions, 0, None, 0))
    for number in range(runs):
        run = stage.draw_run(number)
        cohort = stage.draw_cohort(run, *stage.schedule(participants))
        log, _ = stage.play("fixed", run.worlds[case], cohort, np.zeros(1, bool))
        action = np.where(log.available, log.action, -1)
        rows = Observations(cohort.participant, log.state, action, log.next_state, log.outcome)
        yield rows.checked(study), stage.analyse(log, cohort)


def test_worlds_vary_as_much_as_the_previous_estimate_is_in_doubt():
    before = wcls(
        PREVIOUS.participant, PREVIOUS.action, 0.5, PREVIOUS.outcome, available=PREVIOUS.action >= 0
    )
    effects = np.array([effect for _, effect in simulated(make_study(3), PREVIOUS, 1000, 100)])
    between_worlds = np.sqrt(effects[:, 0].var() - np.mean(effects[:, 1] ** 2))
    assert effects[:, 0].mean() == pytest.approx(before.estimate, abs=before.standard_error)
    assert between_worlds == pytest.approx(before.standard_error, rel=0.3)


def test_simulated_people_resemble_real_ones(shared_data):
    study = Study.load(shared_data / "oralytics_pilot" / "study.toml")
    real = Observations.from_records(
        study, read_records(study, shared_data / "oralytics_pilot" / "decisions.csv")
    )

    def traits(rows):
        tally = rows.tally(study, cells_of(study, rows.cell_keys(study)))
        moments = np.array([np.nanmean(rows.outcome), np.nanstd(rows.outcome)]) / np.nanstd(real.outcome)
        correlations = [intraclass_correlation(sums) for sums in (tally.moves, tally.outcomes)]
        return [*moments, *correlations, *np.bincount(rows.state, minlength=8) / len(rows.state)]

    found = np.mean([traits(rows) for rows, _ in simulated(study, real, 50, 60)], axis=0)
    np.testing.assert_allclose(found, traits(real), atol=0.05)


def test_workers_do_not_matter_but_the_seed_does():
    one, three, other = (
        rehearse(make_study(3), as_table(PREVIOUS), **SMALL, **options).trials
        for options in ({"workers": 1}, {"workers": 3}, {"seed": 1})
    )
    assert one.equals(three)
    assert not one.equals(other)


def test_availability_and_caps_limit_prompts():
    def prompts(policy="", **options):
        found = rehearse(make_study(3, policy=policy), as_table(PREVIOUS), **SMALL | {"runs": 40}, **options)
        return found.column("prompts", "right", "fixed")

    assert prompts().mean() == pytest.approx(15 * 0.8 * 0.5, rel=0.06)
    assert prompts(availability=0.4).mean() == pytest.approx(15 * 0.4 * 0.5, rel=0.08)
    assert prompts("[[policy.cap]]\ndoses = 2").max() == 2


LAST_OUTCOME = pl.when(pl.col("t") % 60 == 59).then("y").alias("y")
AWKWARD = {
    "three actions": (make_study(3, 3), as_table(collect(np.eye(3)))),
    "an untried action": (make_study(3), as_table(PREVIOUS).with_columns(a=0)),
    "unseen states": (make_study(50), as_table(PREVIOUS)),
    "one state": (make_study(1), as_table(collect([[0, 1]]))),
    "one row each": (make_study(3), as_table(collect(MEANS, points=1))),
    "a constant outcome": (make_study(3), as_table(PREVIOUS).with_columns(y=0.1)),
    "a state that is never available": (make_study(3), as_table(collect(MEANS, available=[1, 0, 1]))),
    "a known table": (make_study(3, reward="table = [0, 1, [2, 1.5]]"), as_table(PREVIOUS)),
    "final outcomes": (
        make_study(3, reward='column = "y"\nat = "episode_end"'),
        as_table(PREVIOUS).with_columns(LAST_OUTCOME),
    ),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_studies_give_finite_results(name):
    found = rehearse(*AWKWARD[name], **SMALL)
    assert np.isfinite(found.trials["outcome", "prompts", "trust"].to_numpy()).all()
    assert len(json.loads(json.dumps(found.to_dict(), allow_nan=False))["power"]) == 5 * (
        name != "three actions"
    )
    assert all(row.failed == 12 * (name == "a constant outcome") for row in found.power)


@pytest.mark.parametrize("name", ["a known table", "final outcomes"])
def test_every_kind_of_outcome_has_a_true_null(name):
    study, table = AWKWARD[name]
    previous = Observations.from_records(study, read_records(study, table))
    p_values = [effect.p_value for _, effect in simulated(study, previous, 60, 400, "effect-gone")]
    assert stats.kstest(p_values, "uniform").pvalue > 0.001


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"participants": 0}, "participants"),
        ({"participants": 10**6}, "limit"),
        ({"runs": 1}, "runs"),
        ({"sizes": [2]}, "sizes"),
        ({"sizes": 40}, "sizes"),
        ({"availability": 80}, "availability"),
        ({"seed": -1}, "seed"),
        ({"previous": as_table(PREVIOUS).head(60)}, "1 participant"),
        (
            {"study": make_study(3, 1), "previous": as_table(PREVIOUS).with_columns(a=0)},
            "two or more actions",
        ),
    ],
)
def test_an_impossible_rehearsal_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        rehearse(**{"study": make_study(3), "previous": as_table(PREVIOUS)} | SMALL | options)
