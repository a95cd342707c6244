"""What the policy in force does and trusts, as plain values that name no participant."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bhtpr.engine.engine import Engine
from bhtpr.engine.growing_log import LogAt
from bhtpr.engine.model.tails import Tails
from bhtpr.engine.model.wild import is_wild
from bhtpr.engine.policy import Parameters
from bhtpr.engine.tables import FinishedStudy
from bhtpr.study.spec import Study
from bhtpr.study.variables import MISSING


def trust_in(study: Study, parameters: Parameters) -> np.ndarray:
    return parameters.get("trust", np.zeros(study.n_states))


def previous_studies(
    study: Study, tables: Sequence[FinishedStudy], parameters: Parameters
) -> list[dict[str, Any]]:
    """Each one's size, trust and effective sample size. The last two are None where the method has none."""
    found: list[dict[str, Any]] = [
        {
            "name": each.name,
            "participants": each.log.n_participants,
            "decisions": int(each.log.is_decision.sum()),
        }
        for each in tables
    ]
    found += [
        {"name": each.name, "participants": None, "decisions": None} for each in study.previous.published
    ]
    for index, described in enumerate(found):
        for key, name in (("trust", "study_trust"), ("effective_sample_size", "effective_sizes")):
            values = parameters.get(name, np.zeros(0))
            described[key] = float(values[index]) if index < len(values) else None
    return found


def wild_outcomes(engine: Engine, rows: np.ndarray) -> np.ndarray:
    """Which of these logged rows have a wild outcome."""
    tails = Tails.of(engine.study, LogAt(engine.log, engine.last_entry))
    # A zero before an episode's outcome is a placeholder.
    return is_wild(tails, rows["sent_outcome"]) & (engine.study.reward.is_immediate | (rows["outcome"] != 0))


def summary_of(engine: Engine, tables: Sequence[FinishedStudy]) -> dict[str, Any]:
    assert engine.in_force is not None
    study, parameters, rows = engine.study, engine.in_force.state.parameters, engine.log.decisions.rows
    visits = np.bincount(rows["state"] - MISSING, minlength=study.n_states + 1)[1:].tolist()
    trust, probabilities = trust_in(study, parameters).tolist(), engine.probabilities_by_state().tolist()
    return {
        "method": study.policy.method,
        "policy": engine.number,
        "wild_outcomes": int(wild_outcomes(engine, rows).sum()),
        "previous_studies": previous_studies(study, tables, parameters),
        "states": [
            {
                "state": state,
                "name": study.state_name(state),
                "decisions": visits[state],
                "trust": trust[state],
                "probabilities": probabilities[state],
            }
            for state in range(study.n_states)
        ],
    }
