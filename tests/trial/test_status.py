import time

import pytest

from tests.trial.cohort import HOME
from tests.trial.conftest import only


@pytest.fixture
def trial(new_trial, monkeypatch):
    trial = new_trial("update_every = 40")
    monkeypatch.setattr(trial._database, "free_bytes", lambda: 10**12)
    return trial


def alerts(trial):
    return [f"{alert['level']}: {alert['message']}" for alert in trial.status()["alerts"]]


def test_counts(trial):
    assert (trial.status()["decisions"], alerts(trial)) == (0, [])
    assert "No alerts" in trial.report()
    answers = [trial.decide(name, point, HOME) for name in "ab" for point in range(3)]
    answers += [trial.decide("c", 0, {}), trial.decide("c", 1, HOME, available=False)]
    for name, point in (("a", 0), ("a", 1), ("a", 1), ("c", 1)):
        trial.record_outcome(name, point, len(answers) + time.time())
    trial.withdraw("b")
    status = trial.status()
    expected = {
        "participants": 3,
        "withdrawn": 1,
        "decisions": 8,
        "available": 7,
        "outcomes": 3,
        "missing_outcomes": 5,
        "fallbacks": 1,
    }
    assert expected.items() <= status.items()
    assert status["doses"] == sum(answer.action for answer in answers)
    assert [state["decisions"] for state in status["states"]] == [7, 0, 0, 0]


@only("sqlite")
def test_alerts_rise_and_clear(trial, monkeypatch):
    for point in range(30):
        trial.decide("a", point, HOME)
    assert alerts(trial) == ["red: 29 of the last 29 outcomes that were due are missing."]
    for point in range(20):
        trial.record_outcome("a", point, 1)
    assert alerts(trial) == ["yellow: 9 of the last 29 outcomes that were due are missing."]
    for point in range(20, 42):
        trial.decide("a", point, HOME if point < 30 else {})
        trial.record_outcome("a", point, 1)
    assert alerts(trial) == ["red: 12 of the last 42 available decisions had missing context."]
    trial.pause()
    later = time.time() + 72 * 3600
    monkeypatch.setattr(time, "time", lambda: later)
    monkeypatch.setattr(trial._database, "free_bytes", lambda: 5e6)
    expected = [
        "red: 12 of",
        "red: The disk",
        "yellow: An update",
        "yellow: No decision",
        "yellow: The trial is paused",
    ]
    assert all(map(str.startswith, alerts(trial), expected, strict=True))
    assert len(alerts(trial)) == trial.report().count('class="alert ') == 5
