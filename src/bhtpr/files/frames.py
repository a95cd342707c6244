"""Polars and pandas frames, and Parquet files."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from bhtpr.files.source import BATCH_ROWS, Source, in_zone


class PolarsFrame(Source):
    def __init__(self, frame: pl.LazyFrame, first_row: int) -> None:
        self._frame, self.first_row = frame, first_row
        self.header = frame.collect_schema().names()

    def batches(self, positions: Sequence[int]) -> Iterator[Sequence[pl.Series]]:
        for batch in self._frame.select(pl.nth(positions)).collect().iter_slices(BATCH_ROWS):
            yield batch.get_columns()


class PandasFrame(Source):
    first_row = 0

    def __init__(self, frame: Any) -> None:
        indexed = [name for name in frame.index.names if name is not None and name not in frame.columns]
        self._frame = frame.reset_index(level=indexed) if indexed else frame
        self.header = [str(name) for name in self._frame.columns]

    def batches(self, positions: Sequence[int]) -> Iterator[Sequence[pl.Series]]:
        columns = [_from_pandas(self._frame.iloc[:, at]) for at in positions]
        for start in range(0, len(self._frame), BATCH_ROWS):
            yield [cells.slice(start, BATCH_ROWS) for cells in columns]


def _from_pandas(column: Any) -> pl.Series:
    """Convert without PyArrow, which Polars would need for pandas' text and nullable columns."""
    if column.dtype.kind == "M":
        utc = column if column.dt.tz is None else column.dt.tz_convert(None)
        return in_zone(pl.Series(utc.to_numpy().astype("datetime64[us]")), str(column.dt.tz or ""))
    if column.dtype.kind == "f":
        is_single = column.head(0).to_numpy(na_value=0).itemsize <= 4
        return pl.Series(column.to_numpy(dtype="f4" if is_single else "f8", na_value=float("nan")))
    if column.dtype.kind in "biu" and not column.hasnans:
        return pl.Series(column.to_numpy())
    try:
        codes, distinct = column.factorize()
    except TypeError, NotImplementedError:  # lists and the like
        return pl.repeat(None, len(column), dtype=pl.List(pl.Null), eager=True)
    texts = (str(cell).encode(errors="replace").decode() for cell in distinct.array)
    return pl.Series([*texts, None], dtype=pl.String).gather(codes)
