"""Families of worlds. Each function gives the true world, or with `old=True` the one before a change."""

import numpy as np
from scipy.stats import binom, nbinom

import bhtpr
from bhtpr import worlds


def _dense(n_states, n_actions, outcomes):
    """(S, A, S) transitions from a function that lists a pair's (next state, probability)."""
    transitions = np.zeros((n_states, n_actions, n_states))
    for state, action in np.ndindex(n_states, n_actions):
        for next_state, chance in outcomes(state, action):
            transitions[state, action, next_state] += chance
    return transitions


def grid(old=False):
    return worlds.gridworld(slip=0.1, pits=[(2, 4), (4, 2), (5, 5), (3, 6)] if old else None)


def chain(old=False):
    return worlds.chainworld(move=0.5 if old else 0.8)


def river(old=False):
    """The old river could not be swum past its middle."""
    world = worlds.riverswim(8)
    rows = np.arange(16)
    rows[9] = 8 if old else 9
    return world.replace(transitions=world.transitions[rows])


def garnet(old=False):
    """A random MDP, in which half of the states used to behave otherwise."""
    world, other = worlds.random_mdp(30, seed=1), worlds.random_mdp(30, seed=2)
    transitions = world.transitions.toarray()
    transitions[: 60 * old] = other.transitions.toarray()[: 60 * old]
    return world.replace(transitions=transitions.reshape(30, 4, 30))


def queue(old=False):
    """Choose a server's speed, and pay for it and for each waiting job. Fewer jobs used to come."""
    arrival, service, room = 0.2 if old else 0.45, (0.25, 0.5, 0.75), 15

    def outcomes(jobs, speed):
        for came, left in np.ndindex(2, 2):
            chance = binom.pmf(came, 1, arrival) * binom.pmf(left, 1, service[speed])
            yield np.clip(jobs + came - left, 0, room), chance

    costs = np.add.outer(0.25 * np.arange(room + 1), [0.0, 0.8, 2.5])
    return bhtpr.MDP(_dense(room + 1, 3, outcomes), -costs, horizon=60)


def inventory(old=False):
    """Order up to seven units against negative binomial demand, which used to be far lower."""
    room, orders, demands = 14, 8, np.arange(40)
    chances = nbinom.pmf(demands, 6, 0.85 if old else 0.6)
    chances /= chances.sum()
    stock = np.minimum(np.add.outer(np.arange(room + 1), np.arange(orders)), room)
    sold = np.minimum(stock[..., None], demands)
    profit = 5 * sold @ chances - 2.5 * np.arange(orders) - 2 * (np.arange(orders) > 0) - 0.25 * stock
    transitions = _dense(room + 1, orders, lambda *pair: zip(stock[pair] - sold[pair], chances, strict=True))
    return bhtpr.MDP(transitions, profit, horizon=30)


def maze(old=False):
    """An 8x8 grid with a long way round its walls, and a short way that used to be closed."""
    walls = [(2, y) for y in range(7) if old or y != 1] + [(5, y) for y in range(1, 8) if old or y != 5]
    return worlds.gridworld(8, 0.15, walls)


def traps(old=False):
    """A 5x5 grid in which only the goal pays, and a trap ends the episode. Moves used to slip far less."""
    world, goal = worlds.gridworld(5, 0.05 if old else 0.4), np.arange(25) == 24
    return world.replace(
        rewards=np.zeros((25, 4)), arrival_rewards=1.0 * goal, terminal=[7, 11, 14, 21, 24], horizon=60
    )


def pits(old=False):
    """A 6x6 grid whose pits cost fifty steps and lead back to the start. They used to lie elsewhere."""
    cells = [3, 8, 19, 27] if old else [2, 9, 13, 22, 26]
    falls = worlds.gridworld(6, 0.02).transitions[:, cells].sum(axis=1).reshape(36, 4)
    return worlds.gridworld(6, 0.02, pits=cells).replace(rewards=-1 - 50 * falls)


def lock(old=False):
    """A combination lock: each right digit costs a little, and a wrong one starts again. One has changed."""
    length = 10
    code = np.random.default_rng(0).integers(3, size=length + 1)
    code[length // 2] = (code[length // 2] + old) % 3
    transitions = _dense(length + 1, 3, lambda at, digit: [(min(at + 1, length) * (digit == code[at]), 1.0)])
    rewards = -0.002 * np.eye(3)[code]
    rewards[length - 1, code[length - 1]] = 1.0
    return bhtpr.MDP(transitions, rewards, terminal=[length], horizon=2 * length)


def rooms(old=False):
    """Two walls across a 9x9 grid. Their doors have moved, and the route is now half as long."""
    doors = [(8, 2), (0, 6)] if old else [(3, 2), (5, 6)]
    return worlds.gridworld(9, 0.1, [(x, y) for y in (2, 6) for x in range(9) if (x, y) not in doors])


def machine(old=False):
    """Run, repair or replace a machine that wears and may break. It used to wear far more slowly."""
    wear, broken = 0.1 if old else 0.35, 9

    def outcomes(condition, action):
        if action == 2:
            return [(0, 1.0)]
        if action == 1 and condition < broken:
            return [(max(condition - 2, 0), 0.7), (condition, 0.3)]
        breaks = wear * condition / 20
        return [(broken, breaks), (min(condition + 1, broken), wear), (condition, 1 - wear - breaks)]

    costs = np.add.outer(0.4 * np.arange(broken + 1), [0.0, 2.0, 7.0])
    costs[broken] += 10
    return bhtpr.MDP(_dense(broken + 1, 3, outcomes), -costs, horizon=40)


def fishery(old=False):
    """Catch up to three units of a stock that regrows logistically. It used to regrow twice as fast."""
    growth, capacity = 0.8 if old else 0.4, 16
    catch = np.minimum.outer(np.arange(capacity + 1), np.arange(4))

    def outcomes(stock, quota):
        left = stock - catch[stock, quota]
        recruits = np.arange(capacity - left + 1)
        return zip(
            left + recruits,
            binom.pmf(recruits, capacity - left, 0.005 + growth * left / capacity),
            strict=True,
        )

    return bhtpr.MDP(
        _dense(capacity + 1, 4, outcomes), catch - 0.2 * np.arange(4), start=capacity // 2, horizon=40
    )


def deep_sea(old=False):
    """DeepSea (Osband et al. 2019): only eight costly steps right reach the prize. One used to fail."""
    depth = 8
    cells = [(row, column) for row in range(depth) for column in range(row + 1)]
    right = np.random.default_rng(0).integers(2, size=len(cells))

    def outcomes(state, action):
        if state == len(cells) or cells[state][0] == depth - 1:
            return [(len(cells), 1.0)]
        row, column = cells[state]
        goes_right = action == right[state] and not (old and row == depth // 2)
        return [(cells.index((row + 1, column + 1 if goes_right else max(column - 1, 0))), 1.0)]

    rewards = np.zeros((len(cells) + 1, 2))
    rewards[np.arange(len(cells)), right] = -0.01 / depth
    rewards[len(cells) - 1, right[-1]] += 1
    return bhtpr.MDP(_dense(len(cells) + 1, 2, outcomes), rewards, terminal=[len(cells)], horizon=depth)


def lake(old=False):
    """FrozenLake, whose ice used not to be slippery."""
    return worlds.make("FrozenLake-v1", is_slippery=not old)


def cliff(old=False):
    """CliffWalking, whose edge used to be slippery."""
    return worlds.make("CliffWalkingSlippery-v1" if old else "CliffWalking-v1", horizon=100)


def windy(old=False):
    """The windy gridworld of Sutton and Barto, with gusts. The wind used to blow in other columns."""
    wind, goal = np.roll([0, 0, 0, 1, 1, 1, 2, 2, 1, 0], -3 * old), 37

    def outcomes(state, action):
        y, x = divmod(state, 10)
        right, up = [(0, 1), (0, -1), (-1, 0), (1, 0)][action]
        for gust in (-1, 0, 1):
            lift = wind[x] + gust * (wind[x] > 0)
            yield 10 * np.clip(y + up + lift, 0, 6) + np.clip(x + right, 0, 9), 1 / 3

    return bhtpr.MDP(_dense(70, 4, outcomes), -np.ones((70, 4)), start=30, terminal=[goal], horizon=100)


def network(old=False):
    """SysAdmin (Guestrin et al. 2003): reboot one of four computers in a ring. Faults used not to spread."""
    running = (np.arange(16)[:, None] >> np.arange(4)) & 1

    def outcomes(state, rebooted):
        safe = np.roll(running[state], 1) | old
        chances = np.where(running[state], np.where(safe, 0.9, 0.6), 0.05)
        chances[rebooted : rebooted + 1] = 1.0
        return enumerate(np.where(running, chances, 1 - chances).prod(axis=1))

    rewards = np.add.outer(running.sum(axis=1), [-0.75] * 4 + [0.0])
    return bhtpr.MDP(_dense(16, 5, outcomes), rewards, start=15, horizon=20)


# By name: the family, its usual number of episodes, and the noise of its rewards where they are learned.
TUNING = {
    "grid": (grid, 50, 0.0),
    "chain": (chain, 50, 0.0),
    "RiverSwim": (river, 100, 0.0),
    "random": (garnet, 50, 0.3),
    "queue": (queue, 50, 0.5),
    "inventory": (inventory, 50, 3.0),
    "machine": (machine, 50, 1.0),
    "maze": (maze, 50, 0.0),
    "traps": (traps, 100, 0.0),
    "pits": (pits, 50, 0.0),
    "lock": (lock, 100, 0.0),
}
# Never tuned on, but their faults were studied, and suggested some of the tuning families.
SEEN = {
    "rooms": (rooms, 50, 0.0),
    "fishery": (fishery, 50, 0.5),
    "DeepSea": (deep_sea, 100, 0.0),
    "FrozenLake": (lake, 100, 0.0),
    "CliffWalking": (cliff, 50, 0.0),
}
# Nothing in Mixture was chosen on these. Move one to SEEN before changing Mixture for a fault in it.
FRESH = {
    "windy grid": (windy, 50, 0.0),
    "SysAdmin": (network, 50, 0.5),
}
