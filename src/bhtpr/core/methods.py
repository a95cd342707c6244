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
    """

    kind: str
    discount: float = Field(default=0.99, ge=0.0, le=0.9999)
    replan_every: Steps = 1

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
        concentration: α, the mass per row that is spread over all next states.
        similar_worth: m, how many samples of a row the previous study is worth if it is only similar.
        optimism: the bonus for uncertain rows, in posterior standard deviations.
        patience: the episode at which testing what the previous study advises against is at its height.
        different_outcome_scales: the previous study's outcome has other units, or another zero.
    """

    kind: Literal["mixture"] = "mixture"
    use_prior: bool = True
    concentration: PositiveMass = 0.1
    similar_worth: PositiveMass = 1.0
    optimism: float = Field(default=0.04, ge=0.0, le=100.0)
    patience: float = Field(default=700.0, ge=1.0)
    different_outcome_scales: bool = False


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


def method_from(settings: Mapping[str, Any]) -> Method:
    """The inverse of `method.model_dump()`."""
    kind = settings.get("kind")
    if not isinstance(kind, str) or kind not in METHODS:
        hint = did_you_mean(str(kind), METHODS)
        raise InputError(f"There is no method {kind!r}.{hint} The methods are: {', '.join(METHODS)}.")
    return METHODS[kind](**settings)
