"""Given the same draws, a Cohort, a rehearsal and a live Trial make the same decisions."""

from itertools import cycle, product

import numpy as np
import pytest
from polars import read_parquet
from polars.testing import assert_frame_equal

from bhtpr import Cohort
from bhtpr.rehearsal import rehearse_once
from tests.rehearsal.pilots import make_study
from tests.rehearsal.test_one_trial import DESIGNS as REHEARSED
from tests.rehearsal.test_one_trial import RULES
from tests.trial.cohort import seeded_trial
from tests.trial.designs import METHODS, REWARDS, Design

AMENDMENTS = [
    {"bounds": (0.1, 0.7)},
    {"cap": [{"doses": 1, "within": 2}]},
    {"method": "pooled"},
    {"run_in": 30},
]
DESIGNS = [
    Design(method, reward, n_actions, timestamps, seed, "run_in = 2" * (seed % 5 < 2), numbers=seed % 3 == 0)
    for seed, (method, reward, n_actions, timestamps) in enumerate(
        product(METHODS, REWARDS, (2, 3), (False, True))
    )
]


@pytest.mark.parametrize("design", DESIGNS, ids=lambda design: "-".join(map(str, vars(design).values())))
def test_a_cohort_and_a_trial_agree(design, tmp_path):
    study, rng, waiting = design.study(), np.random.default_rng(design.seed), []
    previous = [
        Design(**vars(design) | {"seed": seed}).previous_table() for seed in range(design.seed % 7 % 3)
    ]
    cohort, points = Cohort(study, previous), [*range(24)]
    # One decision point comes late.
    points.insert(11, points.pop(8))
    with seeded_trial(study, previous, tmp_path / "trial.db") as trial:
        for point in points:
            names = [f"person-{each}" for each in rng.permutation(min(2 + point, 5)) if rng.random() > 0.1]
            time, available = design.time(point), rng.random(len(names)) > 0.2
            contexts = [design.context(rng, point) for _ in names]
            sent = [each | {"steps": None} if rng.random() < 0.05 else each for each in contexts]
            answers = [
                trial.decide(name, time, *rest) for name, *rest in zip(names, sent, available, strict=True)
            ]
            columns = {name: [each[name] for each in sent] for name in ("place", "steps", "week")}
            batch = cohort.decide(
                names, time, columns, available, [trial._seed.draw(n, study.time_of(time)) for n in names]
            )
            assert batch.actions.tolist() == [answer.action for answer in answers]
            for name, context, answer in zip(names, contexts, answers, strict=True):
                for _ in range(rng.integers(3) * design.has_outcome(point)):
                    waiting.append((name, time, design.outcome(rng, context, answer.action)))
            rng.shuffle(waiting)
            while len(waiting) > 3:
                trial.record_outcome(*waiting[-1])
                cohort.record_outcomes(*waiting.pop())
            assert cohort.update(only_if_due=True) == trial.update(only_if_due=True)
            if point == 16:
                amendment = AMENDMENTS[design.seed // 4 % (2 if design.method == "pooled" else 4)]
                cohort.amend(**amendment)
                trial.amend(**amendment)
        trial.export(tmp_path / "log.parquet")
        replay, status = trial.replay(), trial.status()
    live = read_parquet(tmp_path / "log.parquet")
    assert_frame_equal(cohort.export().drop("logged_at"), live.drop("logged_at"), rel_tol=0, abs_tol=1e-10)
    assert (replay.difference, replay.policies) == (None, status["policy"] + 1)
    assert min(status["policy"] - 5, status["reasons"]["dose cap"], status["reasons"]["unavailable"]) > 0
    learns = design.method != "fixed" and design.reward == "decision"
    assert live.filter(live["reason"].is_null())["probability"].n_unique() > learns


@pytest.mark.parametrize(("method", "design"), list(zip(cycle(METHODS), REHEARSED)))
def test_participants_get_what_was_rehearsed(method, design, tmp_path):
    sections, previous = REHEARSED[design]
    study = make_study(**sections, policy=f'method = "{method}"\n{RULES}')
    with seeded_trial(study, previous, tmp_path / "trial.db") as trial:
        options = {"participants": 8, "decisions": 20, "all_updates": True, "draws": trial._seed.draw}
        for rows in rehearse_once(study, previous, **options).partition_by("round"):
            for row in rows.iter_rows(named=True):
                answer = trial.decide(row["participant"], row["time"], row["context"], row["available"])
                assert (answer.action, answer.reason) == (row["action"], row["reason"])
                assert answer.probabilities == pytest.approx(row["probabilities"], abs=1e-10)
                trial.update(only_if_due=True)
            for outcome in rows.select("participant", "time", "outcome").drop_nulls().rows():
                trial.record_outcome(*outcome)
        assert trial.status()["policy"] > 2
