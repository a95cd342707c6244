"""A small synthetic study of walking prompts, and its generator.

In the pilot a prompt helps someone who has been idle, and puts off someone who has just been active. At the
second site the mornings are the same, but evening prompts put everyone off.
"""

from importlib.resources import files
from pathlib import Path

import numpy as np
import polars as pl

from bhtpr.errors import InputError
from bhtpr.files.archive import replacing
from bhtpr.files.folders import writable_folder
from bhtpr.files.tables import write_table

DAYS, SLOTS = 42, ("morning", "evening")
ACTIVITY_CUTS = (10, 20)
# The minutes that a prompt adds, by slot and by earlier activity.
PILOT_EFFECTS = np.array([[3.0, 1.5, -1.5], [2.5, 1.0, -2.0]])
SECOND_SITE_EFFECTS = np.array([PILOT_EFFECTS[0], [-6.0, -7.0, -8.0]])
FILE_NAMES = ("study.toml", "pilot.csv", "second-site.csv")


def walking_study(participants: int, effects: np.ndarray, seed: int) -> pl.DataFrame:
    """One row per participant and decision point, with unavailable rows, missing outcomes and gaps."""
    rng = np.random.default_rng(seed)
    habit, response = rng.normal(0, 2, participants), rng.normal(0, 1, participants)
    before = rng.gamma(4, 3.5, participants)
    points = []
    for time in range(DAYS * len(SLOTS)):
        day, slot = divmod(time, len(SLOTS))
        available = rng.random(participants) < 0.85
        prompted = available & (rng.random(participants) < 0.5)
        effect = effects[slot, np.digitize(before.round(), ACTIVITY_CUTS)] + response
        after = 3 + habit + 0.2 * before + prompted * effect + rng.gamma(3, 4, participants)
        after = np.maximum(after, 0)
        columns = {
            "participant": [f"W{number + 1:03}" for number in range(participants)],
            "day": day + 1,
            "slot": SLOTS[slot],
            "minutes_before": before.round().astype(int),
            "available": np.where(available, "yes", "no"),
            "prompt_probability": np.where(available, 0.5, 0.0),
            "message": np.where(prompted, "prompt", "none"),
            "minutes_after": np.where(rng.random(participants) < 0.05, np.nan, after.round()),
        }
        points.append(pl.DataFrame(columns, nan_to_null=True).filter(rng.random(participants) > 0.02))
        before = 0.4 * after + rng.gamma(2, 4, participants)
    return pl.concat(points).cast({"minutes_after": pl.Int64}).sort("participant", maintain_order=True)


def write_example(folder: str | Path) -> list[Path]:
    """Write the study file and both tables. Nothing is overwritten."""
    study, pilot, second_site = paths = [Path(folder) / name for name in FILE_NAMES]
    for path in paths:
        if path.exists():
            raise InputError(f"{path} already exists. Give another folder, or remove it first.")
    writable_folder(folder)
    with replacing(study) as draft:
        draft.write_bytes(files(__name__).joinpath("study.toml").read_bytes())
    write_table(walking_study(40, PILOT_EFFECTS, seed=1), pilot)
    write_table(walking_study(40, SECOND_SITE_EFFECTS, seed=2), second_site)
    return paths
