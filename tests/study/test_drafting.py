import numpy as np
import polars as pl
import pytest

from bhtpr import InputError, Study, inspect
from bhtpr.study import draft_study


@pytest.fixture
def trial():
    rng, row = np.random.default_rng(0), np.arange(1200)
    return pl.DataFrame(
        {
            "Subject ID": [f"p{n // 400}@example.org" for n in row],
            "contact": [f"carer of p{n // 400}" for n in row],
            "study.day": row % 400 // 2,
            "slot": row % 2 + 1,
            "is.avail": rng.random(1200) < 0.8,
            "treatment": rng.choice(["a tip", "no message"], 1200),
            'place "now"': rng.choice(["home", "work"], 1200),
            "temperature": rng.choice([*map(str, range(30)), "-1024", "unknown"], 1200),
            "steps_post": rng.integers(0, 900, 1200),
        }
    )


def test_a_draft_loads_and_reads_its_table(trial):
    text = draft_study(trial)
    study = Study.from_text(text)
    assert study.columns.model_dump(exclude_none=True) == {
        "participant": "Subject ID",
        "time": ("study.day", "slot"),
        "action": "treatment",
        "available": "is.avail",
    }
    assert (study.actions, study.reward.column, study.horizon) == (("no message", "a tip"), "steps_post", 400)
    assert study.context_columns == ('place "now"', "slot", "temperature")
    assert study.state[2].missing == (-1024, "unknown")
    assert [variable.is_number for variable in study.state] == [False, False, True]
    assert inspect(study, trial, policy=False).transition_counts.min() > 10
    assert "example.org" not in text
    assert "carer" not in text


def test_every_suggested_key_can_be_uncommented(trial):
    text = draft_study(trial).replace("# cost = 0", "cost = 5").replace("# range", "range")
    study = Study.from_text(text)
    assert (study.costs.tolist(), study.reward.range) == ([0, 5], (0, 1000))


def test_named_columns_win_and_unknown_ones_are_asked_for(trial):
    trial = trial.rename({"Subject ID": "who"})
    with pytest.raises(InputError, match="--participant"):
        draft_study(trial)
    study = Study.from_text(draft_study(trial, participant="WHO", reward="temperature", state="slot"))
    assert (study.reward.column, study.context_columns, study.missing) == (
        "temperature",
        ("slot",),
        (-1024, "unknown"),
    )


def test_doubts_are_written_into_the_draft(tmp_path):
    lines = [f"p,0{day}/02/2025,{day},123" for day in range(1, 10)]
    (tmp_path / "t.csv").write_text(
        "\n".join(["user;date;steps", *(line.replace(",", ";", 2) for line in lines)])
    )
    text = draft_study(tmp_path / "t.csv")
    assert "--decimal-mark" in text
    assert "day first or month first" in text
    assert Study.from_text(draft_study(tmp_path / "t.csv", decimal_mark=",")).reward.column == "steps"


@pytest.mark.parametrize("folder", ["oralytics_pilot", "mimic_heartsteps", "robas2"])
def test_drafts_of_outside_studies_name_the_right_columns(shared_data, folder):
    written = Study.load(shared_data / folder / "study.toml")
    drafted = Study.from_text(draft_study(next((shared_data / folder).glob("*.csv"))))
    assert (drafted.columns, drafted.actions, drafted.reward) == (
        written.columns,
        written.actions,
        written.reward,
    )


def test_the_order_of_columns_changes_no_guess():
    rng, row = np.random.default_rng(0), np.arange(840)
    table = pl.DataFrame(
        {
            "user.index": row // 28,
            "Week": row % 28 // 7,
            "Day": row % 7,
            "Mood": rng.choice(["low", "high"], 840),
            "Place": rng.choice(["home", "work"], 840),
            "prompt": rng.integers(0, 2, 840),
            "prompt opened": rng.integers(0, 2, 840),
            "sleep": rng.integers(0, 12, 840),
            "score": np.where(row % 28 == 27, rng.random(840), np.nan),
        }
    )
    (text,) = {draft_study(table.select(*rng.permutation(table.columns))) for _ in range(8)}
    study = Study.from_text(text)
    assert (study.columns.participant, study.columns.time) == ("user.index", ("Week", "Day"))
    assert (study.columns.action, study.reward.column) == ("prompt", "score")
    assert study.context_columns[:2] == ("Mood", "Place")
    assert '# at = "episode_end"' in text


POINT = np.arange(240) % 24


def diary(**columns):
    rng = np.random.default_rng(0)
    usual = {"subjno": np.arange(240) // 24, "sent": rng.integers(0, 2, 240), "mood": rng.integers(1, 6, 240)}
    return pl.DataFrame(usual | {"steps": rng.integers(0, 900, 240), "X": np.arange(240)} | columns)


@pytest.mark.parametrize(
    "time",
    [
        {"days_in_app": POINT},
        {"dp": POINT + 1},
        {"k": POINT},
        {"Messzeitpunkt": POINT + 100},
        {"redcap_repeat_instance": POINT + 1},
        {"daynr": POINT // 6, "beepno": POINT % 6},
        {"Tag": POINT // 4, "Abfrage": POINT % 4},
        {"week": POINT // 8, "day": POINT % 8 // 2, "slot": POINT % 2},
        {"day": POINT // 2, "session": np.take(["waking", "bedtime"], POINT % 2)},
        {"day": 7 * POINT},
        {"hour": POINT / 2},
        {"created_at": 1_741_684_097_000 + POINT * 86_400_000},
        {"date": [int(str(day).replace("-", "")) for day in np.datetime64("2025-01-20") + POINT]},
        {"redcap_event_name": np.take([f"{letter}_arm_1" for letter in "qwertyuiopasdfghjklzxcvb"], POINT)},
    ],
    ids=" ".join,
)
def test_time_is_found_and_links_every_row(time):
    study = Study.from_text(draft_study(diary(**time)))
    assert (study.columns.time, study.reward.column) == (tuple(time), "steps")
    assert not {"X", *list(time)[:1]} & {*study.context_columns}
    assert inspect(study, diary(**time), policy=False).transitions == 230


def test_neither_parts_of_the_action_nor_weights_are_drafted():
    rng, sent = np.random.default_rng(1), diary()["sent"].to_numpy()
    table = diary(
        day=POINT,
        walking=sent * rng.integers(0, 2, 240),
        kind=np.where(sent, rng.choice(["tip", "joke"], 240), "nothing"),
        seconds_to_open=np.where(sent, rng.random(240), np.nan),
        iptw=rng.random(240) * 40,
        weight=rng.random(240) * 3,
    )
    text = draft_study(table)
    assert (Study.from_text(text).reward.column, Study.from_text(text).context_columns) == (
        "steps",
        ("mood",),
    )
    assert not any(f'"{name}"' in text for name in table.columns[-5:])
    assert (
        Study.from_text(draft_study(diary(day=POINT, weight=70 + rng.random(240)))).reward.column == "weight"
    )
