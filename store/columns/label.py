"""Columns of class labels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Never, Self

import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.columns.array import exactly
from batchwell.store.columns.base import ColumnType, Values
from batchwell.store.errors import DataError, OptionError, ReadOnlyError, suggest


class _Names(list[str]):
    """A list that cannot change, since every version that has these classes shares it."""

    def _refuse(self, *_: object, **__: object) -> Never:
        raise ReadOnlyError("A column's class names cannot be changed. Take a copy with list().")

    append = extend = insert = pop = remove = clear = sort = reverse = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return _Names, (list(self),)


@dataclass(frozen=True, repr=False)
class Label(ColumnType[Ints]):
    """A class a row, written as its name or number and read as its number.

    `Label(names)` refuses any other name, unless `grow=True`. `Label()` learns from what is first
    written: integers keep their values, and new names take the next numbers, in sorted order.
    """

    names: Sequence[str] = ()
    grow: bool | None = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        # A set has no order, and the order of a dict's keys need not be that of its numbers.
        ordered = np.iterable(self.names) and not isinstance(
            self.names, str | set | frozenset | Mapping
        )
        names = tuple(self.names) if ordered else ()
        kinds = set(map(type, names))
        if not ordered or not all(issubclass(kind, str) for kind in kinds):
            raise OptionError(f"Class names are a list of strings, not {self.names!r}.")
        if len(set(names)) < len(names):
            raise OptionError(f"The class name {Counter(names).most_common(1)[0][0]!r} repeats.")
        grow = not names if self.grow is None else bool(self.grow)
        self._set(names=_Names(names if kinds == {str} else map(_text, names)), grow=grow)

    @property
    def varies(self) -> bool:
        return False

    @property
    def record(self) -> np.dtype[Any]:
        return np.dtype("<i8")

    @property
    def rows_per_step(self) -> int:
        return 1 << 16

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.names)}

    def widened(self, values: Values) -> Self:
        if not self.grow:
            return self
        if new := _names_among(values).difference(self._numbers):
            return replace(self, names=[*self.names, *sorted(new)])
        # Once plain integers are stored, a name could only take one of their numbers.
        return self if self.names else replace(self, grow=False)

    def encode(self, values: Values) -> Ints:
        if names := _names_among(values):
            if unknown := names.difference(self._numbers):
                hint = suggest(min(unknown), self.names) if self.names else "It holds integers."
                raise DataError(f"{min(unknown)!r} is not a class of this column. {hint}")
            values = [self._numbers[value] if isinstance(value, str) else value for value in values]
        numbers = exactly(values, np.int64)
        if numbers.ndim != 1:
            raise DataError(f"Expected one label a row, not shape {numbers.shape[1:]}.")
        if self.names and (outside := numbers[(numbers < 0) | (numbers >= len(self.names))]).size:
            raise DataError(f"{outside[0]} is not a class: there are {len(self.names)}, from 0.")
        return numbers

    def decode(self, cells: Ints) -> Ints:
        return cells

    def originals(self, cells: Ints) -> Values:
        return [self.names[number] for number in cells.tolist()] if self.names else cells

    def united(self, other: ColumnType[Any]) -> Self | None:
        if not isinstance(other, Label):
            return None
        if other is self:
            return self
        # Their order is kept, so that where only they have learnt names, their numbers stand.
        new = [name for name in other.names if name not in self._numbers]
        if new or other._holds_integers:
            if not self.grow or (self.names and not new):
                return self if self.reads(other) else None
            return replace(self, names=[*self.names, *new], grow=bool(new))
        return self

    def reads(self, other: ColumnType[Any]) -> bool:
        if not isinstance(other, Label):
            return False
        if other._holds_integers:
            return self._holds_integers
        return self.names[: len(other.names)] == other.names

    @property
    def _holds_integers(self) -> bool:
        return not self.names and not self.grow


def _text(name: str) -> str:
    """As plain text. `str` would give an enum's member as "Class.MEMBER", and not its value."""
    return str.__str__(name)


def _names_among(values: Values) -> set[str]:
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        return set()
    return {_text(value) for value in values if isinstance(value, str)}
