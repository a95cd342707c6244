"""Take the effect to be the same as in every previous study, whatever the new data say."""

from bhtpr.engine.model.learner import EffectLearner


class PooledPolicy(EffectLearner):
    borrows = "always"
