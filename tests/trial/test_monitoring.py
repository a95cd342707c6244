"""Alerts for each participant's own schedule, in trials that run on a simulated clock."""

import json
import re
import time
from contextlib import suppress

import numpy as np
import pytest

from bhtpr import Study
from bhtpr.report.monitoring_words import headlines
from bhtpr.trial.errors import RequestError
from bhtpr.trial.messages import DecisionRequest, OutcomeRequest
from tests.trial.cohort import HOME, context_of, outcome_of, run_cohort, study_text
from tests.trial.conftest import only

TWELVE = [f"p{number:02}" for number in range(12)]
WEEK = 7 * 86400
NEXT_MONDAY = (time.time() // WEEK + 1) * WEEK + 4 * 86400


class Running:
    def __init__(self, trial, monkeypatch):
        self.trial, self.now, self.points, self.rng = trial, NEXT_MONDAY, {}, np.random.default_rng(0)
        monkeypatch.setattr(time, "time", lambda: self.now)
        monkeypatch.setattr(trial._database, "free_bytes", lambda: 10**12)

    def run(self, names, points, hours=12, no_outcomes=(), effect=1.0, available=True):
        for _ in range(points):
            self.now += 3600 * hours
            self.points |= {name: self.points.get(name, -1) + 1 for name in names}
            keys = [{"participant": name, "time": self.points[name]} for name in names]
            asked = [
                DecisionRequest(**key, context=context_of(self.rng), available=available) for key in keys
            ]
            outcomes = [
                OutcomeRequest(**key, reward=outcome_of(self.rng, ask.context, answer.action, effect))
                for key, ask, answer in zip(keys, asked, self.trial.answer(asked), strict=True)
            ]
            self.trial.answer([each for each in outcomes if each.participant not in no_outcomes])
        self.trial.update()

    def alerts(self):
        return [f"{alert['level']}: {alert['message']}" for alert in self.trial.status()["alerts"]]

    def who(self, problem):
        return [each["id"] for each in self.trial.participants() if problem in each["problems"]]


@pytest.fixture
def running(new_trial, monkeypatch):
    return Running(new_trial(effect=None), monkeypatch)


@pytest.mark.parametrize("hours", [12, 0], ids=["real", "dry run"])
def test_silent_phones_are_counted_and_named_only_on_request(running, hours, db, command):
    running.run(TWELVE, 14, hours)
    assert running.alerts() == []
    running.run(TWELVE[:1], 28, hours)
    assert (
        "red: 11 of 12 active participants have been silent for much longer than usual." in running.alerts()
    )
    assert running.who("silent") == TWELVE[1:]
    assert "p01" not in json.dumps(running.trial.status()) + re.sub(r'"data:.*?"', "", running.trial.report())
    running.trial.withdraw("p11")
    running.run(TWELVE[:10], 1, hours)
    assert running.who("silent") == ["p10"]
    if not hours:
        assert (
            re.findall(r"p\d\d", command("trial", "participants", "--problems", "--db", db).stdout)[-1]
            == "p10"
        )


@only("sqlite")
def test_silence_is_judged_by_each_persons_own_schedule(running):
    for _ in range(5):
        running.run(["weekly", "daily"], 1, hours=24)
        running.run(["daily"], 6, hours=24)
    running.run(["newcomer"], 5, hours=24)
    assert running.who("silent") == ["daily"]


@only("sqlite")
@pytest.mark.parametrize("zone", [-10, 0, 13])
def test_weekends_off_count_against_nobody(running, zone):
    running.now += (8 - zone) * 3600
    for week in range(4):
        for day in range(5):
            names = TWELVE[: 2 + week]
            running.run(names, 1, hours=15 if day else 1)
            running.run(names, 1, hours=9)
        for _ in range(2):
            running.now += 31 * 3600
            assert running.who("silent") == []
            assert ["since Friday" in each for each in running.alerts() if "asked" in each] == [True] * (
                week == 0
            )
    running.now += 24 * 3600
    assert running.who("silent") == names


@only("sqlite")
def test_stuck_or_rescaled_outcomes_and_missing_context_are_traced_to_their_people(running):
    running.run(TWELVE[:5], 40)
    assert running.who("outcomes changed") == []
    for point in range(26, 40):
        running.trial.record_outcome("p01", point, 0)
        running.trial.record_outcome("p02", point, 600 + point)
    running.trial.decide("p03", 40, {})
    assert (running.who("outcomes changed"), running.who("missing context")) == (["p01", "p02"], ["p03"])


@only("sqlite")
def test_those_who_reach_the_horizon_are_finished_not_silent(running):
    running.run(["early"], 30)
    running.run(["early", "late"], 30)
    running.run(["late"], 20)
    assert (running.alerts(), [each["status"] for each in running.trial.participants()]) == (
        [],
        ["finished", "active"],
    )


@only("sqlite")
@pytest.mark.parametrize(
    ("reward", "points", "outcomes", "status"),
    [
        ("", 60, {}, "finished"),
        ("", 20, {19: 1}, "active"),
        ('at = "episode_end"', 20, {19: 1}, "finished"),
        ('at = "episode_end"', 20, {19: 0}, "finished"),
        ('at = "episode_end"', 20, dict.fromkeys(range(20), 0), "active"),
        ('at = "episode_end"', 20, {}, "active"),
    ],
)
def test_someone_is_finished_once_their_latest_episode_has_ended(
    new_trial, monkeypatch, reward, points, outcomes, status
):
    study = Study.from_text(study_text(columns='episode = "stay"', reward=reward))
    running = Running(trial := new_trial(study, effect=None), monkeypatch)
    for point in range(-5, points):
        running.now += 12 * 3600
        trial.decide("p", point + 5, HOME | {"stay": "first" if point < 0 else "second"})
        if point in outcomes or point == -1:
            trial.record_outcome("p", point + 5, outcomes.get(point, 7))
    assert trial.participants()[0]["status"] == "active"
    running.now += WEEK
    assert trial.participants()[0]["status"] == status
    assert running.who("silent") == ["p"] * (status == "active")


def test_missing_outcomes_are_noticed_late_in_a_trial_and_for_one_person(running):
    running.run([f"left{number}" for number in range(100)], 1)
    for number in range(100):
        running.trial.withdraw(f"left{number}")
    running.run(TWELVE, 10)
    running.run(TWELVE, 12, no_outcomes=["p03"])
    assert running.alerts() == [
        "yellow: 1 of 12 active participants has most of their recent outcomes missing."
    ]
    assert running.who("missing outcomes") == ["p03"]
    running.run(TWELVE[:3], 26, no_outcomes=TWELVE)
    assert any("outcomes that were due are missing" in alert for alert in running.alerts())
    running.run(TWELVE, 10, no_outcomes=TWELVE)
    assert any(alert.startswith("red") and "outcomes" in alert for alert in running.alerts())


def test_refusals_are_counted_without_their_text_and_forgotten(running, sql):
    running.run(TWELVE[:2], 5)
    for name, context in [("p01", {"place": "moon"})] * 2 + [("stranger", {"ann@example.org": [1]})]:
        with suppress(RequestError):
            running.trial.decide(name, 99, context)
    expected = (
        "yellow: 3 request(s) were refused in the last 72 hours: 2 for `context.place`, 1 for `context`."
    )
    assert (running.alerts(), running.who("refused requests")) == ([expected], ["p01"])
    running.run(TWELVE[:2], 7)
    assert running.alerts() == []


@only("sqlite")
def test_wild_outcomes_and_unusual_doses_are_traced_to_their_people(running):
    for _ in range(28):
        running.run(TWELVE[:6], 1)
        running.run(["p00"], 1, hours=0.2)
        running.run(["p00"], 2, hours=0.2)
        running.run(["never free"], 1, hours=0, available=False)
    running.trial.record_outcome("p02", 27, 1e6)
    found = [running.who(problem) for problem in ("many doses", "no doses", "wild outcome")]
    assert (found, len(running.alerts())) == ([["p00"], ["never free"], ["p02"]], 3)


@only("sqlite")
def test_one_person_who_always_reports_another_unit_is_pointed_out(running):
    running.run(TWELVE, 30)
    for point, outcome in enumerate(60 * running.rng.normal(size=30)):
        running.trial.record_outcome("p05", point, outcome)
    assert running.who("wild outcome") == ["p05"]


@only("sqlite")
@pytest.mark.parametrize(("method", "effect"), [("mixture", 1), ("mixture", -1), ("no-transfer", -1)])
def test_a_previous_study_that_has_lost_its_trust_is_pointed_out(new_trial, monkeypatch, method, effect):
    running = Running(new_trial(f'method = "{method}"'), monkeypatch)
    running.run(TWELVE, 30, effect=effect)
    assert any("trust" in alert for alert in running.alerts()) == (method == "mixture" and effect < 0)


@only("sqlite")
def test_the_counts_add_up_and_the_probabilities_are_those_in_use(new_trial):
    trial = new_trial(Study.from_text(study_text("run_in = 2\ncap = [{doses = 2, within = 4}]")))
    answers = list(run_cohort(trial).values())
    for change, start in ((trial.pause, 20), (lambda: trial.pause(fallback=True), 25), (trial.resume, 30)):
        change()
        trial.withdraw("person-1")
        answers += run_cohort(trial, points=range(start, start + 5)).values()
    status = trial.status()
    for label, total, parts in headlines(status):
        if label not in ("Doses", "Policy"):
            assert sum(map(int, re.findall(r"\d+", parts))) == int(total) > 0, label
    used = [answer.probabilities[1] for answer in answers if answer.state == 0 and answer.available]
    assert list(status["states"][0]["recently_used"].values()) == pytest.approx(
        [min(used), np.mean(used), max(used)]
    )
    assert trial.decide("person-0", 99, HOME).policy == status["policy"]


@only("sqlite")
def test_the_first_weekend_hides_nobody_while_others_go_on(running):
    running.run(TWELVE[:3], 9)
    running.run(TWELVE[:2], 4)
    assert running.who("silent") == ["p02"]
    running.now += 40 * 3600
    assert running.who("silent") == TWELVE[:3]


@only("sqlite")
@pytest.mark.parametrize(("hours", "alerted"), [((9, 13, 18), True), ((1, 2, 9), False)])
def test_an_index_that_is_a_clock_is_pointed_out(new_trial, hours, alerted):
    trial = new_trial("cap = [{doses = 1, within = 3}]")
    for day in range(4):
        for hour in hours:
            trial.decide("p", 24 * day + hour, HOME)
    levels = [each["level"] for each in trial.status()["alerts"] if "a clock" in each["message"]]
    assert levels == ["yellow"] * alerted
