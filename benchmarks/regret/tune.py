"""Choose each baseline's settings from a grid of twelve, and write them to settings.json.

`overall` is the setting with the best score on the tuning half. `oracle` is the best setting for each
held-out scenario on its own, which no real study could know. Neither sees the seeds that are reported.
"""

import json
from itertools import product
from pathlib import Path

import numpy as np

import bhtpr
from benchmarks.regret.scenarios import HELD_OUT, TUNING
from bhtpr.core.methods import method_from

SETTINGS = Path(__file__).with_name("settings.json")
TUNING_SEED, TUNING_RUNS = 1, 8


def grid(kind, **axes):
    return [{"kind": kind, **dict(zip(axes, values, strict=True))} for values in product(*axes.values())]


UNTRIED = ["stay", "uniform"]
SAMPLING = {"concentration": [0.03, 0.3], "resample_every": [None, 20, 5], "discount": [0.95, 0.99]}
GRIDS = {
    "BHTPR": grid("bhtpr", untried=UNTRIED, epsilon=[0.0, 0.1, 0.5], initial_weight=[0.5, 0.9]),
    "ε-greedy": grid("epsilon-greedy", untried=UNTRIED, epsilon=[0.02, 0.1, 0.5], decay=[0.9, 0.98]),
    "Dirichlet prior": grid("dirichlet", untried=UNTRIED, epsilon=[0.05, 0.5], magnitude=[0.001, 0.03, 1.0]),
    "Power prior": grid("power-prior", strength=[0.003, 0.02, 0.1, 1.0], concentration=[0.03, 0.2, 1.0]),
    "Posterior sampling": grid("posterior-sampling", **SAMPLING),
    "Posterior sampling, no prior": grid("posterior-sampling", use_prior=[False], **SAMPLING),
    "Policy reuse": grid("policy-reuse", untried=UNTRIED, epsilon=[0.05, 0.5], step_decay=[0.8, 0.95, 1.0]),
    "R-max": grid("r-max", known_after=[1, 2, 3, 5, 10, 20], discount=[0.95, 0.99]),
}


def regrets(scenario, settings, runs, seed):
    """Each method's total regret in each run, (methods, runs). Large worlds get an eighth of the runs."""
    methods = {str(number): method_from(given) for number, given in enumerate(settings)}
    runs = max(1, runs // 8) if scenario.world.n_states >= 500 else runs
    results = bhtpr.simulate(scenario.world, methods, scenario.prior, scenario.episodes, runs, seed)
    return np.array([results.regret[name].sum(axis=1) for name in methods])


def score(scenario, totals):
    return np.maximum(totals.mean(axis=-1), 0.0) + scenario.floor


def main():
    chosen = {}
    for name, settings in GRIDS.items():
        tuning, held_out = (
            np.array([score(case, regrets(case, settings, TUNING_RUNS, TUNING_SEED)) for case in half])
            for half in (TUNING, HELD_OUT)
        )
        overall = np.exp(np.log(tuning).mean(axis=0))
        print(f"{name}: {overall.min():.0f} with {settings[overall.argmin()]}", flush=True)
        oracle = {
            case.name: settings[best] for case, best in zip(HELD_OUT, held_out.argmin(axis=1), strict=True)
        }
        chosen[name] = {"overall": settings[overall.argmin()], "oracle": oracle}
    SETTINGS.write_text(json.dumps(chosen, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
