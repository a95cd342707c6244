"""The trial learner, through `Cohort` with default settings, beside three deployed recipes.

    python -m benchmarks.learner [--half held-out|tuning] [--runs N] [--seed N] [--data FOLDER]

FOLDER holds `oralytics_test_bed`, whose scenarios are left out without it. Regret is given as a share of a
fixed probability's, with standard errors from a bootstrap over runs.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.learner.beds import CHANGES
from benchmarks.learner.recipes import RECIPES
from benchmarks.learner.scenarios import play, worlds

METHODS = ("mixture", "no-transfer", *(f"recipe: {name}" for name in RECIPES), "fixed")
MIXTURE, NO_TRANSFER, BASELINES, FIXED = 0, slice(1, 2), slice(2, -1), -1
REGRET, DOSES, OUTCOME = range(3)
WRONG = ("partly wrong", "effect gone", "reversed")


def shares(regrets: np.ndarray) -> np.ndarray:
    """(runs, scenarios, methods) to (scenarios, methods)."""
    means = regrets.mean(axis=0)
    return means / means[:, FIXED, None]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--half", choices=["held-out", "tuning"], default="held-out")
    parser.add_argument("--runs", type=int, default=40)
    parser.add_argument("--seed", type=int, default=3)
    parser.add_argument("--data", type=Path)
    options = parser.parse_args()
    found = worlds(options.half, options.data)
    scenarios = list(product(found, CHANGES))
    results = np.empty((options.runs, len(scenarios), len(METHODS), 3))
    for run, at, method in np.ndindex(results.shape[:3]):
        name, change = scenarios[at]
        key = f"{options.half} {name} {change} {run} {options.seed}"
        results[run, at, method] = play(found[name], change, METHODS[method], key)
    report(scenarios, results)


def report(scenarios: list[tuple[str, str]], results: np.ndarray) -> None:
    regrets, rng = results[..., REGRET], np.random.default_rng(0)
    found, means = shares(regrets), results.mean(axis=0)
    again = np.array([shares(rng.choice(regrets, len(regrets))) for _ in range(1000)])
    names, errors = [", ".join(scenario) for scenario in scenarios], again.std(axis=0)

    def line(title: str, cells: list[str]) -> None:
        print(f"{title:26}" + "".join(f"{cell:>23}" for cell in cells))

    line("Regret", list(METHODS[:FIXED]))
    rows = [
        *zip(names, found, errors, strict=True),
        ("mean", found.mean(axis=0), again.mean(axis=1).std(axis=0)),
    ]
    for name, values, error in rows:
        line(name, [f"{values[at]:.2f} ± {error[at]:.2f}" for at in range(len(METHODS) - 1)])
    line("\nOutcome (share with a dose)", list(METHODS))
    for name, row in zip(names, means, strict=True):
        line(name, [f"{each[OUTCOME]:.3f} ({each[DOSES]:.2f})" for each in row])

    def ratio(table: np.ndarray) -> float:
        return table[:, MIXTURE].mean() / table[:, BASELINES].mean(axis=0).min()

    error = np.std(list(map(ratio, again)))
    print(f"\nMean over the best recipe's (0.75 or less): {ratio(found):.2f} ± {error:.2f}")

    def worst(title: str, others: slice, among: list[int]) -> None:
        gap, gaps = (each[..., MIXTURE] - each[..., others].min(axis=-1) for each in (found, again))
        at = max(among, key=gap.__getitem__)
        print(f"{title}: {gap[at]:.2f} ± {gaps[:, at].std():.2f} in {names[at]}")

    wrong = [at for at, (_, change) in enumerate(scenarios) if change in WRONG]
    worst("Furthest behind its own best recipe (0.15 or less)", BASELINES, list(range(len(names))))
    worst("Highest cost of a wrong study against no-transfer (0.1 or less)", NO_TRANSFER, wrong)


if __name__ == "__main__":
    main()
