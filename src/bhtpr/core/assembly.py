"""Building the kernels' learner from a task, a method and a previous study."""

from functools import lru_cache

import numpy as np
from scipy import sparse
from scipy.special import logit

from bhtpr.core import checks, methods
from bhtpr.core.endings import EnvironmentTask
from bhtpr.core.methods import Method
from bhtpr.core.pair_matrix import row_sums
from bhtpr.core.prior import Prior
from bhtpr.core.prior_policy import complete_policy
from bhtpr.core.studies import Studies, aligned_counts, as_studies, pooled
from bhtpr.core.task import Task
from bhtpr.errors import InputError
from bhtpr.kernels.online import memory
from bhtpr.kernels.online.evidence import HYPOTHESES
from bhtpr.kernels.online.memory import Learner, Sparse
from bhtpr.kernels.online.model import load_model

MAX_EDGES = 500_000_000  # so that links have 32-bit indexes
_MODELS = {"mixture": memory.AVERAGED, "posterior-sampling": memory.SAMPLED, "r-max": memory.OPTIMISTIC}
_FOLLOWING = {"bhtpr": memory.TESTED, "mixture": memory.TESTED, "policy-reuse": memory.REUSED}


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
        "following": _FOLLOWING.get(method.kind, memory.CONSTANT),
        "exact": method.kind not in ("mixture", "posterior-sampling", "power-prior"),
        "uniform_untried": given.get("untried") == "uniform" or method.kind == "power-prior",
        "fading_pseudocount": given.get("prior_pseudocount") == "fading",
        "strength": given.get("magnitude", given.get("use_prior", 0.0)),
        "planning_budget": np.inf,
        "similar_worth": 2.0,  # in posterior sampling, the pooled noise counts as two rewards
    }
    settings = np.zeros(1, memory.SETTINGS)
    for name, value in (*derived.items(), *given.items()):
        if name in settings.dtype.fields and value is not None:
            settings[name] = value
    return settings


def _fixed_policy(method: methods.FixedPolicy, task: Task) -> np.ndarray:
    given = (
        np.full(task.n_actions, 1 / task.n_actions) if method.probabilities is None else method.probabilities
    )
    policy = checks.as_array(given, "probabilities")
    if policy.shape == (task.n_actions,):
        policy = np.tile(policy, (task.n_states, 1))
    elif isinstance(task, EnvironmentTask) and policy.shape == (task.n_states - 1, task.n_actions):
        policy = np.pad(policy, [(0, 1), (0, 0)], mode="edge")
    policy = checks.shaped(policy, "probabilities", task.available.shape)
    return complete_policy(checks.policy_matrix(policy, *policy.shape), task, "probabilities")


def _followed(task: Task, method: Method, prior: Prior) -> tuple[np.ndarray, np.ndarray | float] | None:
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
    if has_weights(method) and prior.policy is not None:
        # Mixture plans for itself wherever there are counts to plan with.
        no_counts = ~row_sums(prior.counts).any(axis=1, keepdims=True)
        return prior.policy_for(task, method.discount) * no_counts, 0.5
    return None


def weights_shape(task: Task, method: Method, prior: Studies) -> tuple[int, ...]:
    """Mixture weighs each study of a list. Other methods pool them."""
    several = isinstance(method, methods.Mixture) and isinstance(prior, list | tuple) and len(prior) > 0
    return (len(as_studies(prior)), task.n_states) if several else (task.n_states,)


def assemble(
    task: Task, method: Method, prior: Studies, new_edges: int, path_length: int, own_test: bool = False
) -> tuple[Learner, Sparse]:
    """A learner with room for that many unseen transitions and steps, and the previous studies' counts."""
    methods.check_built_in(method)
    studies = as_studies(prior)
    for study in studies:
        study.check_fits(task)
    total = pooled(studies, task)
    settings = _settings(method, task.n_actions, task.rewards is None).copy()
    settings["own_test"] = own_test
    mixture, n_rows = isinstance(method, methods.Mixture), task.available.size
    borrowed = () if settings["strength"][0] == 0 else studies if mixture and studies else (total,)
    atoms = memory.ATOMS * n_rows if isinstance(method, methods.PosteriorSampling) else 0
    n_edges = new_edges + atoms + (total.counts.nnz if borrowed else 0)
    if n_edges > MAX_EDGES:
        raise InputError(f"{n_edges:,} distinct transitions are over the limit of {MAX_EDGES:,}.")
    followed = _followed(task, method, total)
    if followed is None and mixture:
        settings["following"] = memory.CONSTANT
    learner = Learner(
        settings=settings,
        status=np.zeros(1, memory.STATUS),
        states=np.zeros(task.n_states, memory.STATE),
        rows=np.zeros(n_rows, memory.ROW),
        edges=np.empty(n_edges, memory.EDGE),
        links=np.empty(memory.LINKS_PER_EDGE * n_edges, memory.LINK),
        q=np.empty(n_rows),
        path=np.empty(path_length, memory.STEP),
        policy=read_only(np.empty((0, 0)) if followed is None else followed[0]),
        studies=np.zeros(len(borrowed), memory.STUDY),
        study_rows=np.zeros((len(borrowed), n_rows), memory.STUDY_ROW),
        study_states=np.zeros((len(borrowed), task.n_states * mixture), memory.STUDY_STATE),
        study_counts=read_only(aligned_counts(borrowed, total)),
    )
    learner.states["log_odds"] = -np.inf
    if followed is not None:
        learner.states["has_policy"] = has_policy = followed[0].any(axis=1)
        np.copyto(learner.states["log_odds"], logit(followed[1]), where=has_policy)
        learner.states["initial_log_odds"] = learner.states["log_odds"]
    learner.studies["slope"], learner.studies["reward_weight"] = 1.0, min(settings["strength"][0], 1.0)
    learner.study_states["likelihoods"] = 1.0
    learner.study_states["weights"] = (0.5, 0.0, 0.5) if own_test else 1 / HYPOTHESES
    for rows, study in zip(learner.study_rows, borrowed, strict=True):
        if task.rewards is None and study.reward_means is not None:
            for field, name in (("reward", "means"), ("n_rewards", "counts"), ("squares", "squares")):
                rows[field] = getattr(study, f"reward_{name}").ravel()
    rewards = read_only(np.zeros(task.available.shape)) if task.rewards is None else task.rewards
    previous = as_sparse(total.counts)
    load_model(learner, rewards, task.arrival_rewards, task.terminal, task.available, previous)
    return learner, previous
