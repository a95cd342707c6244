"""Small previous studies with known truth, made in plain NumPy."""

import numpy as np
import polars as pl

from bhtpr.study.spec import Study

MEANS = np.array([[0.0, 0.5], [1.0, 1.3], [0.5, 0.2]])
NUMBER = '[[state]]\ncolumn = "x"'
AT_END = 'column = "y"\nat = "episode_end"'


def make_study(n_states=3, n_actions=2, *, policy="", reward='column = "y"', columns="", more=""):
    state = f'[[state]]\ncolumn = "s"\nlevels = {list(range(n_states))}' if n_states else ""
    return Study.from_text(f"""
        actions = {list(range(n_actions))}
        horizon = 20
        [columns]
        participant = "id"
        time = "t"
        action = "a"
        probability = "p"
        available = "available"
        {columns}
        {state}
        {more}
        [reward]
        {reward}
        [policy]
        {policy}
    """)


def make_pilot(means=MEANS, *, people=40, points=60, seed=0, person_sd=0.5, available=0.8):
    """Actions are uniform and move the state `s`. Outcomes have unit noise, and `x` is just above 100 s."""
    rng, means = np.random.default_rng(seed), np.asarray(means, float)
    n_states, n_actions = means.shape
    cumulative = np.random.default_rng(0).dirichlet(np.full(n_states, 3.0), means.shape).cumsum(axis=2)
    state, level, rounds = rng.integers(n_states, size=people), rng.normal(0, person_sd, people), []
    for time in range(points):
        can = rng.random(people) < np.broadcast_to(available, n_states)[state]
        action = rng.integers(n_actions, size=people) * can
        columns = {
            "id": [f"person-{number}" for number in range(people)],
            "t": time,
            "s": state,
            "x": 100 * state + rng.random(people),
            "available": can,
            "p": can * (1 - 1 / n_actions),
            "a": action,
            "y": means[state, action] + level + rng.normal(size=people),
        }
        rounds.append(pl.DataFrame(columns))
        state = (rng.random((people, 1)) > cumulative[state, action]).sum(axis=1)
    return pl.concat(rounds).sort("id", maintain_order=True)


def with_final_outcomes(table, lengths):
    """Episodes `e` of these lengths in turn, each with an outcome on its last row only."""
    ends = np.cumsum(np.resize(lengths, table["t"].max() + 1))
    episode = np.searchsorted(ends, table["t"], side="right")
    return table.with_columns(e=episode, y=pl.when(pl.col("t").is_in((ends - 1).tolist())).then("y"))
