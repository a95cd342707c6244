"""Regret on the held-out scenarios, on fresh seeds, as the Markdown tables of docs/benchmark.md."""

import json
from dataclasses import replace

import numpy as np

from benchmarks.regret.scenarios import HELD_OUT, Scenario, elsewhere, sampled
from benchmarks.regret.tune import SETTINGS, regrets, score
from bhtpr import Prior
from bhtpr.experiments.intervals import mean_interval
from bhtpr.worlds import chainworld, gridworld, make, random_mdp, riverswim

SEED, RUNS, RESAMPLES = 2, 64, 2000
MIXTURES = 3  # the first rows, which are not baselines
UNTUNED = {
    "Mixture": {"kind": "mixture"},
    "Mixture, no prior": {"kind": "mixture", "use_prior": False},
    "BHTPR, defaults": {"kind": "bhtpr"},
    "Fixed, uniform": {"kind": "fixed"},
}
_WORLDS = {
    "grid": gridworld,
    "grid, slip 0.2": lambda: gridworld(slip=0.2),
    "chain, move 0.7": lambda: chainworld(move=0.7),
    "RiverSwim": riverswim,
    "random, 25 states": lambda: random_mdp(25, seed=21),
    "FrozenLake": lambda: make("FrozenLake-v1"),
    "CliffWalking": lambda: make("CliffWalking-v1", horizon=100),
}
ALL_WRONG = [
    Scenario(f"{name}; {corruption}", build, sampled(1, corruption=corruption))
    for name, build in _WORLDS.items()
    for corruption in ("uniform", "jump")
] + [
    Scenario("grid; uniform, learned rewards", gridworld, sampled(1), learned=True),
    Scenario(
        "random, 25 states; another world, learned rewards",
        _WORLDS["random, 25 states"],
        elsewhere(lambda: random_mdp(25, seed=22)),
        learned=True,
        noise=0.3,
    ),
]


def shuffled(scenario):
    """The same scenario with its states numbered at random, which leaves Mixture's actions no habits."""
    world = scenario.world
    order = np.random.default_rng(0).permutation(world.n_states)
    rows = (order[:, None] * world.n_actions + np.arange(world.n_actions)).ravel()
    by_state = {
        name: getattr(world, name)[order] for name in ("rewards", "arrival_rewards", "start", "terminal")
    }

    def study(_, rng):
        prior = scenario.prior(rng)
        outcomes = {
            name: getattr(prior, name)[order] for name in ("reward_means", "reward_counts", "reward_squares")
        }
        return Prior.from_counts(prior.counts[rows][:, order], **outcomes)

    return replace(
        scenario,
        build=lambda: world.replace(transitions=world.transitions[rows][:, order], **by_state),
        study=study,
    )


def geometric_means(scenarios, totals):
    """Each method's score, then the same for each resampling of the paired runs: (methods, 1 + RESAMPLES)."""
    rng, logs = np.random.default_rng(0), 0.0
    for scenario, runs in zip(scenarios, totals, strict=True):
        count = runs.shape[1]
        picks = np.vstack([np.arange(count), rng.integers(count, size=(RESAMPLES, count))])
        logs += np.log(score(scenario, runs[:, picks]))
    return np.exp(logs / len(scenarios))


def with_interval(values, digits):
    low, high = np.percentile(values[1:], [2.5, 97.5])
    return f"{values[0]:,.{digits}f} ({low:,.{digits}f} to {high:,.{digits}f})"


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def cell(scenario, totals):
    mean, _, high = mean_interval(totals)
    return f"{score(scenario, totals):,.0f} ± {high - mean:,.0f}"


def held_out():
    tuned = json.loads(SETTINGS.read_text(encoding="utf-8"))
    names, totals = [*UNTUNED, *tuned], []
    names.insert(2, "Mixture, states shuffled")
    for scenario in HELD_OUT:
        wanted = [*UNTUNED.values(), *(choice["overall"] for choice in tuned.values())]
        wanted += [choice["oracle"][scenario.name] for choice in tuned.values()]
        distinct = list({json.dumps(settings): settings for settings in wanted}.values())
        found = regrets(scenario, distinct, RUNS, SEED)[[distinct.index(one) for one in wanted]]
        totals.append(np.insert(found, 2, regrets(shuffled(scenario), wanted[:1], RUNS, SEED), axis=0))
    means = geometric_means(HELD_OUT, totals)
    oracles = dict(zip(tuned, means[len(names) :], strict=True))
    print_table(
        ["method", "score", "Mixture ÷ method", "score of its oracle"],
        [
            [
                name,
                with_interval(means[index], 0),
                with_interval(means[0] / means[index], 2) if index else "",
                with_interval(oracles[name], 0) if name in oracles else "",
            ]
            for index, name in sorted(enumerate(names), key=lambda entry: means[entry[0], 0])
        ],
    )
    rows = []
    for scenario, runs in zip(HELD_OUT, totals, strict=True):
        best = MIXTURES + score(scenario, runs[MIXTURES : len(names)]).argmin()
        shown = [0, 1, names.index("BHTPR"), names.index("Power prior"), best]
        label = scenario.name + (", learned rewards" if scenario.learned else "")
        rows.append([label, f"{scenario.floor:,.1f}", *(cell(scenario, runs[i]) for i in shown), names[best]])
    print_table(["scenario", "floor", *names[:2], "BHTPR", "Power prior", "best baseline", "which"], rows)


def all_wrong():
    pair = [UNTUNED["Mixture"], UNTUNED["Mixture, no prior"]]
    totals = [regrets(scenario, pair, 5 * RUNS, SEED) for scenario in ALL_WRONG]
    groups = [(scenario.name, [scenario], [runs]) for scenario, runs in zip(ALL_WRONG, totals, strict=True)]
    print_table(
        ["entirely wrong previous study", "score ÷ score with no prior"],
        [
            [name, with_interval(np.divide(*geometric_means(scenarios, runs)), 2)]
            for name, scenarios, runs in [*groups, ("geometric mean", ALL_WRONG, totals)]
        ],
    )


if __name__ == "__main__":
    held_out()
    all_wrong()
