"""Every error that batchwell raises. Each is also the built-in that a caller would expect."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from types import MappingProxyType
from typing import Self


class Error(Exception):
    """The base of all batchwell errors."""

    def __str__(self) -> str:
        # KeyError would show the message in quotes.
        return str(self.args[0]) if self.args else ""

    def within(self, place: str) -> Self:
        """The same error, led by the place where it arose."""
        return type(self)(f"{place}: {self}")


class NotFoundError(Error, FileNotFoundError):
    """There is no such dataset, version or source."""


class ExistsError(Error, FileExistsError):
    """The destination already holds data."""


class ColumnError(Error, KeyError):
    """There is no such column."""


class RowError(Error, IndexError):
    """There is no such row."""


class OptionError(Error, ValueError):
    """An argument is wrong, or does not go with another."""


class DataError(Error, ValueError):
    """A value or an input file is not what its column or format takes."""


class CorruptDataError(Error, OSError):
    """Stored bytes are not the bytes that were written."""


class StorageError(Error, OSError):
    """The storage could not be read or written."""


class MissingObjectError(StorageError):
    """A version names an object that is not there."""


class ConflictError(Error, RuntimeError):
    """A write or a merge cannot land on what was committed first."""

    cells: Mapping[str, list[int]] = MappingProxyType({})
    """For each column, the ids of the rows that both sides changed."""
    columns: Sequence[str] = ()
    """The columns that both sides defined differently."""


class ReadOnlyError(Error, PermissionError):
    """This version, or this finished write, cannot be changed."""


class TransformError(Error, RuntimeError):
    """A transform failed on a sample."""


class MissingExtraError(Error, ImportError):
    """An optional dependency is not installed."""

    @classmethod
    def of(cls, extra: str) -> "MissingExtraError":
        return cls(
            f"This needs batchwell's {extra!r} extra. "
            f'In the batchwell folder, run: pip install ".[{extra}]"'
        )


def suggest(name: object, known: Iterable[str]) -> str:
    """The sentence that follows "there is no `name`": the nearest known name, or a few of them."""
    if not (names := list(known)):
        return "It has none."
    if close := difflib.get_close_matches(str(name), names, n=1):
        return f"Did you mean {close[0]!r}?"
    more = f" and {len(names) - 10} more" if len(names) > 10 else ""
    return f"Choose from {', '.join(map(repr, names[:10]))}{more}."


def whole(option: str, value: object, low: int = 1, high: int = 2**63 - 1) -> int:
    """`value` as an int, if it is a whole number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        is_open = high >= 2**63 - 1 and not (isinstance(value, Integral) and int(value) > high)
        limits = f"of at least {low}" if is_open else f"from {low} to {high}"
        raise OptionError(f"{option} must be a whole number {limits}, not {value!r}.")
    return int(value)


def one_of(option: str, value: object, choices: Iterable[str]) -> None:
    """Refuses a `value` that is not among `choices`."""
    if value not in (known := list(choices)):
        raise OptionError(f"{option} cannot be {value!r}. {suggest(value, known)}")
