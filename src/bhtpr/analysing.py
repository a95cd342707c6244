"""`analyse`: from a table, an export, a cohort or a trial's database to its analysis."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bhtpr.analysis.final.analysis import Analysis
from bhtpr.analysis.final.data import TrialData
from bhtpr.analysis.final.recordings import NoRerunsError, check_unedited, recording_of_export
from bhtpr.analysis.final.reruns import (
    FEWEST_RERUNS,
    ConstantReruns,
    PolicyReruns,
    RerunOptions,
    Reruns,
    work_of,
)
from bhtpr.core.checks import whole_number
from bhtpr.engine.cohort import Cohort
from bhtpr.engine.log import Log
from bhtpr.engine.recording import Recording
from bhtpr.engine.tables import read_previous
from bhtpr.errors import InputError
from bhtpr.experiments.threads import count_workers
from bhtpr.files.settings import validate_settings
from bhtpr.study.analysis_plan import AnalysisPlan
from bhtpr.study.spec import Study

if TYPE_CHECKING:
    from bhtpr.trial import Trial

MAX_RERUNS, MAX_LAGS = 100_000, 50
EXPORT_REMEDY = (
    "Give the trial's --db, or the --previous tables that it was created with. An export does not hold "
    "those, nor amendments, nor the offsets of timestamps."
)
TRIAL_REMEDY = "Its policies were made by an earlier learner, or from data that have been erased."


def analyse(
    study: Study | str | Path | None = None,
    table: Any = None,
    moderators: Iterable[str] | None = None,
    controls: Iterable[str] | None = None,
    numerator: float | None = None,
    scale: str | None = None,
    *,
    db: str | Path | Trial | None = None,
    previous: Any = None,
    probability: Any = None,
    lags: Iterable[int] = (),
    distal: str | None = None,
    against: Any = None,
    reruns: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    progress: bool = True,
) -> Analysis:
    """Estimate each dose's effect against no treatment, and what the trial's policy learned and was worth.

    `table` is a file, a frame or a `Cohort`. With `db`, the study is the one frozen there, and a `table` is
    its export with columns added. The next four default to the study's `[analysis]`, or to none and
    "difference". `previous` gives the tables that an export's trial began with. `probability` and `against`
    are a number or a column for each dose: what the table's actions were drawn with, and a policy to compare
    with. `lags` count decision points, and `distal` is the column of an end-of-study outcome.
    """
    stated = None if study is None else Study.of(study)
    is_own_export = isinstance(table, Cohort) or table is None
    study, table, recording = _sources(stated, table, db)
    if recording is not None and not (previous is None and probability is None):
        raise InputError("A trial holds its own previous studies and probabilities. Leave those out.")
    plan = _plan(study, stated, moderators=moderators, controls=controls, numerator=numerator, scale=scale)
    count = None if reruns is None else whole_number(reruns, "reruns", 0, MAX_RERUNS)
    options = RerunOptions(count, whole_number(seed, "seed", 0, 2**128 - 1), count_workers(workers), progress)
    lags = sorted({whole_number(lag, "each of lags", 1, 10**6) for lag in _listed(lags)})
    if len(lags) > MAX_LAGS:
        raise InputError(f"That is {len(lags)} lags. Give at most {MAX_LAGS}.")
    fixed = study.analysis or plan
    names = [*plan.moderators, *plan.controls, *fixed.moderators, *fixed.controls, *filter(None, [distal])]
    data = TrialData(study, table, probability, names, "The trial's export" if is_own_export else "")
    if recording is not None and not is_own_export:
        check_unedited(recording, data)
    against = None if _listed(against) == ["fallback"] else against
    logs = [each.log for each in read_previous(study, previous)]
    find_reruns = partial(_reruns, data, recording, logs)
    return Analysis(
        data, plan, find_reruns, options, lags=lags, distal=distal, against=against, is_frozen=db is not None
    )


def _sources(
    study: Study | None, table: Any, db: str | Path | Trial | None
) -> tuple[Study, Any, Recording | None]:
    """The study, its table, and the recording of a trial or a cohort, which a table alone does not have."""
    if db is not None:
        return _of_trial(db, table)
    if isinstance(table, Cohort):
        return table.study, table.export(), table.recording()
    if study is None or table is None:
        raise InputError("Give a study file and a table, or a trial's database with --db.")
    return study, table, None


def _of_trial(db: str | Path | Trial, table: Any) -> tuple[Study, Any, Recording]:
    from bhtpr.trial import Trial

    if not isinstance(db, Trial):
        with Trial(db, keep_schedule=False, read_only=True) as trial:
            return _of_trial(trial, table)
    if table is not None:
        return db.study, table, db.recording()
    # A running trial may log more decisions between these two readings.
    exported, recording = db.table(), db.recording()
    return db.study, exported, recording.first(len(exported))


def _plan(study: Study, stated: Study | None, **asked: Any) -> AnalysisPlan:
    base = (stated or study).analysis or study.analysis or AnalysisPlan()
    changes = {
        key: _listed(each) if key in ("moderators", "controls") else each
        for key, each in asked.items()
        if each is not None
    }
    plan = validate_settings(AnalysisPlan, base.model_dump() | changes, "The analysis")
    plan.check(study.reward)
    return plan


def _listed(values: Any) -> list:
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def _reruns(data: TrialData, recording: Recording | None, previous: list[Log], most_work: float) -> Reruns:
    if data.layout.kind != "export":
        return ConstantReruns(data)
    remedy = TRIAL_REMEDY
    if recording is None:
        recording, remedy = recording_of_export(data, previous), EXPORT_REMEDY
    if work_of(recording) > most_work:
        raise NoRerunsError(
            f"Reruns of so large a trial take over half an hour. To make them, give --reruns {FEWEST_RERUNS}."
        )
    return PolicyReruns(data, recording, remedy)
