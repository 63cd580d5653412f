"""What text in a label file or a folder's name stands for, however a program wrote it."""

import re
import unicodedata
from decimal import Decimal

_EXPONENT = r"[eE][+-][0-9]{1,2}"
# Not 1.000, which may be a thousand.
_INTEGER = re.compile(rf"[+-]?[0-9]+(\.(?!000$)0+|(\.[0-9]+)?{_EXPONENT})?")
_NUMERAL = re.compile(rf"[+-]?[.,]?[0-9][0-9.,]*({_EXPONENT})?")


def class_name(text: str) -> str:
    """One name, whether its accents are composed or, as macOS writes them, apart.

    The first name of a file still has its byte-order mark, if a shell or `open` read the file.
    """
    return unicodedata.normalize("NFC", text.removeprefix("\ufeff"))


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
