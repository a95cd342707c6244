"""The features that the engine derives from a participant's own past."""

from collections.abc import Mapping

import numpy as np

from bhtpr.kernels.cohort.timelines import discounted_sums
from bhtpr.study.spec import Study


def derive_features(
    study: Study,
    features: np.ndarray,
    past: Mapping[str, np.ndarray] | np.ndarray,
    latest: np.ndarray,
    episodes: np.ndarray,
) -> None:
    """Fill in each `recent` variable, in place, for decisions that come after the rows `latest` of `past`.

    `past` has each row's `before`, `episode`, `dose` and `outcome`. With no past, recent treatment is 0 and
    the recent outcome is NaN.
    """
    for column, variable in enumerate(study.state):
        if variable.recent and variable.half_life:
            values = past["dose" if variable.recent == "treatment" else "outcome"]
            decay = 0.5 ** (1 / variable.half_life)
            totals, weights = discounted_sums(
                past["before"], past["episode"], values, latest, episodes, decay
            )
            features[:, column] = 0.0 if variable.recent == "treatment" else np.nan
            np.divide(totals, weights, out=features[:, column], where=weights > 0)
