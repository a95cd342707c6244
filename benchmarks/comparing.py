"""How often `inspect` and `compare` are right, on simulated studies and on halves of real ones.

    python -m benchmarks.comparing [--repeats N] [--seed N] [--data FOLDER] [--only-tails]

FOLDER holds real studies, each a folder with a study.toml and one CSV file.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
from scipy.signal import lfilter

from bhtpr import Study, compare, inspect

CORRELATION, SHIFT = 0.1, 0.3
# Arguments of `simulated`.
PEOPLE = {
    "people alike": {},
    "people who differ in level and in response": {"level": 1.0, "response": 0.2},
    "the same, with serially correlated noise": {"level": 1.0, "response": 0.2, "serial": 0.7},
    "people with a low level treated more often": {"level": 1.0, "confounded": True},
    "8 people": {"level": 1.0, "response": 0.2, "people": 8},
    "300 people with 5 decisions each": {"level": 1.0, "people": 300, "decisions": 5},
    "an outcome that is 0 four times in five": {"level": 0.5, "nonzero": 0.2},
}


def plain_study(n_states=2, n_actions=2, probability="p", **settings):
    columns = {"participant": "id", "time": "t", "action": "a", "probability": probability}
    state = [{"column": "s", "levels": list(range(n_states))}]
    plain = {"actions": list(range(n_actions)), "columns": columns, "state": state, "reward": {"column": "y"}}
    return Study(**plain | settings)


def table_of(**columns):
    """From arrays that are (people, decisions)."""
    who, time = np.indices(columns["a"].shape)
    columns = {"id": who, "t": time, **columns}
    return pl.DataFrame({name: np.broadcast_to(each, who.shape).ravel() for name, each in columns.items()})


def simulated(
    rng,
    effects,
    *,
    people=40,
    decisions=84,
    level=0.0,
    response=0.0,
    serial=0.0,
    confounded=False,
    nonzero=1.0,
):
    """A trial with unit noise and this effect in each state. `level` and `response` are people's spreads."""
    shape, effects = (people, decisions), np.asarray(effects, float)
    levels, responses = rng.normal(0, [level, response], (people, 1, 2)).T.swapaxes(1, 2)
    chance = np.where(levels < 0, 0.8, 0.2) if confounded else 0.5
    state, action = rng.integers(len(effects), size=shape), (rng.random(shape) < chance) * 1
    noise = lfilter([(1 - serial**2) ** 0.5], [1, -serial], rng.normal(size=shape))
    outcome = levels + noise + action * (effects[state] + responses) / nonzero
    if nonzero < 1:
        outcome = (outcome + 3) * (rng.random(shape) < nonzero)
    return table_of(s=state, a=action, p=chance, y=outcome)


def moving(rng, rows, *, people=30, visits=30, treated=0.5, correlation=CORRELATION):
    """People who each move by their own Dirichlet draw of `rows`, which is (states, actions, states)."""
    own = rng.gamma(rows * (1 / correlation - 1), size=(people, *rows.shape))
    own = np.cumsum(own / own.sum(axis=-1, keepdims=True), axis=-1)
    action = (rng.random((people, visits * len(rows))) < treated) * 1
    state, draws = rng.integers(len(rows), size=action.shape), rng.random((*action.shape, 1))
    for time in range(action.shape[1] - 1):
        row = own[np.arange(people), state[:, time], action[:, time], :-1]
        state[:, time + 1] = (draws[:, time] > row).sum(axis=1)
    return table_of(s=state, a=action, p=treated)


def random_rows(rng, n_states):
    return rng.dirichlet(np.full(n_states, 4.0), (n_states, 2))


def shifted(rng, rows, spread):
    """Move 0.3 of state 0's treated row to one next state or, the hardest case, thinly over half of them."""
    rows = rows.copy()
    row = rows[0, 1]
    order = rng.permutation(len(row))
    gains = np.isin(np.arange(len(row)), order[: len(row) // 2 if spread else 1])
    if row[~gains].sum() < SHIFT + 0.02:
        gains = ~gains
    row += SHIFT * row * np.where(gains, 1 / row[gains].sum(), -1 / row[~gains].sum())
    return rows


def coverage(rng, repeats, probability="p", **people):
    """The shares of 95% intervals that hold the true effect: on average, and in a state."""
    effects, held = [0.0, 0.1, 0.1, 0.2], []
    for _ in range(repeats):
        found = inspect(plain_study(4, probability=probability), simulated(rng, effects, **people))
        intervals = zip(map(found.effect, (None, *range(4))), (0.1, *effects), strict=True)
        held.append([each.low < truth < each.high for each, truth in intervals])
    return np.mean(held, axis=0)[0], np.mean(held, axis=0)[1:].mean()


def calibration(rng, repeats, **people):
    """(states, 2): each certainty, and whether the best action was, for effects of a plausible size."""
    found = []
    for _ in range(repeats):
        effects = rng.normal(0, 0.1) + rng.normal(0, 0.07, 4)
        seen = inspect(plain_study(4), simulated(rng, effects, **people))
        found += [
            (seen.certainty(state), seen.best_action(state) == (effects[state] > 0)) for state in range(4)
        ]
    return np.array(found)


def rare(rng, action, share=0.01, effect=1.0):
    """A dose now and then adds `effect` / `share`."""
    return rng.normal(size=action.shape) + action * (rng.random(action.shape) < share) * effect / share


def faulty(rng, action, count):
    outcome = rng.normal(size=action.shape) + 0.2 * action
    outcome.flat[rng.choice(outcome.size, count, replace=False)] = 65535
    return outcome


def wrong_unit(rng, action):
    """The first person's outcomes are in seconds, and everyone else's in minutes."""
    outcome = rng.normal(3, 1, action.shape) + 0.2 * action
    outcome[0] *= 60
    return outcome


# Each has the true effect, and the outcomes for (people, decisions) actions.
TAILS = {
    "1 dose in 100 adds 100": (1.0, rare),
    "1 dose in 250 adds 250": (1.0, lambda rng, action: rare(rng, action, 0.004)),
    "log-normal": (np.exp(1.125) * np.expm1(0.5), lambda rng, action: rng.lognormal(0.5 * action, 1.5)),
    "mostly 0, and otherwise log-normal": (
        0.1 * np.exp(0.5),
        lambda rng, action: (rng.random(action.shape) < 0.1 + 0.1 * action) * rng.lognormal(0 * action),
    ),
    "t with 2 degrees of freedom": (0.2, lambda rng, action: rng.standard_t(2, action.shape) + 0.2 * action),
    "one faulty reading": (0.2, lambda rng, action: faulty(rng, action, 1)),
    "three faulty readings": (0.2, lambda rng, action: faulty(rng, action, 3)),
    "one person in a wrong unit": (0.2, wrong_unit),
    "1 dose in 500 adds 250": (0.5, lambda rng, action: rare(rng, action, 0.002, 0.5)),
}


def tail_results(rng, repeats, truth, outcomes):
    """The mean estimate over the true effect, its standard error, and the share of intervals that hold."""
    study, found = plain_study(1), []
    for _ in range(repeats):
        action = rng.integers(2, size=(40, 84))
        effect = inspect(study, table_of(s=0, a=action, p=0.5, y=outcomes(rng, action))).effect()
        found.append([effect.estimate / truth, effect.low < truth < effect.high])
    ratios, held = np.transpose(found)
    return ratios.mean(), ratios.std() / repeats**0.5, held.mean()


def any_differs(comparisons):
    """The share of comparisons in which the average effect or any state `differs`."""
    return np.mean(
        ["differs" in (*each.verdicts, *(e.verdict for e in each.effects)) for each in comparisons]
    )


def alike(rng, repeats, n_states, previous, new):
    study, effects = plain_study(n_states), [0.1] * n_states
    for _ in range(repeats):
        yield compare(study, simulated(rng, effects, **previous), simulated(rng, effects, **new))


def halves(rng, study, table, repeats):
    who = table[study.columns.participant]
    for _ in range(repeats):
        first = who.is_in(rng.permutation(who.unique().sort())[: who.n_unique() // 2])
        yield compare(study, table.filter(first), table.filter(~first))


def effect_power(rng, repeats, previous, new, **people):
    """The counts of verdicts on the average effect, and on that in each of two states."""
    average, states = Counter(), Counter()
    for _ in range(repeats):
        found = compare(plain_study(), *(simulated(rng, [each] * 2, **people) for each in (previous, new)))
        average.update([found.effects[0].verdict])
        states.update(found.verdicts)
    return average, states


def transition_power(rng, repeats, n_states, spread):
    """The counts of verdicts on the shifted state and on the others."""
    study, moved, others = plain_study(n_states, reward={}), Counter(), Counter()
    for _ in range(repeats):
        rows = random_rows(rng, n_states)
        found = compare(study, moving(rng, rows), moving(rng, shifted(rng, rows, spread))).verdicts
        moved.update(found[:1])
        others.update(found[1:])
    return moved, others


def shares(counts):
    return "  ".join(
        f"{name} {counts[name] / counts.total():6.1%}" for name in ("differs", "same", "undecided")
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=300)
    parser.add_argument("--seed", type=int, default=2024)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--only-tails", action="store_true", help="only the outcomes with long tails")
    options = parser.parse_args()
    rng, repeats = np.random.default_rng(options.seed), options.repeats

    print("Long tails and faults: the mean estimate over the true effect | 95% intervals that hold the truth")
    for index, (name, case) in enumerate(TAILS.items()):
        ratio, error, held = tail_results(np.random.default_rng([options.seed, index]), repeats, *case)
        print(f"  {name:46}{ratio:5.2f} ± {error:.2f} | {held:6.1%}", flush=True)
    if options.only_tails:
        return

    print("95% intervals that hold the truth: on average, in a state | said 80% to 97.5% sure, was right")
    for name, people in PEOPLE.items():
        average, state = coverage(rng, repeats, **people)
        found = calibration(rng, repeats, **people)
        said, right = found[(found[:, 0] > 0.8) & (found[:, 0] < 0.975)].mean(axis=0)
        print(f"  {name:46}{average:6.1%} {state:6.1%} | {said:6.1%} {right:6.1%}", flush=True)
    average, state = coverage(rng, repeats, None, level=1.0, confounded=True)
    print(f"  {'treated unequally, with no probability column':46}{average:6.1%} {state:6.1%}")

    print("No true difference: comparisons with any `differs` (at most 5%)")
    for path in sorted(options.data.glob("*/study.toml")) if options.data else ():
        study, table = Study.load(path), pl.read_csv(next(path.parent.glob("*.csv")), infer_schema=False)
        print(f"  {f'halves of {study.name}':46}{any_differs(halves(rng, study, table, repeats)):6.1%}")
    varied = PEOPLE["the same, with serially correlated noise"]
    for name, *arguments in [
        ("2 states", 2, varied, varied),
        ("40 states", 40, varied, varied),
        (
            "12 people briefly, against 60 at length",
            4,
            {"people": 12, "decisions": 40},
            varied | {"people": 60},
        ),
    ]:
        print(f"  {name:46}{any_differs(alike(rng, repeats, *arguments)):6.1%}", flush=True)

    print("Effects, in units of the noise: the average | each of two states")
    for people, previous, new in [
        (40, 0.1, -0.1),
        (100, 0.1, 0),
        (400, 0.1, 0),
        (100, 0.1, 0.1),
        (400, 0.1, 0.1),
    ]:
        average, states = effect_power(rng, repeats, previous, new, people=people, level=0.5, response=0.1)
        print(
            f"  {f'{people} people, {previous} then {new}':28}{shares(average)} | {shares(states)}",
            flush=True,
        )

    print("A shift of 0.3 in one row of transitions: that state | the others")
    for n_states, spread in [(2, False), (8, False), (8, True), (16, False), (16, True)]:
        moved, others = transition_power(rng, repeats, n_states, spread)
        label = f"{n_states} states, to {'half of them' if spread else 'one of them'}"
        print(f"  {label:28}{shares(moved)} | {shares(others)}", flush=True)


if __name__ == "__main__":
    main()
