"""Quick tests that a caller's policy needs no correction. Each also clears the terminal states' choices."""

import numpy as np

from bhtpr.kernels.jit import kernel


@kernel
def clean_actions(available: np.ndarray, terminal: np.ndarray, actions: np.ndarray) -> bool:
    for state, action in enumerate(actions):
        if not -1 <= action < available.shape[1]:
            return False
        if terminal[state]:
            actions[state] = -1
        elif action < 0 or not available[state, action]:
            return False
    return True


@kernel
def clean_shares(available: np.ndarray, terminal: np.ndarray, shares: np.ndarray) -> bool:
    for state in range(len(shares)):
        total = 0.0
        for action in range(shares.shape[1]):
            share = shares[state, action]
            if not (share == 0 or (share > 0 and (terminal[state] or available[state, action]))):
                return False
            total += share
            if terminal[state]:
                shares[state, action] = 0.0
        if abs(total - 1) > 1e-14:
            return False
    return True
