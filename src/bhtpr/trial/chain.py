"""The hash chain over the log, which shows whether any entry was changed, added or removed.

An entry's digest hashes a random salt and all its values. Its link hashes the link before and that digest.
Its row holds a seal: the salt, and then the link. An erasure keeps the digests of the rows that it removes,
which tell nothing once their salts are gone, so every later link can still be checked.
"""

import json
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from sqlalchemy import Table

from bhtpr.errors import InputError
from bhtpr.trial.store import statements as sql
from bhtpr.trial.store.tables import Event, decisions, events, outcomes

SALT_DIGITS, LINK_DIGITS = 16, 32
_NAMES = {table: table.columns.keys()[:-1] for table in (decisions, outcomes, events)}
_text = json.JSONEncoder(separators=(",", ":"), default=lambda blob: sha256(blob).hexdigest()).encode


def _hash(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:LINK_DIGITS]


class Entry(NamedTuple):
    table: Table
    # The row's columns, then the tag of someone whom it enrols or erases, or a policy that it publishes.
    values: list[Any]
    seal: str

    @property
    def number(self) -> int:
        return self.values[0]

    @property
    def digest(self) -> str:
        return _hash(self.seal[:SALT_DIGITS] + _text(self.values))


class Head(NamedTuple):
    """An entry and its link, which stands for the whole log up to there."""

    entry: int
    link: str

    def __str__(self) -> str:
        return f"{self.entry}-{self.link}"

    @classmethod
    def parse(cls, text: str) -> Head:
        if not (
            found := re.fullmatch(rf"([0-9]{{1,18}})-([0-9a-f]{{{LINK_DIGITS}}})", str(text).strip().lower())
        ):
            raise InputError(
                f"head: give it as `status` shows it: an entry, a dash and {LINK_DIGITS} characters."
            )
        return cls(int(found[1]), found[2])

    @classmethod
    def first(cls, query: sql.Query) -> Head:
        """Before any entry. It stands for the study file, the seed and the previous studies."""
        frozen = [list(row) for each in (sql.TRIAL, sql.PREVIOUS_STUDIES) for row in query(each).fetchall()]
        return cls(0, _hash(_text(frozen)))

    @classmethod
    def stored(cls, query: sql.Query, entry: int | None = None) -> Head:
        entry = entry or max(sql.last_entries(query))
        return cls(entry, str(query(sql.SEAL, entry=entry).fetchone()[0])[SALT_DIGITS:])

    def is_in_log(self, query: sql.Query) -> bool:
        """False if that entry was erased, or the database has been restored to a time before it."""
        return not self.entry or self == Head.stored(query, self.entry)

    def then(self, table: Table, values: list[Any]) -> tuple[Head, str]:
        """The head after a new entry, and that entry's seal."""
        salt = secrets.token_hex(SALT_DIGITS // 2)
        link = _hash(self.link + Entry(table, values, salt).digest)
        return Head(values[0], link), salt + link

    def sealing(self, table: Table, row: dict[str, Any], extra: Any = None) -> Head:
        """Add a seal to a new row, and give the head after it."""
        head, row["seal"] = self.then(table, [*map(row.__getitem__, _NAMES[table]), extra])
        return head


def entries(query: sql.Query) -> Iterator[Entry]:
    """All, in order."""
    for low, high in sql.pages(query, 0, max(sql.last_entries(query))):
        tags, found = dict(query(sql.TAGS_BETWEEN, low=low, high=high).fetchall()), []
        for table, statement in sql.ENTRIES_BETWEEN.items():
            for *values, seal in query(statement, low=low, high=high).fetchall():
                extra = tags.get(values[0])
                if table is events and values[1] == Event.POLICY:
                    extra = list(query(sql.WHOLE_POLICY, number=values[2]).fetchone() or ())
                elif table is events and values[1] == Event.ERASURE:
                    extra = dict(query(sql.TAGS_BETWEEN, low=values[2] - 1, high=values[2]).fetchall()).get(
                        values[2]
                    )
                found.append(Entry(table, [*values, extra], str(seal)))
        yield from sorted(found, key=lambda entry: entry.values[0])


def digests_of(query: sql.Query, participant: int) -> dict[int, str]:
    """Of the entries that erasing this participant removes."""
    found = [
        Entry(table, [*values, tag], str(seal))
        for table, statement in ((decisions, sql.THEIR_DECISIONS), (outcomes, sql.THEIR_OUTCOMES))
        for *values, seal, tag in query(statement, participant=participant).fetchall()
    ]
    return {entry.number: entry.digest for entry in found}


def first_break(query: sql.Query, erasures: Sequence[Any], kept: Head | None) -> str | None:
    """What is first wrong with the chain, or with it and a head that was kept elsewhere."""
    head = Head.first(query)
    for entry, digest, stored in _digests(query, erasures):
        if digest is None:
            return stored
        head = Head(entry, _hash(head.link + digest))
        if stored not in (None, head.link):
            frozen = ", or the study, the seed or a previous study was changed" * (entry == 1)
            return (
                f"Entry {entry} is not as it was sealed: it was changed, or added from outside bhtpr{frozen}."
            )
        if kept and kept.entry == entry and kept != head:
            return f"Up to entry {entry}, this is not the log that the given head stands for."
    if kept and not 0 < kept.entry <= head.entry:
        return f"The log ends at entry {head.entry}, but the given head is of entry {kept.entry}."
    if any(query(sql.ROWS_BEYOND, entry=head.entry).fetchone()):
        return f"The log ends at entry {head.entry}, but has policies or participants from after that."
    return None


def _digests(query: sql.Query, erasures: Sequence[Any]) -> Iterator[tuple[int, str | None, str | None]]:
    """Each entry's digest and its stored link, if it still has one. With no digest, why there is none."""
    erased: Mapping[str, str] = {
        k: v for each in erasures if each.note for k, v in _removed(each.note).items()
    }
    # An erasure in format 1 kept only a count.
    unsealed = [each for each in erasures if not each.note]
    last, unexplained = 0, -sum(each.removed for each in unsealed)
    for entry in entries(query):
        for gap in range(last + 1, entry.number):
            if str(gap) in erased:
                yield gap, erased[str(gap)], None
            elif any(each.subject <= gap < each.entry for each in unsealed):
                unexplained += 1
            else:
                yield gap, None, f"Entry {gap} is missing from the log."
        yield (last := entry.number), entry.digest, entry.seal[SALT_DIGITS:]
    if unexplained:
        yield last, None, f"The number of entries is off by {unexplained}, allowing for erasures."


def _removed(note: str) -> dict[str, str]:
    return json.loads(note)["digests"]
