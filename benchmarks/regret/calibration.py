"""Are Mixture's weights calibrated on worlds drawn from its own prior? Draws the reliability plot."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import bhtpr
from bhtpr.core.learner import run_episodes
from bhtpr.kernels.online.evidence import MULTIPLES, SPLITS

PLOT = Path(__file__).parents[2] / "docs" / "images" / "reliability.png"
STATES, ACTIONS, SAMPLES = 12, 2, 8
METHOD = bhtpr.Mixture()


def weights_and_truths(n_worlds, seed):
    """(worlds, states) weights after a short run in each world, and whether "same" was true there."""
    weights, truths = [], []
    for rng in np.random.default_rng(seed).spawn(n_worlds):
        counts = rng.multinomial(SAMPLES, rng.dirichlet(np.full(STATES, 0.3), (STATES, ACTIONS)))
        hypotheses = rng.choice(3, STATES, p=(STATES * rng.choice(SPLITS) + 1) / (STATES + 3))
        borrowed = np.array([1.0, min(1.0, METHOD.similar_worth / SAMPLES), 0.0])[hypotheses]
        concentration = METHOD.concentration * rng.choice(MULTIPLES, p=1 / MULTIPLES / (1 / MULTIPLES).sum())
        masses = concentration / STATES + borrowed[:, None, None] * counts
        transitions = np.array([[rng.dirichlet(row) for row in state] for state in masses])
        start = np.full(STATES, 1 / STATES)
        world = bhtpr.MDP(transitions, rng.random((STATES, ACTIONS)), start=start, horizon=4)
        episodes = int(rng.integers(1, 15))
        run = run_episodes(world, METHOD, bhtpr.Prior.from_counts(counts), episodes, *rng.spawn(2))
        weights.append(run.weights[-1])
        truths.append(hypotheses == 0)
    return np.array(weights), np.array(truths)


def reliability(weights, truths, n_bins):
    """Per bin of weight: its mean, how often "same" was true, and the standard error, clustered by world."""
    inside = np.minimum((weights * n_bins).astype(int), n_bins - 1) == np.arange(n_bins)[:, None, None]
    sizes = inside.sum(axis=(1, 2))
    error = np.sqrt((((truths - weights) * inside).sum(axis=2) ** 2).sum(axis=1)) / sizes
    return (weights * inside).sum(axis=(1, 2)) / sizes, (truths * inside).sum(axis=(1, 2)) / sizes, error


def main():
    claimed, observed, error = reliability(*weights_and_truths(10_000, seed=1), n_bins=10)
    figure = Figure(figsize=(4.5, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="0.6", linewidth=1, label="perfect calibration")
    axes.errorbar(claimed, observed, 1.96 * error, fmt="o", color="#0072B2", label="Mixture, 95% interval")
    axes.set(xlabel="Weight given to the previous study", ylabel="Share of states where it really holds")
    axes.legend(frameon=False)
    figure.savefig(PLOT, dpi=130)
    print(f"Largest gap between weight and frequency: {np.abs(claimed - observed).max():.3f}")


if __name__ == "__main__":
    main()
