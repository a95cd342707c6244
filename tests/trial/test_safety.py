"""Nobody is treated who must not be."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

from bhtpr import Cohort, InputError, Study, Trial
from bhtpr.trial.errors import ConflictError, ErasedError, RequestError
from bhtpr.trial.ids import appearance
from tests.trial.cohort import HOME, make_study, run_cohort, study_text
from tests.trial.conftest import only

# Nearly every decision that may be a dose is one.
EAGER = "bounds = [0.999999, 0.9999999]\n"
ONE_IN_FOUR = EAGER + "cap = [{doses = 1, within = 4}]\n"
START = datetime(2027, 1, 1, 8, tzinfo=UTC)
NEW_YORK = ZoneInfo("America/New_York")


def doses(trial, times, context=HOME):
    actions = [trial.decide("p1", time, context).action for time in times]
    assert trial.replay().ok
    return actions


@pytest.mark.parametrize(
    ("rule", "times", "expected"),
    [
        ("[time]\nmax_gap = 7", range(0, 63, 7), [1, 0, 0, 0, 1, 0, 0, 0, 1]),
        ("[time]\nmax_gap = 7", [0, 21, 28], [1, 0, 1]),
        ("[time]\nmax_gap = 7", [0, 8, 16, 24, 32], [1, 0, 0, 0, 1]),
        ("", range(0, 5 * 720, 720), [1, 0, 0, 0, 1]),
        ("", [0, 3, 4, 9], [1, 0, 1, 1]),
        ("", [0, 1, 4, 8], [1, 0, 1, 1]),
        ("", [9, 8, 0], [1, 0, 1]),
        ("", range(0, 9 * 12, 12), [1, 0, 0, 0, 1, 0, 0, 0, 1]),
        ("", [8, 12, 18, 32, 36, 42], [1, 0, 0, 0, 1, 0]),
        ("", [48, 0, 24, 12, 36], [1, 0, 0, 0, 0]),
        ("[time]\nmax_gap = 7", range(0, 5 * 168, 168), [1, 0, 0, 0, 1]),
        ("", range(0, 6 * 3600, 3600), [1, 0, 0, 0, 1, 0]),
        ("[time]\nmax_gap = 64800", range(1_800_000_000, 1_800_200_000, 43200), [1, 0, 0, 0, 1]),
    ],
)
def test_a_cap_counts_decision_points_whatever_the_index_counts(new_trial, rule, times, expected):
    assert doses(new_trial(ONE_IN_FOUR + rule, effect=None), times) == expected


@pytest.mark.parametrize("time", [1_800_000_000, 1_800_000_000_000, 20270131])
def test_a_clock_or_a_date_is_no_index(new_trial, time):
    trial = new_trial(ONE_IN_FOUR)
    with pytest.raises(RequestError, match=r"^time: .* index"):
        trial.decide("p1", time, HOME)
    with pytest.raises(InputError, match="index"):
        Cohort(trial.study).decide("p1", time, HOME)
    assert trial.status()["participants"] == 0


@pytest.mark.parametrize("rule", ['max_gap = "18h"', "per_day = 2"])
def test_a_burst_or_a_restamped_retry_is_one_decision_point(new_trial, rule):
    trial = new_trial(f"{ONE_IN_FOUR}[time]\n{rule}", effect=None)
    first, cohort = trial.decide("p1", START, HOME), Cohort(trial.study)
    cohort.decide("p1", START, HOME)
    for seconds in (0.001, -0.001, *range(1, 60, 7), 1800):
        with pytest.raises(ConflictError, match=r"^time: .* too close"):
            trial.decide("p1", START + timedelta(seconds=seconds), HOME)
        with pytest.raises(InputError, match="too close"):
            cohort.decide("p1", START + timedelta(seconds=seconds), HOME)
    assert (trial.decide("p1", START, HOME), trial.status()["doses"]) == (first, 1)
    trial.amend(point_spacing="5m")
    assert trial.decide("p1", START + timedelta(minutes=5), HOME).reason == "dose cap"


@only("sqlite")
def test_an_index_that_is_a_clock_is_spaced_too(new_trial):
    trial = new_trial("[time]\nmax_gap = 43200", effect=None)
    trial.decide("p1", 1_800_000_000, HOME)
    with pytest.raises(ConflictError, match="1,800 or more apart"):
        trial.decide("p1", 1_800_000_001, HOME)


@only("sqlite")
def test_a_day_holds_no_more_decision_points_than_the_study_says(new_trial):
    trial = new_trial("[time]\nper_day = 2", effect=None)
    doses(trial, [START + timedelta(hours=hours) for hours in (0, 3, 24)])
    with pytest.raises(ConflictError, match="2 in 12 hours"):
        trial.decide("p1", START + timedelta(hours=6), HOME)


@pytest.mark.parametrize("told_by", ["study", "context", "offset"])
@pytest.mark.parametrize("month_and_day", [(3, 12), (11, 5)])
def test_a_daily_cap_follows_the_participants_calendar_across_daylight_saving(
    new_trial, told_by, month_and_day
):
    zone = "America/New_York" if told_by == "study" else "Asia/Tokyo"
    rules = f'cap = [{{doses = 2, within = "1d"}}]\ntime_zone = "{zone}"\n[time]\nmax_gap = "2h"'
    trial, start = (
        new_trial(EAGER + rules, effect=None),
        datetime(2027, *month_and_day, 0, 30, tzinfo=NEW_YORK),
    )
    moments = [start.astimezone(UTC) + timedelta(hours=hours) for hours in range(100)]
    local = [moment.astimezone(NEW_YORK) for moment in moments]
    context = HOME | ({"time_zone": "america/new_york"} if told_by == "context" else {})
    sent, cohort = local if told_by == "offset" else moments, Cohort(trial.study)
    actions = doses(trial, sent, context)
    assert len({moment.utcoffset() for moment in local}) == 2
    assert set(
        Counter(moment.date() for moment, dose in zip(local, actions, strict=True) if dose).values()
    ) == {2}
    assert {moment.hour for moment, dose in zip(local, actions, strict=True) if dose} <= {0, 1}
    assert [cohort.decide("p1", time, context).actions[0] for time in sent] == actions


@pytest.mark.parametrize("seed", range(3))
def test_caps_by_the_clock_bind_exactly_when_they_must_in_any_order(seed):
    rules = 'dose_spacing = "5h"\ncap = [{doses = 4, within = "2d"}, {doses = 3, within = "24h"}]'
    cohort, given = Cohort(make_study(f'{rules}\n[time]\nmax_gap = "2h"')), []
    for hour in np.random.default_rng(seed).permutation(200).tolist():
        hours = np.sort([*given, hour])
        days = (hours + START.hour) // 24
        allowed = (np.diff(hours) >= 5).all() and (hours[3:] - hours[:-3] >= 24).all()
        allowed = allowed and (days[4:] - days[:-4] >= 2).all()
        assert cohort.decide("a", START + timedelta(hours=hour), HOME, draws=0.99).actions[0] == allowed
        given += [hour] * int(allowed)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ('cap = [{doses = 1, within = "1d"}]', "needs timestamps"),
        ('dose_spacing = "2h"', "needs timestamps"),
        ('cap = [{doses = 1, within = "1.5d"}]\n[time]\nper_day = 2', "whole days"),
        ('dose_spacing = "soon"\n[time]\nper_day = 2', "length of time"),
        ('time_zone = "../../etc/passwd"', "time zone"),
    ],
)
def test_rules_by_the_clock_are_checked(rules, message):
    with pytest.raises(InputError, match=message):
        make_study(rules)


def test_a_pause_treats_nobody_unless_asked_to_fall_back(new_trial, db, tmp_path):
    trial = new_trial()
    with Trial(db) as elsewhere:
        elsewhere.pause()
        stopped = run_cohort(trial, points=range(10)).values()
        assert {state["probabilities"][1] for state in trial.status()["states"]} == {0}
        elsewhere.pause(fallback=True)
        fallen_back = run_cohort(trial, points=range(10, 20)).values()
    assert {(a.action, a.probabilities[1], a.available, a.fallback) for a in stopped} == {
        (0, 0, False, False)
    }
    assert {(a.probabilities[1], a.fallback) for a in fallen_back if a.available} == {(0.5, True)}
    trial.export(tmp_path / "log.csv")
    fallbacks = pl.read_csv(tmp_path / "log.csv")["fallback"].sum()
    assert fallbacks == trial.status()["fallbacks"] == sum(answer.available for answer in fallen_back)
    assert trial.replay().ok


def test_someone_withdrawn_before_their_first_decision_is_never_treated(new_trial, db):
    trial = new_trial(EAGER)
    trial.decide("p1", 0, HOME)
    with Trial(db) as elsewhere:
        assert [elsewhere.withdraw(name) for name in ("p2", "p2", "p3")] == [False, True, False]
    assert [trial.decide(name, 1, HOME).action for name in ("p2", "p1", "p4")] == [0, 1, 1]
    assert [each["status"] for each in trial.participants()] == ["active", "withdrawn", "withdrawn", "active"]
    trial.update()
    for name in ("p2", "p3"):
        trial.erase(name)
    assert trial.replay().ok


LOOK_ALIKES = ["P2", "p2\u200b", "p\u00ad2", "\ufeffp2", "p2\ufe0f", "\u04402", "\uff502", "p 2", "p2\u3164"]


def test_an_id_that_only_looks_like_another_is_refused(new_trial):
    trial = new_trial()
    trial.decide("p2", 0, HOME)
    for refusal, change in ((ConflictError, trial.withdraw), (ErasedError, trial.erase)):
        change("p2")
        for name in LOOK_ALIKES:
            for call in (lambda who: trial.decide(who, 1, HOME), trial.withdraw, trial.erase):
                with pytest.raises(refusal, match=r"^participant"):
                    call(name)
    assert trial.status()["participants"] == 0


def test_ids_that_look_different_are_different():
    names = ["p2", "p-2", "p_2", "p02", "2", "002", "Zoë", "Zoe", "王", "李", "O0", "00", "Дима", "Нина"]
    assert len(set(map(appearance, names))) == len(names)


@pytest.mark.parametrize(
    "said",
    [
        {"context": HOME | {"free": 0}},
        {"context": HOME | {"free": "No"}, "available": True},
        {"context": HOME | {"free": "NA"}},
        {"context": HOME | {"available": False}},
        {"context": HOME | {"free": 1}, "available": False},
        {"context": HOME | {"unavailable_reason": "driving"}},
        {"context": HOME, "unavailable_reason": "driving"},
    ],
)
def test_any_word_that_someone_is_unavailable_rules_out_treatment(new_trial, said):
    trial = new_trial(EAGER)
    answer = trial.decide("p1", 0, **said)
    assert (answer.probabilities, answer.reason) == ([1, 0], "unavailable")
    assert trial.decide("p1", 0, **said) == answer
    assert trial.decide("p1", 1, HOME | {"free": "yes", "available": "weekends"}, True, "none").action == 1
    assert trial.replay().ok
    if "unavailable_reason" not in said:
        assert not Cohort(trial.study).decide("p1", 0, **said).available[0]


@only("sqlite")
def test_a_misspelled_name_is_refused_and_an_absent_one_is_named(new_trial):
    trial = new_trial(Study.from_text(study_text().replace('"steps"', '"steps_30"')), effect=None)
    for slip in ("Steps_30", "steps30", "step_30", "stpes_30"):
        with pytest.raises(RequestError, match=rf'^context\.{slip}: .* looks like "steps_30"'):
            trial.decide("p1", 0, {"place": "home", slip: 1})
    for slip, message in (({"avaliable": False}, "looks like"), ({"free": "perhaps"}, "whether")):
        with pytest.raises(RequestError, match=message):
            trial.decide("p1", 0, {"place": "home", "steps_30": 1} | slip)
    for time, other in enumerate([{"steps_60": 1}, {"step_30": 1, "steps_30": None}]):
        answer = trial.decide("p1", time, {"place": "home"} | other)
        assert (answer.reason, answer.missing) == ("missing context", ["steps_30"])


@only("sqlite")
def test_minus_zero_is_episode_zero(new_trial):
    trial = new_trial(make_study(columns='episode = "stay"', reward='at = "episode_end"'), effect=None)
    for time, stay in enumerate(["-0", 0, -0.0]):
        trial.decide("p1", time, HOME | {"stay": stay})
    trial.record_outcome("p1", 0, 5)
    with pytest.raises(ConflictError, match="one outcome"):
        trial.record_outcome("p1", 1, 3)
    assert trial.update() == 1
