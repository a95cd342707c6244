"""The learning methods, as immutable settings. docs/methods.md describes each."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field, ValidationError

from bhtpr.errors import InputError
from bhtpr.files.settings import Settings, did_you_mean, explained


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


Probability = Annotated[float, Field(ge=0.0, le=1.0)]
Mass = Annotated[float, Field(ge=0.0, le=1e12)]
PositiveMass = Annotated[float, Field(ge=1e-9, le=1e12)]
Steps = Annotated[int, Field(ge=1, le=10**12)]


class Method(Settings):
    """Settings that every method has.

    Args:
        discount: the planning criterion is the discounted return. Reported returns are undiscounted.
        replan_every: steps between updates of the model and of the policy planned in it.
        planning_budget: the updates of action values that planning may average per step; None for no limit.
    """

    kind: str
    discount: float = Field(default=0.99, ge=0.0, le=0.9999)
    replan_every: Steps = 1
    planning_budget: Steps | None = None

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise explained(error, type(self), settings, type(self).__name__) from None


class _Exploring(Method):
    """Acts at random with probability `epsilon * decay ** episode`."""

    epsilon: Probability = 0.5
    decay: Probability = 0.9
    untried: Literal["stay", "uniform"] = "stay"


class EpsilonGreedy(_Exploring):
    """Learns from nothing: plans in the maximum-likelihood model, and explores at random.

    Args:
        epsilon: the chance of a random action in the first episode.
        decay: what each episode multiplies it by.
        untried: the model of a pair never tried: it stays where it is, or leads anywhere.
    """

    kind: Literal["epsilon-greedy"] = "epsilon-greedy"


class DirichletPrior(_Exploring):
    """ε-greedy, with the previous study's counts, times `magnitude`, added to its own."""

    kind: Literal["dirichlet"] = "dirichlet"
    planning_budget: Steps | None = 100_000
    magnitude: Mass = 1.0


class BHTPR(_Exploring):
    """The paper's Algorithm 1: follow the previous study's policy with probability w(s), else ε-greedy.

    Args:
        initial_weight: w before any data, for all states or for each.
        smoothing: λ of the moving average of w along an episode; 0 turns it off.
        pseudocount: a mass per row, spread over all states, in Eq. 1's likelihoods; 0 is the literal rule.
        prior_pseudocount: whether its share of the previous study's rows fades as new data arrive.
        equal_exploration: explore also when following the previous study, as often as the baselines do.
    """

    kind: Literal["bhtpr"] = "bhtpr"
    initial_weight: Annotated[Probability | tuple[Probability, ...], BeforeValidator(_plain)] = 0.5
    smoothing: float = Field(default=0.3, ge=0.0, lt=1.0)
    pseudocount: Mass = 1.0
    prior_pseudocount: Literal["fading", "fixed"] = "fading"
    equal_exploration: bool = False


class OptimalMix(_Exploring):
    """The paper's Fig. 6: take the truly optimal action with probability `fraction`, else be ε-greedy.

    An `Agent` does not know its world, so it takes the optimal policy from its prior.
    """

    kind: Literal["optimal-mix"] = "optimal-mix"
    fraction: Probability = 0.5
    equal_exploration: bool = False


class Mixture(Method):
    """The recommended method: test the previous study exactly, state by state, and plan in the average.

    Args:
        use_prior: False ignores the previous study, which shows what exploration alone achieves.
        concentration: α, the mass per row that is spread over all next states. The test may learn more.
        similar_worth: m, how many samples of a row the previous study is worth if it is only similar.
        optimism: β, the bonus of a learned reward, in posterior standard deviations.
        exploration: c, which scales the odds of an optimistic transition, to the best state.
        large_world: L, the number of state-action pairs above which those odds start lower.
        different_outcome_scales: the previous study's outcome has other units, or another zero.
    """

    kind: Literal["mixture"] = "mixture"
    use_prior: bool = True
    concentration: PositiveMass = 0.1
    similar_worth: PositiveMass = 1.0
    optimism: float = Field(default=0.1, ge=0.0, le=100.0)
    exploration: Mass = 4.0
    large_world: PositiveMass = 2000.0
    planning_budget: Steps | None = 1000
    different_outcome_scales: bool = False

    def __init__(self, **settings: Any) -> None:
        if "patience" in settings:
            raise InputError(
                "Mixture has no patience: it explores evenly. Remove it, and raise exploration "
                "to find hidden routes sooner or lower it to exploit for longer."
            )
        super().__init__(**settings)


class PosteriorSampling(Method):
    """Plans in one model drawn from the posterior, and draws again for each episode.

    Args:
        use_prior: add the previous study's counts and outcomes to its own.
        concentration: α, the mass per row that is spread over all next states.
        resample_every: also draw again after this many steps of an episode.
    """

    kind: Literal["posterior-sampling"] = "posterior-sampling"
    use_prior: bool = True
    concentration: PositiveMass = 0.3
    resample_every: Steps | None = None


class PowerPrior(Method):
    """Plans in the posterior mean, with the previous study's likelihood raised to the power `strength`.

    Args:
        concentration: α, the mass per row that is spread over all next states.
        epsilon: the chance of a random action in the first episode, multiplied by `decay` after each.
    """

    kind: Literal["power-prior"] = "power-prior"
    strength: Probability = 0.05
    concentration: PositiveMass = 0.1
    epsilon: Probability = 0.0
    decay: Probability = 0.9


class PolicyReuse(_Exploring):
    """Probabilistic policy reuse (Fernández and Veloso 2006), over the same ε-greedy learner as the others.

    Args:
        step_decay: a reusing episode follows the old policy with probability `step_decay ** step`.
        greediness: how fast the choice of reusing or not hardens towards the higher mean return.
    """

    kind: Literal["policy-reuse"] = "policy-reuse"
    step_decay: Probability = 0.95
    greediness: Mass = 1.0


class RMax(Method):
    """R-max (Brafman and Tennenholtz 2002): optimistic about each pair until tried `known_after` times.

    Args:
        max_reward: a bound on rewards that are learned. By default it follows the largest seen so far.
    """

    kind: Literal["r-max"] = "r-max"
    known_after: Steps = 2
    max_reward: float | None = None


class FixedPolicy(Method):
    """Never learns: acts with `probabilities`, (A,) or (S, A), shared out among the available actions.

    By default all available actions are equally likely.
    """

    kind: Literal["fixed"] = "fixed"
    probabilities: Annotated[
        tuple[Probability, ...] | tuple[tuple[Probability, ...], ...] | None, BeforeValidator(_plain)
    ] = None


METHODS: dict[str, type[Method]] = {
    method.model_fields["kind"].default: method
    for method in (
        Mixture,
        BHTPR,
        EpsilonGreedy,
        DirichletPrior,
        OptimalMix,
        PosteriorSampling,
        PowerPrior,
        PolicyReuse,
        RMax,
        FixedPolicy,
    )
}


def check_built_in(method: object) -> None:
    """Refuse what the compiled learner would ignore. A subclass may only change defaults."""
    if not isinstance(method, Method):
        raise InputError(
            f"method must be a method with its settings, such as bhtpr.Mixture(), not {method!r}."
        )
    own, built_in = type(method), METHODS.get(method.kind)
    if own is built_in:
        return
    if built_in is not None and isinstance(method, built_in):
        added = [name for name in own.model_fields if name not in built_in.model_fields] + [
            name
            for base in own.__mro__
            if base not in built_in.__mro__
            for name, value in vars(base).items()
            if not name.startswith(("__", "model_")) and (callable(value) or hasattr(value, "__get__"))
        ]
        if not added:
            return
        problem = f"adds {', '.join(added)} to {built_in.__name__}, which the compiled learner would ignore"
    else:
        problem = "is not a built-in method, and a Method holds only settings"
    raise InputError(
        f"{own.__name__} {problem}. For a test of your own, use bhtpr.Agent(..., test=function). "
        "For a learner of your own, give simulate a function (task, prior, seed) that makes it."
    )


def upgraded(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings stored by release 0.1, whose Mixture had `patience`, and `optimism` on another scale."""
    gone = ("patience", "optimism") if "patience" in settings else ()
    return {name: value for name, value in settings.items() if name not in gone}


def method_from(settings: Mapping[str, Any]) -> Method:
    """The inverse of `method.model_dump()`."""
    kind = settings.get("kind")
    if not isinstance(kind, str) or kind not in METHODS:
        hint = did_you_mean(str(kind), METHODS)
        raise InputError(f"There is no method {kind!r}.{hint} The methods are: {', '.join(METHODS)}.")
    return METHODS[kind](**settings)
