"""A small synthetic study, and simulated people for whom a prompt helps at home and harms away."""

from unittest.mock import patch

import numpy as np
import polars as pl

from bhtpr import Study, Trial

STUDY = """
name = "Walking prompts"
horizon = 60
actions = [0, 1]
{top}
[columns]
participant = "id"
time = "point"
action = "prompt"
available = "free"
{columns}
[[state]]
column = "place"
levels = ["home", "away"]
[[state]]
column = "steps"
cuts = [100]
[reward]
column = "walked"
{reward}
[policy]
{policy}
"""
HOME = {"place": "home", "steps": 0}


def study_text(policy="", top="", columns="", reward=""):
    return STUDY.format(policy=policy, top=top, columns=columns, reward=reward)


def make_study(policy="", **parts):
    return Study.from_text(study_text(policy, **parts))


def seeded_trial(study, previous, db):
    """With the same secret seed each time, so that a test's draws never vary."""
    with patch("bhtpr.trial.trial.secrets", token_hex=lambda size: "5e" * size):
        return Trial.create(study, previous, db=db, keep_schedule=False)


def context_of(rng):
    return {"place": ("home", "away")[rng.integers(2)], "steps": int(rng.integers(200))}


def outcome_of(rng, context, action, effect=1.0):
    return action * effect * (1 if context["place"] == "home" else -1) + rng.normal()


def previous_table(effect=1.0, people=12, points=40):
    rng, rows = np.random.default_rng(1), []
    for person in range(people):
        for point in range(points):
            context, action = context_of(rng), int(rng.integers(2))
            walked = outcome_of(rng, context, action, effect)
            rows.append(dict(id=f"old{person}", point=point, prompt=action, free=1, walked=walked, **context))
    return pl.DataFrame(rows)


def run_cohort(trial, people=6, points=range(20), seed=0, update_every=5):
    """Staggered people, with gaps, missing context, and outcomes that are late, corrected or absent."""
    rng, answers, waiting = np.random.default_rng(seed), {}, []
    for step in points:
        for person in range(min(people, step + 1)):
            key, context = (f"person-{person}", step - person), context_of(rng)
            if rng.random() < 0.05:
                continue
            sent = context if rng.random() > 0.05 else {"place": context["place"]}
            answers[key] = trial.decide(*key, sent, available=rng.random() > 0.2)
            waiting += [(*key, outcome_of(rng, context, answers[key].action)) for _ in range(rng.integers(3))]
        rng.shuffle(waiting)
        while len(waiting) > 4:
            trial.record_outcome(*waiting.pop())
        if (step + 1) % update_every == 0:
            trial.update()
    return answers
