"""SPSS, Stata and SAS files, through pyreadstat. It reads each program's missing codes as missing."""

import re
import subprocess
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from bhtpr.errors import InputError, require
from bhtpr.files.cells import quoted
from bhtpr.files.source import DAY_SECONDS, Source, decoded, moments, times_of_day


class Program(NamedTuple):
    """Dates are numbers that only their display format tells apart, and pyreadstat knows too few of those."""

    name: str
    origin: int  # of its calendar, in days before 1970
    clock: str  # the formats of a time of day, of a timestamp and of a date
    timestamp: str
    date: str
    tick: float  # the unit of times, and then of dates, in seconds
    day: float


SPSS = Program("SPSS", 141_428, r"TIME\d", "DATETIME|YMDHMS", r"[AEJS]?DATE\d|MOYR|QYR|WKYR", 1, 1)
STATA = Program("Stata", 3653, r"%-?t[cC][Hh][HhMmSsAaPp:._]*$", "%-?t[cC]", "%-?t?d", 0.001, DAY_SECONDS)
SAS = Program(
    "SAS",
    3653,
    r"(TIME|TIMEAMPM|HHMM|TOD|(IS|[EB])8601T[MZ]|NLTIME)[\d.]*$",
    r"(DATETIME|DATEAMPM|MDYAMPM|DTDATE|NLDATM[A-Z]*|EURDFDT|(IS|[EB])8601D[TNZX])[\d.]*$",
    r"(DATE|(DDMMYY|MMDDYY|YYMMDD)[BCDNPS]?|(WEEK|WORD)DAT[EX]|MONYY|JULIAN|NLDATE[A-Z]*|EURDFD[DE]"
    r"|(IS|[EB])8601DA)[\d.]*$",
    1,
    DAY_SECONDS,
)
READERS = {
    ".sav": ("read_sav", SPSS),
    ".zsav": ("read_sav", SPSS),
    ".por": ("read_por", SPSS),
    ".dta": ("read_dta", STATA),
    ".sas7bdat": ("read_sas7bdat", SAS),
    ".xpt": ("read_xport", SAS),
}
_READ_HEADER = """
import contextlib, sys, pyreadstat
read = getattr(pyreadstat, sys.argv[1])
for encoding in (None, "ISO-8859-1"):
    with contextlib.suppress(Exception):
        read(sys.argv[2], metadataonly=True, output_format="dict", encoding=encoding)
        break
"""


class ReadStatFile(Source):
    def __init__(self, path: Path) -> None:
        self._library, self._path = require("pyreadstat", "stats"), path
        self._reader, self._program = READERS[path.suffix.lower()]
        # A transport file has no count of its rows, only records of 80 bytes.
        is_cut_short = self._reader == "read_xport" and path.stat().st_size % 80
        if is_cut_short or _header_crashes(self._reader, path.resolve(), path.stat().st_mtime_ns):
            raise InputError(f"{path} is damaged or cut short. Export it again.")
        _, self._about, text = self._read(self._reader, path, metadataonly=True)
        self._names = self._about.column_names
        self.header = [text(name or "") for name in self._names]
        self._descriptions = [text(label or "") for label in self._about.column_labels]
        sets, text = self._label_sets() or (self._about.value_labels, text)
        self._labels = {
            name: {text(code): text(label) for code, label in sets.get(label_set, {}).items()}
            for name, label_set in self._about.variable_to_label.items()
        }

    def batches(self, positions: Sequence[int]) -> Iterator[Sequence[pl.Series]]:
        names = [self._names[at] for at in positions]
        columns, _, text = self._read(
            self._reader, self._path, usecols=names, disable_datetime_conversion=True
        )
        if not all(name in columns for name in names):  # a name that has to be decoded too
            columns, _, text = self._read(self._reader, self._path, disable_datetime_conversion=True)
        yield [self._column(name, columns[name], text) for name in names]

    def value_labels(self, position: int) -> Mapping[Any, str]:
        return self._labels.get(self._names[position], {})

    def description(self, position: int) -> str:
        return self._descriptions[position]

    def _label_sets(self) -> tuple[Mapping, Any] | None:
        """SAS keeps value labels in a catalog beside the table."""
        for catalog in (self._path.with_suffix(".sas7bcat"), self._path.with_name("formats.sas7bcat")):
            if self._program is SAS and self._about.variable_to_label and catalog.is_file():
                _, about, text = self._read("read_sas7bcat", catalog)
                return about.value_labels, text
        return None

    def _read(self, reader: str, path: Path, **options: Any) -> tuple[dict[str, list], Any, Any]:
        """The columns, the metadata, and a function that finishes decoding their text."""
        # One wrongly encoded label fails the whole file. Latin-1 keeps every byte, for `decoded` to judge.
        for encoding, text in (({}, lambda cell: cell), ({"encoding": "ISO-8859-1"}, _recoded)):
            try:
                with warnings.catch_warnings(action="ignore"):
                    read = getattr(self._library, reader)
                    columns, about = read(str(path), output_format="dict", **options, **encoding)
                return columns, about, text
            except Exception as error:  # of ReadStat, of pyreadstat, or of decoding
                cause = error
        raise InputError(
            f"{path} is damaged, or is not from {self._program.name} ({quoted(cause)}). Export it again."
        ) from cause

    def _column(self, name: str, cells: list, text: Any) -> pl.Series:
        stored, program = self._about.readstat_variable_types[name], self._program
        if stored == "string":
            return pl.Series([text(cell) or None for cell in cells], dtype=pl.String)
        numbers = pl.Series(cells, dtype=pl.Float64, strict=False)
        shown = self._about.original_variable_types[name] or ""
        if re.match(program.clock, shown):
            return times_of_day(numbers * program.tick)
        if re.match(program.timestamp, shown):
            return moments(numbers * program.tick - program.origin * DAY_SECONDS)
        if re.match(program.date, shown):
            return moments(numbers * program.day - program.origin * DAY_SECONDS)
        return numbers.cast(pl.Float32) if stored == "float" else numbers


@lru_cache(16)
def _header_crashes(reader: str, path: Path, modified: int) -> bool:
    """Some damaged headers crash pyreadstat, so another process tries each version of a file first."""
    child = subprocess.run([sys.executable, "-P", "-c", _READ_HEADER, reader, path], capture_output=True)
    return child.returncode not in (0, 1)


def _recoded(cell: Any) -> Any:
    return decoded(cell.encode("latin-1", "replace")) if isinstance(cell, str) else cell
