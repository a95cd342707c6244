"""Save an agent of each method, results and a sweep, as test files for later releases to open.

Run it with the release whose format is to be kept: `python tests/formats/save_format.py format_N.tar.xz`.
"""

import json
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

import bhtpr
from bhtpr import worlds
from bhtpr.core.methods import METHODS


def save_agent(method, known, path):
    """Stop mid-episode, and return what the agent saw and what it would do next."""
    world = worlds.gridworld(3, slip=0.2).replace(known_rewards=known, reward_noise=0.5)
    agent = bhtpr.Agent(world.task, method, worlds.previous_study(world, corrupted=[3, 4]), seed=3)
    env, counts = worlds.TabularEnv(world), np.zeros((9, 4, 9))
    state, _ = env.reset(seed=0)
    for _ in range(61):
        action = agent.decide(state).action
        next_state, reward, ended, _, _ = env.step(action)
        agent.observe(state, action, next_state, reward)
        counts[state, action, next_state] += 1
        state = next_state
        if ended:
            agent.end_episode(None if known else 1.0)
            state, _ = env.reset()
    agent.save(path)
    weights = getattr(agent, "weights", np.zeros(0)).tolist()
    actions = [agent.decide(state).action for state in 3 * list(range(8))]
    return {"counts": counts.tolist(), "weights": weights, "actions": actions}


def main(target):
    methods = {kind: build() for kind, build in METHODS.items()}
    methods["mixture-set"] = bhtpr.Mixture(concentration=0.5, similar_worth=3.0, discount=0.9)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        expected = {
            f"{kind}-{known}.npz": save_agent(method, known, folder / f"{kind}-{known}.npz")
            for kind, method in methods.items()
            for known in (True, False)
        }
        world = worlds.gridworld(3, slip=0.2)
        prior, pair = worlds.previous_study(world), {kind: methods[kind] for kind in ("mixture", "bhtpr")}
        results = bhtpr.simulate(world, pair, prior, episodes=4, runs=3)
        results.save(folder / "results.npz")
        bhtpr.sweep({"grid": world}, pair, {"right": prior}, episodes=4, runs=3, out=folder / "sweep")
        returns = {kind: values.tolist() for kind, values in results.returns.items()}
        (folder / "expected.json").write_text(json.dumps({"agents": expected, "returns": returns}))
        with tarfile.open(target, "w:xz") as archive:
            for path in sorted(folder.iterdir()):
                archive.add(path, path.name)


if __name__ == "__main__":
    main(sys.argv[1])
