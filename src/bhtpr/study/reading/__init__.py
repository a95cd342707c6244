"""From a table, as people save it, to ordered and linked rows."""

from bhtpr.study.reading.tables import read_records

__all__ = ["read_records"]
