"""Small trials of every design, with untidy data."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from bhtpr import Study

METHODS = ("mixture", "bhtpr", "pooled", "no-transfer", "fixed")
REWARDS = {
    "decision": 'column = "walked"',
    "episode_end": 'column = "walked"\nat = "episode_end"',
    "table": "table = [0, 1, 2, -1]",
}
EPISODE = 5


@dataclass
class Design:
    method: str
    reward: str = "decision"
    n_actions: int = 2
    timestamps: bool = False
    seed: int = 0
    extra: str = ""
    numbers: bool = False  # steps without cuts, and derived features

    def study(self):
        kinds = ["treatment", "outcome"][: 1 + (self.reward == "decision")]
        derived = "".join(f'[[state]]\nname = "recent {k}"\nrecent = "{k}"\nhalf_life = 3\n' for k in kinds)
        return Study.from_text(f"""
            horizon = 20
            actions = {list(range(self.n_actions))}
            [columns]
            participant = "id"
            time = "point"
            action = "prompt"
            available = "free"
            {'episode = "week"' if self.reward == "episode_end" else ""}
            [time]
            {'max_gap = "18h"' if self.timestamps else ""}
            [[state]]
            column = "place"
            levels = ["home", "away"]
            [[state]]
            column = "steps"
            {derived if self.numbers else "cuts = [100]"}
            [reward]
            {"table = [0, 1]" if self.numbers and self.reward == "table" else REWARDS[self.reward]}
            [policy]
            method = "{self.method}"
            update_every = 7
            cap = [{{doses = 2, within = 4}}]
            {self.extra}
        """)

    def time(self, point):
        moment = datetime(2027, 1, 1, tzinfo=UTC) + timedelta(hours=12 * point)
        return moment.isoformat() if self.timestamps else point

    def context(self, rng, point):
        place, steps = ("home", "away")[rng.integers(2)], int(rng.integers(200))
        return {"place": place, "steps": steps, "week": point // EPISODE}

    def has_outcome(self, point):
        return self.reward == "decision" or (self.reward == "episode_end" and point % EPISODE == EPISODE - 1)

    def outcome(self, rng, context, action):
        return round(5 + (action > 0) * (1 if context["place"] == "home" else -1) + rng.normal(), 2)

    def previous_table(self, people=6, points=20):
        rng, rows = np.random.default_rng(self.seed), []
        for person, point in np.ndindex(people, points):
            context, free = self.context(rng, point), int(rng.random() < 0.85)
            action = free * int(rng.integers(self.n_actions))
            walked = self.outcome(rng, context, action) if self.has_outcome(point) else None
            row = {"id": f"old{person}", "point": self.time(point), "prompt": action, "free": free}
            rows.append(row | context | {"walked": walked})
        return pl.DataFrame(rows, schema_overrides={"walked": pl.Float64})

    def run(self, trial, points, people=4):
        """Gaps, missing context, and outcomes that are late, corrected or absent."""
        rng, waiting = np.random.default_rng([self.seed, points[0]]), []
        for point in points:
            for person in np.flatnonzero(rng.random(people) > 0.05):
                key, context = (f"person-{person}", self.time(point)), self.context(rng, point)
                sent = context | {"steps": None} if rng.random() < 0.05 else context
                action = trial.decide(*key, sent, available=rng.random() > 0.2).action
                for _ in range(rng.integers(3) * self.has_outcome(point)):
                    waiting.append((*key, self.outcome(rng, context, action)))
            rng.shuffle(waiting)
            while len(waiting) > 2 * (point != points[-1]):
                trial.record_outcome(*waiting.pop())
            trial.update(only_if_due=True)
