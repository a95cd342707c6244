"""Small studies with known truth, made in plain NumPy."""

import numpy as np
import polars as pl
from bhtpr.study.observations import Observations

from bhtpr.study.spec import Study


def make_study(n_states=2, n_actions=2, policy="", reward='column = "y"', horizon=20):
    return Study.from_text(f"""
        actions = {list(range(n_actions))}
        horizon = {horizon}
        [columns]
        participant = "id"
        time = "t"
        action = "a"
        available = "available"
        [[state]]
        column = "s"
        levels = {list(range(n_states))}
        [reward]
        {reward}
        [policy]
        {policy}
    """)


def collect(means, transitions=None, *, people=30, points=60, seed=0, person_sd=0.0, available=1.0):
    """A study that chose its actions uniformly, with unit noise on each outcome."""
    rng, means = np.random.default_rng(seed), np.asarray(means, float)
    n_states, n_actions = means.shape
    if transitions is None:
        transitions = np.full((n_states, n_actions, n_states), 1 / n_states)
    cumulative = np.cumsum(transitions, axis=2)
    state = np.empty((people, points + 1), int)
    state[:, 0] = rng.integers(n_states, size=people)
    action = np.empty((people, points), int)
    for t in range(points):
        can = rng.random(people) < np.broadcast_to(available, n_states)[state[:, t]]
        action[:, t] = np.where(can, rng.integers(n_actions, size=people), -1)
        rows = cumulative[state[:, t], np.maximum(action[:, t], 0)]
        state[:, t + 1] = (rng.random((people, 1)) > rows).sum(axis=1)
    outcome = means[state[:, :-1], np.maximum(action, 0)] + rng.normal(size=(people, points))
    outcome += rng.normal(0, person_sd, (people, 1))
    state[:, -1] = -1
    columns = (np.arange(people).repeat(points), state[:, :-1], action, state[:, 1:], outcome)
    return Observations(*(column.flatten() for column in columns))


def as_table(rows):
    return pl.DataFrame(
        {
            "id": [f"person-{number}" for number in rows.participant],
            "t": np.arange(len(rows.state)),
            "s": rows.state,
            "a": np.maximum(rows.action, 0),
            "available": rows.action >= 0,
            "y": rows.outcome,
        }
    )


def subset(rows, chosen):
    return Observations(*(column[chosen] for column in rows))


def with_final_outcomes(rows, n_states):
    """Each participant's one episode ends with the outcome of their last row."""
    return rows._replace(next_state=np.where(rows.next_state < 0, n_states, rows.next_state))
