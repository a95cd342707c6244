"""Learn the effect from the trial alone."""

from bhtpr.engine.model.learner import EffectLearner


class NoTransferPolicy(EffectLearner):
    borrows = "never"
