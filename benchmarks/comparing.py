"""How often `compare` is right: false alarms on halves of one study, and power on simulated shifts.

    python -m benchmarks.comparing [--repeats N] [--seed N] [--data FOLDER]

FOLDER holds real studies, each a folder with a study.toml and one CSV file.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
from bhtpr.study.observations import Observations

from bhtpr.analysis.verdicts import judge, overall
from bhtpr.study.reading import read_records
from bhtpr.study.spec import Study

CORRELATION, SHIFT = 0.1, 0.3


def plain_study(n_states, **settings):
    columns = {"participant": "id", "time": "time", "action": "action"}
    state = [{"column": "state", "levels": list(range(n_states))}]
    return Study(actions=[0, 1], columns=columns, state=state, reward={"column": "outcome"}, **settings)


def cohort(rng, rows, *, people=30, visits=30, treated=0.5, correlation=CORRELATION, outcome_shift=0.0):
    """People who differ. Each has their own Dirichlet draw of every row, and their own level of outcome."""
    n_states = len(rows)
    own = rng.gamma(rows * (1 / correlation - 1), size=(people, *rows.shape))
    own = np.cumsum(own / own.sum(axis=-1, keepdims=True), axis=-1)
    counts = rng.poisson(visits, (people, n_states)).ravel()
    participant, state = np.divmod(np.repeat(np.arange(people * n_states), counts), n_states)
    action = (rng.random(len(state)) < treated).astype(np.int32)
    next_state = (rng.random(len(state))[:, None] > own[participant, state, action, :-1]).sum(axis=1)
    outcome = rng.normal(0, correlation**0.5, people)[participant]
    outcome += rng.normal(0, (1 - correlation) ** 0.5, len(state)) + outcome_shift * (state == 0) * action
    return Observations(participant, state, action, next_state, outcome)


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


def verdicts(study, previous, new):
    return [overall(findings) for findings in judge(study, previous, new)]


def power(rng, n_states, spread, repeats, **settings):
    """The counts of verdicts on the shifted state and on the others."""
    study, moved, others = plain_study(n_states, **settings), Counter(), Counter()
    for _ in range(repeats):
        rows = random_rows(rng, n_states)
        found = verdicts(study, cohort(rng, rows), cohort(rng, shifted(rng, rows, spread)))
        moved.update(found[:1])
        others.update(found[1:])
    return moved, others


def halves(rng, study, rows, repeats):
    counts, people = Counter(), np.unique(rows.participant)
    for _ in range(repeats):
        first = np.isin(rows.participant, rng.permutation(people)[: len(people) // 2])
        counts.update(verdicts(study, *(Observations(*(c[side] for c in rows)) for side in (first, ~first))))
    return counts


def two_cohorts(rng, repeats, previous, new, states=slice(None)):
    study, counts = plain_study(4), Counter()
    for _ in range(repeats):
        rows = random_rows(rng, 4)
        counts.update(verdicts(study, cohort(rng, rows, **previous), cohort(rng, rows, **new))[states])
    return counts


def shares(counts):
    return "  ".join(
        f"{name} {counts[name] / counts.total():6.1%}" for name in ("differs", "same", "undecided")
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=150)
    parser.add_argument("--seed", type=int, default=2024)
    parser.add_argument("--data", type=Path)
    options = parser.parse_args()
    rng, repeats = np.random.default_rng(options.seed), options.repeats

    print("Random halves of one study (differs: at most 5%)")
    for path in sorted(options.data.glob("*/study.toml")) if options.data else ():
        study = Study.load(path)
        rows = Observations.from_records(study, read_records(study, next(path.parent.glob("*.csv"))))
        print(f"  {study.name:46}{shares(halves(rng, study, rows, repeats))}")
    for correlation in (0.1, 0.4):
        studies = (
            cohort(rng, random_rows(rng, 4), people=60, correlation=correlation) for _ in range(repeats)
        )
        counts = sum((halves(rng, plain_study(4), rows, 1) for rows in studies), Counter())
        print(f"  {f'simulated, intraclass correlation {correlation}':46}{shares(counts)}")
    unequal = two_cohorts(
        rng, repeats, {"people": 12, "visits": 10, "treated": 0.2}, {"people": 60, "visits": 60}
    )
    print(f"  {'12 people briefly, against 60 at length':46}{shares(unequal)}")

    print("A shift of 0.3 in one row (differs: 90% or more; same: 2% or less) | others (same: 80% or more)")
    for n_states, spread in [
        (2, False),
        (4, False),
        (4, True),
        (8, False),
        (8, True),
        (16, False),
        (16, True),
    ]:
        moved, others = power(rng, n_states, spread, repeats)
        label = f"{n_states} states, to {'half of them' if spread else 'one of them'}"
        print(f"  {label:28}{shares(moved)} | {shares(others)}")
    print("A shift in one action's outcome")
    for shift in (0.4, 0.5):
        counts = two_cohorts(rng, repeats, {}, {"outcome_shift": shift}, slice(1))
        print(f"  {f'{shift} standard deviations':28}{shares(counts)}")
    _, others = power(rng, 4, False, repeats, margins={"outcome": 0.3})
    print(f"No shift, with an outcome margin of 0.3: {shares(others)}")


if __name__ == "__main__":
    main()
