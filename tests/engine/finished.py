"""Small finished studies with known truth, made in plain NumPy, and what a policy learns from them."""

import numpy as np
import polars as pl

from bhtpr.engine.engine import limits_of
from bhtpr.engine.policy import policy_class
from bhtpr.engine.tables import read_previous
from bhtpr.kernels.cohort import deciding, effects
from bhtpr.study.spec import Study

NEWCOMER = 10**6


def make_study(n_states=2, n_actions=2, *, numbers=(), policy="", reward='column = "y"', horizon=20, more=""):
    variables = [f'{{column = "s", levels = {list(range(n_states))}}}'] * (n_states > 1)
    variables += [f'{{column = "{name}"}}' for name in numbers]
    return Study.from_text(f"""
        actions = {list(range(n_actions))}
        horizon = {horizon}
        columns = {{participant = "id", time = "t", action = "a", probability = "p", available = "available"}}
        state = [{", ".join(variables)}]
        [reward]
        {reward}
        [policy]
        {policy}
        {more}
    """)


def collect(
    means, transitions=None, *, people=30, points=60, seed=0, level_sd=0.0, response_sd=0.0, available=1.0
):
    """Actions are equally likely, and outcomes have (states, actions) `means` and unit noise."""
    rng, means = np.random.default_rng(seed), np.asarray(means, float)
    n_states, n_actions = means.shape
    if transitions is None:
        transitions = np.full((n_states, n_actions, n_states), 1 / n_states)
    cumulative, shape = np.cumsum(transitions, axis=2)[..., :-1], (people, points)
    state, action, can = np.empty((people, points + 1), int), np.empty(shape, int), np.empty(shape, bool)
    state[:, 0] = rng.integers(n_states, size=people)
    for t in range(points):
        can[:, t] = rng.random(people) < np.broadcast_to(available, n_states)[state[:, t]]
        action[:, t] = can[:, t] * rng.integers(n_actions, size=people)
        state[:, t + 1] = (rng.random((people, 1)) > cumulative[state[:, t], action[:, t]]).sum(axis=1)
    level, response = rng.normal(size=(2, people, 1)) * [[[level_sd]], [[response_sd]]]
    columns = {
        "id": np.arange(people).repeat(points),
        "t": np.tile(np.arange(points), people),
        "s": state[:, :-1],
        "x": rng.normal(size=shape),
        "w": rng.normal(size=shape),
        "available": can,
        "a": action,
        "p": can * (1 - 1 / n_actions),
        "response": response.repeat(points),
        "y": means[state[:, :-1], action] + level + response * (action > 0) + rng.normal(size=shape),
    }
    return pl.DataFrame({name: column.ravel() for name, column in columns.items()})


def lingering(decay):
    return pl.col("a").shift(fill_value=0).ewm_mean(alpha=1 - decay, adjust=False).over("id")


def path(states, actions=0, person=0):
    """One participant's decisions, with outcomes that say nothing."""
    columns = {"id": person, "t": range(len(states)), "s": states, "a": actions, "p": 0.5}
    return pl.DataFrame(columns).with_columns(available=True, y=0.0)


def log_of(study, table):
    return read_previous(study, table)[0].log


class Learned:
    """The study's policy after the rows of `new`, or after none."""

    def __init__(self, study, previous, new, method=None):
        self.study, logs = study, [each.log for each in read_previous(study, previous)]
        self.policy = policy_class(method or study.policy.method)(study, logs)
        self.log = log_of(study, collect([[0, 0]], people=2, points=2) if new is None else new)
        self.state = self.policy.update(self.policy.start(), self.log[: 0 if new is None else None])
        self.parameters = self.state.parameters
        self.trust = self.parameters["trust"]

    def _situations(self, features, person):
        if features is None:
            features = self.study.features_in(np.arange(self.study.n_states))
        features = np.array(features, float)
        people = np.broadcast_to(person, len(features)).astype(np.int32)
        return features, self.study.states_of(np.nan_to_num(features)), people

    def probabilities(self, features=None, person=NEWCOMER):
        preferences = self.policy.preferences(self.state, *self._situations(features, person))
        return deciding.bounded(preferences, limits_of(self.study))

    def treating(self, features=None, person=NEWCOMER):
        return self.probabilities(features, person)[:, 1]

    def advantage(self, features=None, person=NEWCOMER):
        """The first dose's posterior mean and standard deviation, in the outcome's unit."""
        features, states, people = self._situations(features, person)
        memory, unit = self.state.memory, self.parameters["scale"][2] or self.parameters["unit"]
        terms = memory.sums.design.basis.terms(features)
        means, covariances = effects.advantages(terms, people, *memory.posterior)
        later, doubt = (self.parameters[name][states] for name in ("state_means", "state_variances"))
        mean = means[:, 1] + later[:, 1] - later[:, 0]
        return unit * mean, unit * np.sqrt(covariances[:, 1, 1] + doubt[:, :2].sum(axis=1))
