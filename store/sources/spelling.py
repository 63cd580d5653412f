"""What text in a label file or a folder's name stands for, however a program wrote it."""

import math
import re
import unicodedata
from decimal import Decimal
from typing import Any

from batchwell.store.columns import Array, ColumnType, Text
from batchwell.store.columns.base import Values

_EXPONENT = r"[eE][+-][0-9]{1,2}"
# Not 1.000, which may be a thousand.
_INTEGER = re.compile(rf"[+-]?[0-9]+(\.(?!000$)0+|(\.[0-9]+)?{_EXPONENT})?")
_NUMERAL = re.compile(rf"[+-]?[.,]?[0-9][0-9.,]*({_EXPONENT})?")
# Leading zeros and long runs of digits make a code, which a number would not give back.
_INT64 = re.compile(r"[+-]?(0|[1-9][0-9]{0,17})")
_FLOAT64 = re.compile(rf"[+-]?(((0|[1-9][0-9]{{0,14}})(\.[0-9]*)?|\.[0-9]+)({_EXPONENT})?|inf)")
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]+,(?![0-9]{3}$)[0-9]+")
_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null"})


def class_name(text: str) -> str:
    """One name, whether its accents are composed or, as macOS writes them, apart."""
    return unicodedata.normalize("NFC", text)


def likeness(name: str) -> str:
    """Equal for names that are probably one class, typed in two ways."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".")


def integer(text: str) -> int | None:
    """The whole number in `text`, also as pandas, numpy and spreadsheets write one."""
    if not _INTEGER.fullmatch(text):
        return None
    number = Decimal(text)
    return int(number) if abs(number) < 2**63 and number == int(number) else None


def is_numeral(text: str) -> bool:
    return bool(_NUMERAL.fullmatch(text))


def typed(values: list[str], *, decimal_comma: bool) -> tuple[ColumnType[Any], Values]:
    """A column as integers, or floats with NaN for gaps, or else as the text that it is."""
    if all(map(_INT64.fullmatch, values)):
        return Array("int64"), list(map(int, values))
    numbers = {text: text.lower() for text in set(values) if text.lower() not in _MISSING}
    has_points = any("." in text for text in numbers)
    if decimal_comma and not has_points and any(map(_DECIMAL_COMMA.fullmatch, numbers)):
        numbers = {text: number.replace(",", ".") for text, number in numbers.items()}
    if numbers and all(map(_FLOAT64.fullmatch, numbers.values())):
        return Array("float64"), [float(numbers.get(text, math.nan)) for text in values]
    return Text(), values
