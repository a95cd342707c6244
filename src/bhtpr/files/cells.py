"""What one cell of a table means. Whole columns and single live values go by these same rules."""

import math
import re
import unicodedata
from collections.abc import Hashable
from decimal import Decimal
from numbers import Real
from string import ascii_lowercase
from typing import Any, NamedTuple

# What a failed formula leaves in a CSV file: from Excel in six languages, LibreOffice and Google Sheets.
ERROR_CELLS = frozenset(
    {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!", "#error!"}
    | {"#nv", "#wert!", "#bezug!", "#zahl!", "#valeur!", "#nom?", "#nombre!", "#nul!"}
    | {"#n/d", "#¡div/0!", "#¡valor!", "#¡ref!", "#¿nombre?", "#¡num!", "#valor!", "#nome?", "#núm!"}
    | {"#n/b", "#deel/0!", "#waarde!", "#verw!", "#naam?", "#getal!"}
    | {f"err:{code}" for code in range(501, 541)}
)
# How R, pandas, databases, SAS and Stata write "no value". The last two also have .a to .z.
MISSING_TEXT = ERROR_CELLS | {"", ".", "na", "n/a", "<na>", "nan", "nat", "null"}
MISSING_TEXT |= {f".{letter}" for letter in ascii_lowercase}
THOUSANDS_OR_DECIMALS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
# Text that a spreadsheet would run as a formula. We write it behind an apostrophe.
FORMULA = r"'*[=+\-@\t\r]"

_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?")
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}([, ])[0-9]{3}(\1[0-9]{3})*(\.[0-9]*)?")
_MARKED = re.compile(r"[-+]?[0-9]*[.,][0-9.,]*[0-9]")
_GUARD = re.compile(f"^'(?={FORMULA})")
_SWAP_MARKS = str.maketrans(",.", ".,")


class Notation(NamedTuple):
    """How a table writes numbers. 1,234 is read as a thousand only if the user stated the mark."""

    decimal_mark: str | None = "."  # None: the table leaves it in doubt
    stated: bool = False


PLAIN = Notation()


def unguarded(text: str) -> str:
    return _GUARD.sub("", text) if text.startswith("'") else text


def meaning(cell: Any, notation: Notation = PLAIN) -> Hashable:
    """A float for a number or a yes/no, else the text without case and padding. Empty cells give "".

    So 1, 1.0, "1", "TRUE" and "yes" all mean the same.
    """
    if cell is None:
        return ""
    if not isinstance(cell, str):
        if not isinstance(cell, float | int | Real | Decimal):
            return meaning(str(cell))
        try:
            number = float(cell)
        except OverflowError:
            return math.inf
        return "" if math.isnan(number) else number
    text = unicodedata.normalize("NFKC", unguarded(cell)).strip().casefold().replace("−", "-")
    digits = text.translate(_SWAP_MARKS) if notation.decimal_mark == "," else text
    grouped = _GROUPED.fullmatch(digits)
    if grouped and (notation.stated or grouped[1] == " " or "." in digits):
        digits = digits.replace(grouped[1], "")
    if _NUMBER.fullmatch(digits) and (notation.decimal_mark or "." not in digits):
        return float(digits)
    if not notation.stated and _NUMBER.fullmatch(text) and not THOUSANDS_OR_DECIMALS.fullmatch(text):
        return float(text)  # 1.5 can mean nothing else, whatever the table's other numbers look like
    return _TRUTH.get(text, text)


def number(cell: Any, missing: frozenset = MISSING_TEXT, notation: Notation = PLAIN) -> float:
    """The cell as a finite number, or NaN if it is missing. A ValueError says what is wrong with it."""
    value = meaning(cell, notation)
    if value in missing:
        return math.nan
    if isinstance(value, float) and math.isfinite(value):
        return value
    if has_doubtful_mark(value):
        raise ValueError(
            "could have a decimal mark or a thousands separator. Write numbers as 1234.5, or set "
            'decimal_mark = "," or "." under [table] in the study file.'
        )
    raise ValueError("is not a finite number. Correct it, empty it, or list it as a missing-value marker.")


def has_doubtful_mark(value: Hashable) -> bool:
    """Whether a cell's meaning would be a number, if only its commas and points could be told apart."""
    return isinstance(value, str) and _MARKED.fullmatch(value) is not None


def is_numeral(cell: Any) -> bool:
    """Whether it is written as a number, which "yes" is not."""
    return _NUMBER.fullmatch(str(cell).strip()) is not None


def as_text(cell: Any) -> str:
    """With 7.0 as "7"."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e21 else cell)


def quoted(cell: Any) -> str:
    """A cell for a message: short, and with no character that a terminal would act on."""
    if cell is None:
        return "an empty cell"
    text = as_text(cell)
    return f'"{printable(text[:60])}{"..." if len(text) > 60 else ""}"'


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
