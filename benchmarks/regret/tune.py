"""Choose each method's settings from a grid of six on the tuning families, and write settings.json."""

import json
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.regret.families import TUNING
from benchmarks.regret.scenarios import LENGTHS, cases
from bhtpr.core.methods import method_from

SETTINGS = Path(__file__).with_name("settings.json")
SEED, RUNS, LONGEST = 1, 1, 20


def grid(kind, **axes):
    return [{"kind": kind, **dict(zip(axes, values, strict=True))} for values in product(*axes.values())]


UNTRIED = ["stay", "uniform"]
GRIDS = {
    "Mixture": grid("mixture", optimism=[0.1, 0.2], exploration=[2.0, 4.0, 8.0]),
    "BHTPR": grid("bhtpr", untried=UNTRIED, epsilon=[0.02, 0.1, 0.5]),
    "ε-greedy": grid("epsilon-greedy", untried=UNTRIED, epsilon=[0.02, 0.1, 0.5]),
    "Dirichlet prior": grid("dirichlet", magnitude=[0.003, 0.05, 1.0], epsilon=[0.02, 0.2]),
    "Power prior": grid("power-prior", strength=[0.01, 0.05, 0.3], concentration=[0.1, 1.0]),
    "Posterior sampling": grid("posterior-sampling", use_prior=[True, False], concentration=[0.03, 0.3, 1.0]),
    "Policy reuse": grid("policy-reuse", untried=UNTRIED, step_decay=[0.8, 0.95, 1.0], epsilon=[0.1]),
    "R-max": grid("r-max", known_after=[1, 2, 3, 5, 10, 20]),
}


def ignores_the_study(method):
    return method.kind in ("epsilon-greedy", "r-max") or not getattr(method, "use_prior", True)


def regrets(method, chosen, length, runs, seed):
    """(cases, runs, length). A method that ignores the study runs once in each world."""
    found = {}
    keys = [(case.family, case.learned, ignores_the_study(method) or case.study) for case in chosen]
    for key, case in zip(keys, chosen, strict=True):
        if key not in found:
            found[key] = case.regret(method, length, runs, seed)
    return np.array([found[key] for key in keys])


def main():
    tuning, best = [case for case in cases(TUNING) if case.study != "none"], {}
    lengths = [length - 1 for length in LENGTHS if length <= LONGEST]
    for name, candidates in GRIDS.items():
        scores = []
        for settings in candidates:
            found = regrets(method_from(settings), tuning, LONGEST, RUNS, SEED).mean(axis=1)
            logs = [np.log(case.score(row)[lengths]) for case, row in zip(tuning, found, strict=True)]
            scores.append(np.exp(np.mean(logs)))
        best[name] = candidates[np.argmin(scores)]
        print(f"{name}: {np.round(scores)}, so {best[name]}", flush=True)
    SETTINGS.write_text(json.dumps(best, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
