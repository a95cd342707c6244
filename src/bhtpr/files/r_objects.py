"""R's own objects in an .rds or .RData file. The rdata package parses them, and runs no R code.

Its conversion to pandas is not used, as that converts every column and fails if any one does. The format is
described in "R Internals", section 1.8.
"""

import bz2
import gzip
import lzma
import re
import warnings
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from rdata.parser import RObject, parse_data
from rdata.parser._parser import parse_r_object_info
from rdata.parser._xdr import ParserXDR

from bhtpr.errors import InputError
from bhtpr.files.source import MAX_WHOLE_BYTES, decoded

_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZ": bz2.open, b"\xfd7": lzma.open}
_TEXT, _RAW, _BASE_NAMESPACE, _UNBOUND, _NULL = 9, 24, 250, 252, 254
_LATIN1_FLAG = 4
_info = cache(parse_r_object_info)


def load(path: Path) -> RValue:
    with path.open("rb") as file:
        opener = _OPENERS.get(file.read(2), open)
    with opener(path, "rb") as file:
        data = b"".join(piece for _ in range(MAX_WHOLE_BYTES // 2**24) if (piece := file.read(2**24)))
        if file.read(1):
            raise InputError(f"{path} unpacks to more than the limit of 2 GiB. Save it as Parquet or CSV.")
    with warnings.catch_warnings(action="ignore"):  # such as that it has no file name to go by
        if binary := re.match(rb"(RDX[23]\n)?X\n", data):
            parser = _Parser(
                memoryview(data)[binary.end() :], expand_altrep=False, altrep_constructor_dict={}
            )
            parsed = parser.parse_all()
            parser.check_complete()
        else:
            parsed = parse_data(data, expand_altrep=False)
    return RValue(parsed.object, parsed.extra.encoding or "cp1252")


class _Parser(ParserXDR):
    """Passes over what rdata refuses, and no study needs: raw bytes, and parts of fitted models."""

    def parse_int(self) -> int:
        if len(word := self.file.read(4)) < 4:
            raise EOFError("it is cut short")
        return int.from_bytes(word, signed=True)

    def parse_R_object(
        self, reference_list: Any = None, bytecode_rep_list: Any = None, info_int: int | None = None
    ) -> RObject:
        if info_int is None:
            flags = self.parse_int()
            if (kind := flags & 255) == _TEXT:  # several times as fast, and most objects are these
                length = self.parse_int()
                return RObject(_info(flags), self.parse_string(length) if length >= 0 else None, None)
            if kind == _RAW:
                self.parse_string(self.parse_int())
                if _info(flags).attributes:
                    self.parse_R_object(reference_list, bytecode_rep_list)
            if kind in (_RAW, _BASE_NAMESPACE, _UNBOUND):
                return RObject(_info(_NULL), None, None)
            self.file.seek(-4, 1)
        return super().parse_R_object(reference_list, bytecode_rep_list, info_int)


class RValue:
    """A parsed R object, seen through R's references and its compact forms of vectors (ALTREP)."""

    def __init__(self, parsed: Any, encoding: str) -> None:
        parsed = parsed.referenced_object or parsed
        self.kind, self._value, self._encoding = parsed.info.type.name, parsed.value, encoding
        self._parsed, self._attributes = parsed, parsed.attributes
        if self.kind == "ALTREP":
            form, state, self._attributes = parsed.value
            if state.info.type.name == "REAL":
                if RValue(form.value[0], encoding).symbol.startswith("compact_"):
                    size, first, step = state.value
                    self.kind, self._value = "REAL", first + step * np.arange(size)
            elif state.info.type.name in ("LIST", "VEC"):  # a wrapped vector, or numbers to be shown as text
                inner = RValue(state.value[0], encoding)
                self.kind, self._value = inner.kind, inner._value

    @property
    def symbol(self) -> str:
        return self._text(self._value) or ""

    @property
    def attributes(self) -> dict[str, RValue]:
        return self._pairs(self._attributes)

    @property
    def names(self) -> list[str]:
        return self.texts("names")

    @property
    def items(self) -> list[RValue]:
        return [RValue(item, self._encoding) for item in self._value] if self.kind == "VEC" else []

    @property
    def members(self) -> dict[str, RValue]:
        """Of a list by name or place, or of a saved workspace."""
        names = self.names or [""] * len(self.items)
        listed = enumerate(zip(names, self.items, strict=False), start=1)
        return self._pairs(self._parsed) | {name or str(place): item for place, (name, item) in listed}

    @property
    def is_vector(self) -> bool:
        return self.kind in ("LGL", "INT", "REAL", "STR")

    def texts(self, attribute: str) -> list[str]:
        found = self.attributes.get(attribute)
        cells: Any = found.vector() if found and found.is_vector else []
        return [
            "" if cell is None else f"{cell:.15g}" if type(cell) is float else str(cell) for cell in cells
        ]

    def vector(self) -> pl.Series:
        if self.kind == "STR":
            return pl.Series([self._text(cell) for cell in self._value], dtype=pl.String)
        values, is_missing = np.ma.getdata(self._value), np.ma.getmaskarray(self._value)
        if "integer64" in self.texts("class"):
            values = values.view(np.int64)
            is_missing = values == np.iinfo(np.int64).min
        elif self.kind == "REAL":
            is_missing = np.isnan(values)
        return pl.Series(values).set(pl.Series(is_missing), None)

    def _text(self, cell: Any) -> str | None:
        declared = "cp1252" if cell.info.gp & _LATIN1_FLAG else self._encoding
        return None if cell.value is None else decoded(cell.value, declared)

    def _pairs(self, pair: Any) -> dict[str, RValue]:
        found = {}
        while pair is not None and pair.info.type.name == "LIST" and pair.tag is not None:
            found[RValue(pair.tag, self._encoding).symbol] = RValue(pair.value[0], self._encoding)
            pair = pair.value[1]
        return found
