"""What the text of a CSV's cells stands for, and how text is kept from becoming a formula."""

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwell.store.columns import Array, ColumnType, Text, Timestamp
from batchwell.store.columns.base import wrong_kind

MISSING = frozenset(
    spelling for word in ("", "NA", "N/A", "#N/A", "NULL") for spelling in (word, word.lower())
) | {"Null", "None", "<NA>", "NaT"}
"""Nulls among numbers, bools and moments. Among text, only an empty cell is one."""

_EXPONENT = r"(?:[eE][+-][0-9]{1,3})?"  # Not 12e3, which is more often a code.
# So are leading zeros, long runs of digits and telephone numbers, which no number gives back.
_SIGN = r"(?:-|\+(?![0-9]{8}))?"
_INTEGER = rf"{_SIGN}(?:0|[1-9][0-9]{{0,17}})"
_FLOAT = (
    rf"{_SIGN}(?:(?:(?:0|[1-9][0-9]{{0,15}})\.[0-9]*|0|[1-9][0-9]{{0,14}}|\.[0-9]+){_EXPONENT}"
    r"|(?i:inf|infinity|nan))"
)
_BOOL = r"(?i:true|false)"
_MOMENT = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?(?:Z|[+-]\d\d(?::?\d\d)?)?)?"
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]+,(?![0-9]{3}$)[0-9]+")  # 1,250 may be a thousand.
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}")

_FORMULA = r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]"
_SPELLINGS = (_INTEGER, _FLOAT, _DECIMAL_COMMA.pattern, _BOOL, _MOMENT)
_TYPED = "|".join([*_SPELLINGS, *map(re.escape, sorted(MISSING))])
_GUARDED = re.compile(rf"'+(?:{_FORMULA}|(?:{_TYPED})\Z)")
_RISKY = re.compile(rf"{_FORMULA}|\Z|{_GUARDED.pattern}")
_MISTAKEN = re.compile(rf"{_RISKY.pattern}|(?:{_TYPED})\Z")


def guarded(text: str, *, among_numbers: bool = False) -> str:
    """`text`, after the apostrophe with which spreadsheets mark text, where it needs one."""
    return f"'{text}" if (_MISTAKEN if among_numbers else _RISKY).match(text) else text


def unguarded(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and _GUARDED.match(cell) else cell


def is_plain_text(text: str) -> bool:
    """Whether one such value makes its whole column read as text."""
    return not _MISTAKEN.match(text) and not re.fullmatch(r"[0-9,eE+-]+", text)


def type_of(cells: Sequence[str]) -> ColumnType[Any]:
    """The type that holds all of `cells`, none of which is missing."""
    lines = "\n".join(cells) + "\n"
    if not cells or lines.count("\n") > len(cells):
        return Text()
    for pattern, dtype in ((_INTEGER, "int64"), (_FLOAT, "float64"), (_BOOL, "bool")):
        if _all_are(pattern, lines):
            return Array(dtype)
    if _all_are(_MOMENT, lines):
        return Timestamp("ns" if re.search(r"\.\d{7}", lines) else "us")
    return Text()


def _all_are(pattern: str, lines: str) -> bool:
    # One match for the whole column is several times as fast as one for each cell.
    return re.fullmatch(rf"(?:{pattern}\n)*+", lines, re.ASCII) is not None


def with_points(cells: list[str], separator: str) -> list[str]:
    """`cells`, with points for any decimal commas. Empty if their points may mark thousands."""
    if separator == ",":
        return cells
    if pointed := [cell for cell in cells if "." in cell]:
        return [] if separator == ";" and all(map(_THOUSANDS.fullmatch, pointed)) else cells
    if not any(map(_DECIMAL_COMMA.fullmatch, cells)):
        return cells
    return [cell.replace(",", ".") for cell in cells]


def numbers_in(cells: Sequence[str], dtype: object) -> NDArray[Any]:
    """The values of cells for which `type_of` gave an `Array` of `dtype`."""
    if dtype == "bool":
        return np.array([cell[0] in "tT" for cell in cells], bool)
    return np.fromiter(map(int if dtype == "int64" else float, cells), str(dtype), len(cells))


def numbers_in_lines(lines: str, separator: str) -> NDArray[Any] | None:
    """The numbers of a column that has one on every line, and no doubt about its points."""
    if _all_are(_INTEGER, lines):
        return np.fromstring(lines, np.int64, sep="\n")
    signed_nan = "-n" in lines or "-N" in lines  # numpy would drop its sign.
    if separator != ";" and not signed_nan and _all_are(_FLOAT, lines):
        return np.fromstring(lines, np.float64, sep="\n")
    return None


def from_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise wrong_kind("JSON", text) from None
