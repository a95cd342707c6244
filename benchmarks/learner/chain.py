"""The paper's chainworld, run as a trial: waves of people who each have one episode.

    python -m benchmarks.learner.chain [--runs N]

The reward is either a known table, or the episode's return, which is recorded when it ends.
"""

import argparse
from collections.abc import Iterator
from itertools import product

import numpy as np
import polars as pl

import bhtpr
from bhtpr.worlds.chain import chain_corruption, chainworld

WAVES, PEOPLE, HORIZON, PILOT_PEOPLE = 20, 10, 30, 200
REWARDS, PILOTS, MOVES = ("table", "episode_end"), ("none", "right", "partly wrong"), (1.0, 0.7)


class Chain:
    def __init__(self, move: float, reward: str) -> None:
        self.world, self.reward = chainworld(move=move, horizon=HORIZON), reward
        self.size = self.world.n_states
        self.rows = self.world.transitions.toarray().reshape(self.size, 2, self.size)
        self.pays = np.where(self.world.terminal, 100.0, -1.0)

    def study(self, method: str) -> bhtpr.Study:
        table = f"table = {self.pays.tolist()}"
        return bhtpr.Study.from_text(f"""
            actions = [0, 1]
            horizon = {HORIZON}
            columns = {{participant = "id", time = "t", action = "a", probability = "p"}}
            state = [{{column = "s", levels = {list(range(self.size))}}}]
            reward = {{{table if self.reward == "table" else 'column = "y", at = "episode_end"'}}}
            policy = {{method = "{method}"}}
        """)

    def episodes(self, rows, starts, first, decide, rng) -> Iterator[dict[str, np.ndarray]]:
        """Each decision point's columns. `y` is the return on an episode's last row, and NaN before."""
        ids, states, returns = first + np.arange(len(starts)), starts, np.zeros(len(starts))
        for time, (draws, moves) in enumerate(rng.random((HORIZON, 2, len(starts)))):
            actions, chances = decide(ids, time, states, draws[ids - first])
            returns = returns + self.pays[states]
            last = self.world.terminal[states] | (time == HORIZON - 1)
            logged = {"id": ids, "t": np.full(len(ids), time), "s": states, "a": actions, "p": chances}
            yield logged | {"y": np.where(last, returns, np.nan)}
            states = (moves[ids - first, None] > rows[states, actions].cumsum(axis=1)[:, :-1]).sum(axis=1)
            ids, states, returns = ids[~last], states[~last], returns[~last]
            if not len(ids):
                return

    def pilot(self, kind: str, rng: np.random.Generator) -> pl.DataFrame | None:
        """People who start anywhere and are prompted at random. In a wrong one, late states lead anywhere."""
        if kind == "none":
            return None
        rows = self.rows.copy()
        if kind == "partly wrong":
            rows[chain_corruption(self.world)] = 1 / self.size
        starts = rng.integers(2, self.size - 2, size=PILOT_PEOPLE)
        points = list(self.episodes(rows, starts, 0, _toss, rng))
        columns = {name: np.concatenate([point[name] for point in points]) for name in points[0]}
        return pl.DataFrame(columns, nan_to_null=True)


def _toss(ids, time, states, draws):
    return (draws < 0.5).astype(int), np.full(len(ids), 0.5)


def play(chain: Chain, pilot: str, method: str, seed: int) -> tuple[float, float]:
    """The mean return of an episode, and the share of decisions with a prompt."""
    pilot_rng, rng = np.random.default_rng(seed).spawn(2)
    cohort = bhtpr.Cohort(chain.study(method), chain.pilot(pilot, pilot_rng))
    starts, returns, prompts = np.full(PEOPLE, chain.world.start.argmax()), [], []

    def decide(ids, time, states, draws):
        batch = cohort.decide(ids, time, {"s": states}, draws=draws)
        return batch.actions, batch.probabilities[:, 1]

    for wave in range(WAVES):
        for point in chain.episodes(chain.rows, starts, wave * PEOPLE, decide, rng):
            returns.append(point["y"])
            prompts.append(point["a"])
            if chain.reward != "table" and not np.isnan(point["y"]).all():
                cohort.record_outcomes(point["id"], point["t"], point["y"])
        cohort.update()
    return float(np.nanmean(np.concatenate(returns))), float(np.concatenate(prompts).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--methods", nargs="+", default=["mixture", "bhtpr", "fixed"])
    options = parser.parse_args()
    print("Return of an episode ± standard error (share of decisions with a prompt)")
    print(f"{'':40}" + "".join(f"{method:>22}" for method in options.methods))
    for reward, move, pilot in product(REWARDS, MOVES, PILOTS):
        chain, cells = Chain(move, reward), ""
        for method in options.methods:
            returns, prompts = np.transpose([play(chain, pilot, method, run) for run in range(options.runs)])
            error = returns.std(ddof=1) / options.runs**0.5
            cells += f"{f'{returns.mean():.1f} ± {error:.1f} ({prompts.mean():.2f})':>22}"
        print(f"{f'{reward}, move {move}, pilot {pilot}':40}{cells}", flush=True)


if __name__ == "__main__":
    main()
