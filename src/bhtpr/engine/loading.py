"""Compiling every kernel of a trial, or loading it from the cache, before anyone waits for it."""

from functools import cache

import numpy as np

from bhtpr.engine.engine import Engine, new_rows
from bhtpr.engine.tables import FinishedStudy
from bhtpr.study.spec import Study

# It takes every path that has a kernel. Their argument types are the same for any other study.
_STUDY = """
actions = [0, 1]
columns = {participant = "id", time = "time", action = "action"}
time = {max_gap = "1h"}
state = [{column = "place", levels = [0, 1]}, {name = "dosage", recent = "treatment", half_life = 1}]
reward = {table = [0, 1]}
policy = {method = "bhtpr"}
"""


@cache
def load_kernels() -> None:
    """Run a trial of one decision, under the paper's method and then the effect model."""
    study, zeros, no = Study.from_text(_STUDY), np.zeros(2, np.int64), np.zeros(2, bool)
    table = {
        **dict.fromkeys(["participant", "episode", "time", "action"], zeros),
        "features": np.zeros((2, 2)),
        "probabilities": np.full((2, 2), 0.5),
        "outcome": np.array([0.0, 1.0]),
        "available": ~no,
        "linked": no,
        "ends": no,
    }
    engine = Engine(study, [FinishedStudy.from_rows(study, "", table).log])
    engine.update()
    engine.misfits(new_rows(1))
    engine.log_decisions(engine.decide(new_rows(1), np.zeros((1, 2))))
    engine.log_outcomes(zeros[:1], np.zeros(1))
    engine.amend(study.changed("", reward={"column": "outcome"}, policy={"method": "mixture"}))
    engine.update()
    engine.probabilities_by_state()
