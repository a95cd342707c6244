"""An ordinary micro-randomized trial, which always uses the fallback probabilities."""

import numpy as np

from bhtpr.engine.policy import Policy, State


class FixedProbabilityPolicy(Policy):
    version = 2

    def preferences(
        self, state: State, features: np.ndarray, states: np.ndarray, participants: np.ndarray
    ) -> np.ndarray:
        return np.zeros((len(states), self.study.n_actions))
