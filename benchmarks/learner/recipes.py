"""Three deployed algorithms, in plain NumPy, after their papers.

Each is an action-centred Bayesian regression, y = f·α + π f·γ + (A - π) f·β, that treats with the posterior
probability that f·β is above the cost, clipped to the bounds. The prior comes from a regression for each
person in the pilot: a coefficient whose mean is significant keeps that mean and its spread between people,
and any other gets 0 and half the spread.

- `pooled` follows Oralytics (Trella et al.): one model for everyone.
- `per person` follows HeartSteps V2 (Liao et al. 2020), without its proxy for delayed effects.
- `mixed effects` follows reBandit (Ghosh et al. 2024): random effects, with variances by empirical Bayes.
"""

import numpy as np
import polars as pl
from scipy.special import ndtr

RECIPES = ("pooled", "per person", "mixed effects")
BOUNDS = (0.2, 0.8)


class Recipe:
    def __init__(self, kind: str, pilot: pl.DataFrame, features: list[str], people: int, cost: float) -> None:
        self.kind, self.features, self.cost = kind, features, cost
        pilot = pilot.filter("available")
        raw = pilot.select(features).to_numpy()
        self.centre, self.scale, self.size = raw.mean(axis=0), raw.std(axis=0), len(features) + 1
        terms, outcome = self._terms(raw), pilot["y"].to_numpy()
        design = np.hstack([terms, (pilot["a"] - pilot["p"]).to_numpy()[:, None] * terms])
        fits, squares, freedom = [], 0.0, 0
        for person in np.unique(pilot["id"]):
            own = pilot["id"].to_numpy() == person
            # A slight ridge, as a feature may hardly vary within one person.
            fits.append(
                np.linalg.solve(
                    design[own].T @ design[own] + np.eye(2 * self.size), design[own].T @ outcome[own]
                )
            )
            squares += ((outcome[own] - design[own] @ fits[-1]) ** 2).sum()
            freedom += own.sum() - 2 * self.size
        mean, spread = np.mean(fits, axis=0), np.std(fits, axis=0, ddof=1)
        significant = np.abs(mean) > 1.96 * spread / len(fits) ** 0.5
        mean, spread = np.where(significant, mean, 0), np.where(significant, spread, spread / 2)
        layout = np.r_[: 2 * self.size, self.size : 2 * self.size]
        self.prior_mean, self.prior_variance, self.noise = (
            mean[layout],
            spread[layout] ** 2,
            squares / freedom,
        )
        self.own_variance = self.prior_variance / 4
        self.products = np.zeros((people, 3 * self.size + 1, 3 * self.size + 1))
        self.update()

    def _terms(self, raw: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(raw)), (raw - self.centre) / self.scale])

    def probabilities(self, context: dict[str, np.ndarray]) -> np.ndarray:
        self.terms = terms = self._terms(np.column_stack([context[name] for name in self.features]))
        effect = slice(2 * self.size, None)
        mean = (terms * self.mean[:, effect]).sum(axis=1) - self.cost
        variance = np.einsum("ij,ijk,ik->i", terms, self.covariance[:, effect, effect], terms)
        return ndtr(mean / np.sqrt(variance)).clip(*BOUNDS)

    def record(
        self, available: np.ndarray, actions: np.ndarray, chance: np.ndarray, outcomes: np.ndarray
    ) -> None:
        terms, chance = self.terms, chance[:, None]
        rows = np.column_stack([terms, chance * terms, (actions[:, None] - chance) * terms, outcomes])
        self.products += available[:, None, None] * rows[:, :, None] * rows[:, None]

    def update(self) -> None:
        products = self.products.sum(axis=0, keepdims=True) if self.kind == "pooled" else self.products
        precision, shift = products[:, :-1, :-1] / self.noise, products[:, :-1, -1:] / self.noise
        prior, prior_shift = (
            np.diag(1 / self.prior_variance),
            (self.prior_mean / self.prior_variance)[:, None],
        )
        if self.kind != "mixed effects":
            covariance = np.linalg.inv(precision + prior)
            self.mean = np.broadcast_to(
                (covariance @ (shift + prior_shift))[:, :, 0], self.products.shape[:1] + prior.shape[:1]
            )
            self.covariance = np.broadcast_to(covariance, (len(self.products), *prior.shape))
            return
        own = np.linalg.inv(precision + np.diag(1 / self.own_variance))
        carried = np.eye(len(prior)) - own @ precision
        shared = np.linalg.inv(prior + (precision @ carried).sum(axis=0))
        centre = shared @ (prior_shift + (carried.transpose(0, 2, 1) @ shift).sum(axis=0))
        self.mean = (carried @ centre + own @ shift)[:, :, 0]
        self.covariance = own + carried @ shared @ carried.transpose(0, 2, 1)
        # One step of MacKay's fixed point at each update, with the start worth one observation.
        determined = (1 - np.einsum("ijj->ij", own) / self.own_variance).sum(axis=0)
        self.own_variance = (((self.mean - centre.T) ** 2).sum(axis=0) + self.prior_variance / 4) / (
            determined + 1
        )
        if (count := products[:, 0, 0].sum()) > 10 * len(self.products):
            residual = np.column_stack([-self.mean, np.ones(len(products))])
            self.noise = np.einsum("ij,ijk,ik->", residual, products, residual) / (
                count - determined.sum() - len(prior)
            )
