"""Building the kernels' learner from a task, a method and a previous study."""

from functools import lru_cache

import numpy as np
from scipy import sparse
from scipy.special import logit

from bhtpr.core import checks, methods
from bhtpr.core.methods import Method
from bhtpr.core.prior import Prior
from bhtpr.core.task import Task
from bhtpr.errors import InputError
from bhtpr.kernels.evidence import HYPOTHESES, SHARES
from bhtpr.kernels.online import memory
from bhtpr.kernels.online.memory import Learner, Sparse
from bhtpr.kernels.online.model import load_model

MAX_EDGES = 500_000_000  # so that links have 32-bit indexes
_MODELS = {"mixture": memory.AVERAGED, "posterior-sampling": memory.SAMPLED, "r-max": memory.OPTIMISTIC}
_ADVICE = {"bhtpr": memory.TESTED, "policy-reuse": memory.REUSED}


def has_weights(method: Method) -> bool:
    return isinstance(method, methods.BHTPR) or (isinstance(method, methods.Mixture) and method.use_prior)


def read_only(array: np.ndarray) -> np.ndarray:
    """A read-only view. Kernels compile again for each mix of writable and read-only arguments."""
    view = array.view()
    view.setflags(write=False)
    return view


def as_sparse(matrix: sparse.csr_array) -> Sparse:
    return Sparse(matrix.indptr, matrix.indices, matrix.data)


@lru_cache(maxsize=256)
def _settings(method: Method, n_actions: int, learns_rewards: bool) -> np.ndarray:
    given = method.model_dump()
    derived = {
        "n_actions": n_actions,
        "learns_rewards": learns_rewards,
        "model": _MODELS.get(method.kind, memory.POOLED),
        "advice": _ADVICE.get(method.kind, memory.CONSTANT),
        "exact": method.kind not in ("mixture", "posterior-sampling", "power-prior"),
        "uniform_untried": given.get("untried") == "uniform" or method.kind == "power-prior",
        "fading_pseudocount": given.get("prior_pseudocount") == "fading",
        "strength": given.get("magnitude", given.get("use_prior", 0.0)),
    }
    settings = np.zeros(1, memory.SETTINGS)
    for name, value in (derived | given).items():
        if name in settings.dtype.fields and value is not None:
            settings[name] = value
    return settings


@lru_cache(maxsize=4)
def _no_study(task: Task) -> Prior:
    return Prior(sparse.csr_array((task.n_states * task.n_actions, task.n_states)))


def _fixed_policy(method: methods.FixedPolicy, task: Task) -> np.ndarray:
    given = (
        np.full(task.n_actions, 1 / task.n_actions) if method.probabilities is None else method.probabilities
    )
    policy = checks.as_array(given, "probabilities")
    if policy.shape == (task.n_actions,):
        policy = np.tile(policy, (task.n_states, 1))
    policy = checks.shaped(policy, "probabilities", task.available.shape)
    policy = checks.policy_matrix(policy, *policy.shape) * task.available
    totals = policy.sum(axis=1, keepdims=True)
    stuck = (totals[:, 0] == 0) & ~task.terminal
    if stuck.any():
        raise InputError(f"probabilities give no available action a chance in state {stuck.argmax()}.")
    return policy / np.where(totals > 0, totals, 1.0)


def _advice(task: Task, method: Method, prior: Prior) -> tuple[np.ndarray, np.ndarray | float] | None:
    """The policy that a method sometimes follows, and the chance that it does so at first."""
    if isinstance(method, methods.FixedPolicy):
        return _fixed_policy(method, task), 1.0
    if isinstance(method, methods.PolicyReuse):
        return prior.policy_for(task, method.discount), 1.0
    if isinstance(method, methods.OptimalMix):
        return prior.policy_for(task, method.discount), method.fraction
    if isinstance(method, methods.BHTPR):
        weight = np.asarray(method.initial_weight)
        if weight.ndim:
            checks.shaped(weight, "initial_weight", (task.n_states,))
        return prior.policy_for(task, method.discount), weight
    return None


def assemble(
    task: Task, method: Method, prior: Prior | None, new_edges: int, path_length: int
) -> tuple[Learner, Sparse]:
    """A learner with room for that many unseen transitions and steps, and the previous study's counts."""
    if not isinstance(method, Method):
        raise InputError(
            f"method must be a method with its settings, such as bhtpr.Mixture(), not {method!r}."
        )
    if prior is None:
        prior = _no_study(task)
    if not isinstance(prior, Prior):
        raise InputError(f"prior must be a bhtpr.Prior, not a {type(prior).__name__}. See Prior.from_counts.")
    prior.check_fits(task)
    settings = _settings(method, task.n_actions, task.rewards is None)
    borrows, n_rows = settings["strength"][0] > 0, task.n_states * task.n_actions
    atoms = memory.ATOMS * n_rows if isinstance(method, methods.PosteriorSampling | methods.Mixture) else 0
    n_edges = new_edges + atoms + (prior.counts.nnz if borrows else 0)
    if n_edges > MAX_EDGES:
        raise InputError(f"{n_edges:,} distinct transitions are over the limit of {MAX_EDGES:,}.")
    advice = _advice(task, method, prior)
    me = Learner(
        settings=settings,
        status=np.zeros(1, memory.STATUS),
        states=np.zeros(task.n_states, memory.STATE),
        rows=np.zeros(n_rows, memory.ROW),
        edges=np.empty(n_edges, memory.EDGE),
        links=np.empty(memory.LINKS_PER_EDGE * n_edges, memory.LINK),
        q=np.empty(n_rows),
        path=np.empty(path_length, memory.STEP),
        advice=read_only(np.empty((0, 0)) if advice is None else advice[0]),
        evidence=np.zeros((2, task.n_states if isinstance(method, methods.Mixture) else 0, HYPOTHESES)),
        tally=np.empty(2 * task.n_states),
        shares=np.full((2, len(SHARES)), 1 / len(SHARES)),
    )
    me.states["log_odds"] = -np.inf
    if advice is not None:
        me.states["advised"] = advised = advice[0].any(axis=1)
        np.copyto(me.states["log_odds"], logit(advice[1]), where=advised)
    if borrows and task.rewards is None and prior.reward_means is not None:
        for field, values in (
            ("prior_reward", prior.reward_means),
            ("prior_outcomes", prior.reward_counts),
            ("prior_squares", prior.reward_squares),
        ):
            me.rows[field] = np.ravel(values)  # type: ignore[arg-type]
    rewards = read_only(np.zeros(task.available.shape)) if task.rewards is None else task.rewards
    previous = as_sparse(prior.counts)
    load_model(me, rewards, task.arrival_rewards, task.terminal, task.available, previous)
    return me, previous
