"""A cap in days holds in the participant's own calendar, however the app writes its timestamps."""

from collections import Counter
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from bhtpr import Cohort, Trial, analyse
from bhtpr.engine.recording import Rerunner
from tests.trial.cohort import HOME, make_study
from tests.trial.conftest import only

EAGER = "bounds = [0.999999, 0.9999999]\n"
TIMESTAMPS = '[time]\nmax_gap = "14h"'
TWO_A_DAY = 'cap = [{doses = 2, within = "1d"}]\n'
# Midnight in Tokyo is at 15:00 in UTC.
TOKYO = f'{EAGER}{TWO_A_DAY}time_zone = "Asia/Tokyo"\n{TIMESTAMPS}'
A_LOCAL_TIME = ("tokyo", "2027-01-01T09:00+09:00")


def day(who, date, hours=(9, 12, 16, 19), offset="+00:00"):
    return [(who, f"2027-{date}T{hour:02}:00{offset}") for hour in hours]


def actions(trial, requests):
    return [trial.decide(who, time, HOME).action for who, time in requests]


def rerun(source):
    recording = source.recording()
    return Rerunner(recording).run(recording.decisions.rows["draw"]).rows["action"].tolist()


def everywhere(trial, steps):
    """The actions, on which a trial, its replay, a cohort and their reruns agree. A dict is an amendment."""
    cohort, live, simulated = Cohort(trial.study), [], []
    for step in steps:
        if isinstance(step, dict):
            trial.amend(**step)
            cohort.amend(**step)
        else:
            who, time, *zone = step
            context = HOME | dict(zip(["time_zone"], zone, strict=False))
            live.append(trial.decide(who, time, context).action)
            simulated.append(cohort.decide(who, time, context).actions[0])
    assert trial.replay().ok
    assert live == simulated == rerun(trial) == rerun(cohort)
    return live


@pytest.mark.parametrize("zero", ["+00:00", "Z", ""])
def test_someone_who_lives_at_utc_keeps_the_cap_in_their_own_day(new_trial, zero):
    requests = [A_LOCAL_TIME, *day("london", "01-11", offset=zero), *day("london", "01-12", offset=zero)]
    assert everywhere(new_trial(TOKYO, effect=None), requests) == [1, 1, 1, 0, 0, 1, 1, 0, 0]


@only("sqlite")
@pytest.mark.parametrize("zero", ["+00:00", "Z", ""])
def test_an_app_that_converts_to_utc_loses_no_dose(new_trial, zero):
    # 12:00 and 18:00 in Tokyo, then 07:00, 08:00 and 12:00 on the next day.
    requests = day("tokyo", "01-11", (3, 9, 22, 23), zero) + day("tokyo", "01-12", [3], zero)
    abroad = ("paris", "2027-01-01T09:00Z", "Europe/Paris")
    assert everywhere(new_trial(TOKYO, effect=None), [abroad, *requests]) == [1, 1, 1, 1, 1, 0]


@only("sqlite")
def test_the_first_offset_applies_to_the_doses_that_came_before_it(new_trial):
    first, second, *later = day("london", "01-11")
    assert everywhere(new_trial(TOKYO, effect=None), [first, second, A_LOCAL_TIME, *later]) == [1, 1, 1, 0, 0]


@only("sqlite")
def test_a_londoner_loses_no_dose_when_the_clocks_go_back(new_trial):
    # The evening's doses and the next morning's share a day in Tokyo.
    requests = day("p", "10-30", (17, 20), "+01:00") + day("p", "10-31") + day("p", "11-01", (16, 19))
    assert everywhere(new_trial(TOKYO, effect=None), requests + day("p", "11-02")) == [
        *(1, 1),
        *(1, 1, 0, 0),
        *(1, 1),
        *(1, 1, 0, 0),
    ]


@only("sqlite")
def test_someone_in_the_studys_zone_follows_its_daylight_saving_after_their_last_offset(new_trial):
    trial = new_trial(TOKYO.replace("Asia/Tokyo", "America/New_York"), effect=None)
    # 10:00, 12:00 and 23:30 on one day in New York.
    winter = [*day("p", "12-01", (15, 17)), ("p", "2027-12-02T04:30Z")]
    assert everywhere(trial, [("p", "2027-10-01T09:00-04:00"), *winter]) == [1, 1, 1, 0]


@only("sqlite")
def test_a_time_zone_that_is_not_sent_every_time_still_holds(new_trial):
    first, *later = day("p", "01-11", (12, 14, 16, 19))
    assert everywhere(new_trial(TOKYO, effect=None), [(*first, "America/Sao_Paulo"), *later]) == [1, 1, 0, 0]


@only("sqlite")
def test_a_time_zone_that_is_sent_only_abroad_does_not_outlast_the_journey(new_trial):
    home = day("p", "01-11", (22, 23)) + day("p", "01-12", [9])
    steps = [("p", "2027-01-01T12:00Z", "America/Sao_Paulo"), *home]
    assert everywhere(new_trial(TOKYO, effect=None), steps) == [1, 1, 1, 0]


@only("sqlite")
def test_an_amended_zone_counts_the_doses_already_given(new_trial, db):
    trial = new_trial(EAGER + TIMESTAMPS, effect=None)
    change = {"time_zone": "Asia/Tokyo", "cap": [{"doses": 3, "within": "1d"}]}
    steps = [*day("p", "01-10", (14, 22, 23)), change, *day("p", "01-11", (2, 5, 16))]
    assert everywhere(trial, steps) == [1, 1, 1, 1, 0, 1]
    with Trial(db, keep_schedule=False) as restarted:
        assert actions(restarted, day("p", "01-11", (8, 18))) == [0, 1]


def test_what_one_worker_saw_holds_for_the_others_and_outlives_an_erasure(new_trial, db):
    trial, (first, *later) = new_trial(TOKYO, effect=None), day("london", "01-11")
    with Trial(db, keep_schedule=False) as other:
        actions(other, day("accra", "01-01"))
        actions(trial, [A_LOCAL_TIME])
        assert actions(other, [first]) == [1]
        trial.erase("tokyo")
        assert actions(other, later) == [1, 0, 0]
    assert trial.replay().ok


@only("sqlite")
def test_an_alert_says_when_a_stray_offset_makes_the_cap_hold_in_two_calendars(new_trial):
    trial, said = new_trial(TOKYO, effect=None), []
    in_tokyo = [(who, time, HOME | {"time_zone": "Asia/Tokyo"}) for who, time in day("stated", "01-12")]
    converted = [[(*each, HOME) for each in day("converted", date)] for date in ("01-11", "01-12")]
    for requests in (converted[0], [(*A_LOCAL_TIME, HOME), *in_tokyo], converted[1]):
        for request in requests:
            trial.decide(*request)
        said.append(any("in UTC" in alert["message"] for alert in trial.status()["alerts"]))
    assert said == [False, False, True]


def test_an_export_can_be_rerun_in_the_zones_that_its_contexts_give():
    rng, cohort = np.random.default_rng(0), Cohort(make_study(TOKYO.removeprefix(EAGER)))
    people, zones = list(range(12)), ["Europe/London", None, "America/Sao_Paulo"] * 4
    for _, time in (each for date in range(11, 16) for each in day("", f"01-{date}")):
        cohort.decide(people, time, HOME | {"time_zone": zones})
        cohort.record_outcomes(people, time, rng.normal(size=12))
        cohort.update(only_if_due=True)
    found = analyse(cohort.study, cohort.export(), reruns=2, workers=1, progress=False)
    assert not found.why_no_reruns
    without = analyse(cohort.study, cohort.export().drop("time_zone"), reruns=2, workers=1, progress=False)
    assert without.why_no_reruns


def test_a_batch_is_read_as_its_requests_in_turn():
    cohort = Cohort(make_study(TOKYO))
    for _, time in day("", "01-11", (9, 12)):
        cohort.decide(["before", "after"], time, HOME)
    times = ["2027-01-11T16:00Z", A_LOCAL_TIME[1], "2027-01-11T16:00Z"]
    assert cohort.decide(["before", "tokyo", "after"], times, HOME).actions.tolist() == [1, 1, 0]


@pytest.mark.parametrize("start", ["2027-03-25", "2027-10-28"])
@pytest.mark.parametrize(
    ("home", "converted"),
    [("Europe/London", 0), ("Africa/Accra", 0), ("Asia/Tokyo", 1), ("Asia/Tokyo", 0.5), ("Asia/Dubai", 0.5)],
)
def test_the_cap_holds_in_any_order_in_an_app_that_mixes_both_kinds(start, home, converted):
    rng, cohort, given = np.random.default_rng(0), Cohort(make_study(TOKYO)), Counter()
    cohort.decide(*A_LOCAL_TIME, HOME)
    for count, hour in enumerate(rng.permutation(24 * 7).tolist()):
        moment = datetime.fromisoformat(f"{start}T00:30Z") + timedelta(hours=hour)
        local = moment.astimezone(ZoneInfo(home))
        # Nothing else could place someone in Dubai, so their first request has its offset.
        converts = rng.random() < converted and (count or home != "Asia/Dubai")
        sent = moment if converts else local
        given[local.date()] += cohort.decide("p", sent.isoformat(), HOME).actions[0]
    assert max(given.values()) == 2
    assert given.total() >= 10
