"""Moderators and controls: from a state variable or a table's column to the terms of a regression."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bhtpr.errors import InputError
from bhtpr.files.cells import meaning, quoted
from bhtpr.files.headers import matches
from bhtpr.files.rows import Rows, factorize, relabelled
from bhtpr.study.sandwich import first_rows
from bhtpr.study.spec import Study
from bhtpr.study.variables import StateVariable, range_of

# What every analysis can use as time: how many decision points the participant had before this one.
DECISION_NUMBER = "decision_number"
MAX_LEVELS, MAX_TERMS = 50, 100


class Variable(NamedTuple):
    name: str
    values: np.ndarray  # numbers, or positions in `levels`; NaN if missing
    levels: tuple[str, ...] = ()

    def groups(self, rows: np.ndarray, parts: int) -> list[tuple[str, np.ndarray]]:
        """The chosen rows by level, or in about this many equal ranges, each with its label."""
        values = np.where(rows, self.values, np.nan)
        known = values[~np.isnan(values)]
        if self.levels:
            return [(self.levels[int(level)], values == level) for level in np.unique(known)]
        cuts = np.unique(known)
        if len(cuts) > parts:
            cuts = np.unique(np.quantile(known, np.arange(parts) / parts, method="higher"))
        place = np.where(np.isnan(values), 0, range_of(values, cuts))
        groups = (place == at + 1 for at in range(len(cuts)))
        return [(_span(values[group]), group) for group in groups]


def _span(values: np.ndarray) -> str:
    low, high = (
        f"{end:.0f}" if 1000 <= abs(end) < 1e9 else f"{end:.3g}" for end in (values.min(), values.max())
    )
    return low if low == high else f"{low} to {high}"


class Terms(NamedTuple):
    names: list[str]
    values: np.ndarray  # (rows, terms), NaN if missing

    def of_rows(self, rows: np.ndarray) -> np.ndarray:
        """Column by column in memory, which is how the estimators go through them."""
        return self.values.T.take(rows, axis=1).T

    def filled(self) -> Terms:
        """For controls: each missing value is the term's mean, and a further term marks where that is.

        Leaving those rows out would change whose effect is estimated.
        """
        gaps = np.isnan(self.values)
        if not len(incomplete := np.flatnonzero(gaps.any(axis=0))):
            return self
        # A category's indicators all have the same gaps.
        marked = list({gaps[:, at].tobytes(): at for at in incomplete}.values())
        means = np.nansum(self.values, axis=0) / np.maximum((~gaps).sum(axis=0), 1)
        values = np.asfortranarray(np.hstack([np.where(gaps, means, self.values), gaps[:, marked]]))
        return Terms([*self.names, *(f"{self.names[at]} is missing" for at in marked)], values)

    @classmethod
    def of(cls, variables: Sequence[Variable], rows: np.ndarray) -> Terms:
        """A category's reference is its first level that occurs in `rows`. Each other has an indicator."""
        found: list[tuple[str, Variable, int | None]] = []
        for each in variables:
            seen = np.unique(each.values[rows & ~np.isnan(each.values)] if each.levels else []).astype(int)
            if len(seen) > MAX_LEVELS:
                raise InputError(_too_many_levels(each.name))
            indicators = [(f"{each.name}: {each.levels[level]}", each, level) for level in seen[1:]]
            found += indicators or [(each.name, each, None)]
        if len(found) > MAX_TERMS:
            raise InputError(
                f"That makes {len(found)} terms, and the limit is {MAX_TERMS}. Use fewer columns."
            )
        values = np.empty((len(rows), len(found)), order="F")
        for at, (_, each, level) in enumerate(found):
            values[:, at] = each.values if level is None else (each.values == level) + 0 * each.values
        return cls([name for name, *_ in found], values)


def decision_numbers(participant: np.ndarray) -> Variable:
    starts = first_rows(participant)
    firsts = np.repeat(starts, np.diff(starts, append=len(participant)))
    return Variable(DECISION_NUMBER, np.arange(len(participant), dtype=np.float64) - firsts)


def of_state(variable: StateVariable, features: np.ndarray) -> Variable:
    """As the policy sees it: a number with cuts is a category."""
    if variable.is_number:
        return Variable(variable.title, features)
    levels = variable.labels or tuple(map(str, variable.all_levels)) or variable.level_names
    return Variable(variable.title, range_of(features, variable.edges) + 0 * features, levels)


def state_column(study: Study, name: str, features: np.ndarray) -> Variable | None:
    """The state variable with this column, if any. Numbers stay as they are, and so do two numeric codes."""
    for at in matches([each.column or "" for each in study.state], name)[:1]:
        variable, values = study.state[at], features[:, at]
        codes = [meaning(level) for level in variable.all_levels]
        if len(codes) == 2 and all(isinstance(code, float) for code in codes):
            return Variable(name, np.where(values == 1, *np.array(codes[::-1])) + 0 * values)
        return of_state(variable, values)._replace(name=name) if codes else Variable(name, values)
    return None


def derived(study: Study, name: str, features: np.ndarray, participant: np.ndarray) -> Variable | None:
    """A state variable by its `name`, or the decision's number."""
    for at in matches([each.title for each in study.state], name)[:1]:
        return of_state(study.state[at], features[:, at])
    return decision_numbers(participant) if matches([DECISION_NUMBER], name) else None


def of_column(rows: Rows, column: str, missing: frozenset) -> Variable:
    """Numbers, or if most cells are text a category, with its levels in alphabetical order."""
    cells, labels = rows.frame[column], rows.labels.get(column)
    # Codes that all have labels are categories.
    if labels and {*map(meaning, cells.unique())} <= {*map(meaning, labels), ""}:
        texts = {meaning(code): label for code, label in labels.items()}
        cells = relabelled(cells, {cell: texts.get(meaning(cell)) for cell in cells.unique()})
        rows = replace(rows, frame=cells.to_frame())
    if cells.dtype.is_numeric():
        return Variable(column, rows.numbers(column, missing))
    codes, distinct = factorize(cells)
    meanings = {code: meaning(cell, rows.notation) for code, cell in distinct.items()}
    counts = np.bincount(codes)
    known = [code for code, value in meanings.items() if value not in missing]
    words = [code for code in known if not isinstance(meanings[code], float)]
    # A stray word among numbers is a slip, which `numbers` reports with its row. Yes and no are 1 and 0.
    numbers = [code for code in known if any(map(str.isdigit, str(distinct[code])))]
    if not words or 2 * counts[list(set(numbers) - set(words))].sum() > counts[known].sum():
        return Variable(column, rows.numbers(column, missing))
    texts = {code: str(distinct[code]) for code in known}
    spellings = {meanings[code]: texts[code].strip() for code in sorted(known, key=texts.__getitem__)}
    if len(spellings) > MAX_LEVELS:
        raise InputError(_too_many_levels(column))
    ordered = sorted(spellings, key=lambda value: spellings[value].casefold())
    places = {value: at for at, value in enumerate(ordered)}
    values = np.full(len(counts), np.nan)
    values[known] = [places[meanings[code]] for code in known]
    return Variable(column, values[codes], tuple(spellings[value] for value in places))


def _too_many_levels(name: str) -> str:
    return (
        f"{quoted(name)} has over {MAX_LEVELS} different values that are not numbers, which is too many for "
        "a moderator or a control. Merge its values, or turn it into a number."
    )
