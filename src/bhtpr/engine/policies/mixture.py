"""Borrow each previous study's effect, region by region, as far as the new data agree with it."""

from bhtpr.engine.model.learner import EffectLearner


class MixturePolicy(EffectLearner):
    borrows = "if they agree"
