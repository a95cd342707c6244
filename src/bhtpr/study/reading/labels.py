"""Value labels, as SPSS, Stata and SAS keep them: a study file may list a column's codes or their labels."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bhtpr.files.cells import MISSING_TEXT, is_numeral, meaning
from bhtpr.files.rows import Rows, relabelled
from bhtpr.study.reading.layout import Layout

NO_ANSWER = MISSING_TEXT | {"missing", "unknown", "refused", "declined", "skipped"}
NO_ANSWER |= {"don't know", "don’t know", "do not know", "no answer", "not answered", "no response"}
NO_ANSWER |= {"not applicable", "not asked"}


def with_labels(rows: Rows, layout: Layout) -> Rows:
    """With labels in place of codes where the study file lists labels, and no value where a label says so."""
    columns = []
    for column in rows.labels.keys() - {layout.participant}:
        labels, listed, missing = rows.labels[column], layout.listed_in(column), layout.missing_in(column)
        by_label, values = _lists_labels(listed, labels), {*map(meaning, listed)}
        changes: dict[Any, str | None] = dict(labels) if by_label else {}
        for code, label in labels.items():
            is_listed = meaning(label if by_label else code) in values
            if not is_listed and (meaning(code) in missing or meaning(label) in missing | NO_ANSWER):
                changes[code] = None
        if changes:
            columns.append(relabelled(rows.frame[column], changes))
    return replace(rows, frame=rows.frame.with_columns(columns)) if columns else rows


def _lists_labels(listed: tuple[Any, ...], labels: Mapping[Any, str]) -> bool:
    """One choice for the whole column: "yes" means 1, which may be the code of "no"."""
    values = {meaning(value) for value in listed}
    by_code, by_label = (len(values & {*map(meaning, each)}) for each in (labels, labels.values()))
    return by_label > by_code or (by_label == by_code > 0 and not all(map(is_numeral, listed)))
