"""Counts of refused requests, for monitoring. They hold no value from a request, and are not in the log."""

import time
from contextlib import suppress
from typing import NamedTuple

from bhtpr.study.spec import Study
from bhtpr.trial.draws import SecretSeed
from bhtpr.trial.errors import NotFoundError, RequestError, StorageError
from bhtpr.trial.messages import DecisionRequest, OutcomeRequest
from bhtpr.trial.store import statements as sql
from bhtpr.trial.store.database import Database

HOURS_KEPT = 72
_FIELDS = {*DecisionRequest.model_fields, *OutcomeRequest.model_fields}


class Refusals(NamedTuple):
    participant: int  # their number, or 0 if the request named nobody who is enrolled
    field: str
    times: int


def count_refusal(database: Database, study: Study, seed: SecretSeed, error: RequestError) -> None:
    # Any other field is the sender's own text.
    field, known = error.field, {f"context.{column}" for column in study.context_columns} | _FIELDS
    field = next(each for each in (field, field.partition(".")[0], "body") if each in known | {"body"})
    field = "no such decision" if isinstance(error, NotFoundError) else field
    hour = int(time.time() // 3600)
    # The refusal itself matters more than its count.
    with suppress(StorageError, UnicodeError), database.writing() as writing:
        found = writing.run(sql.PARTICIPANT, tag=seed.tag(str(error.participant))).fetchone()
        number = found[0] if found and found[1] is not None else 0
        writing.run(sql.FORGET_REFUSALS, hour=hour - HOURS_KEPT)
        writing.run(sql.COUNT_REFUSAL, hour=hour, participant=number, field=field)


def recent_refusals(query: sql.Query) -> list[Refusals]:
    rows = query(sql.REFUSALS_AFTER, hour=int(time.time() // 3600) - HOURS_KEPT).fetchall()
    return [Refusals(participant, field, int(times)) for participant, field, times in rows]
