"""What a filter is compiled into, and the rows that it is computed on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwell.store.cells import Ints
from batchwell.store.columns import Label
from batchwell.store.source import Source


class Kind(StrEnum):
    CONDITION = "true or false"
    NUMBER = "a number"
    TEXT = "text"


@dataclass(frozen=True)
class Term:
    """A checked part of a filter. It computes an array with a value a row, or else a constant."""

    kind: Kind
    compute: Callable[["Rows"], Any]
    constant: Any = None
    label: Label | None = None
    """The column's type, if the term is a column of labels."""

    @classmethod
    def of(cls, value: bool | int | float | str) -> "Term":
        kind = {bool: Kind.CONDITION, str: Kind.TEXT}.get(type(value), Kind.NUMBER)
        return cls(kind, lambda _: value, value)


@dataclass(frozen=True)
class Rows:
    """Some rows of a source. A column is read when a term first asks for it."""

    source: Source
    positions: Ints
    _read: dict[str, NDArray[Any]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.positions)

    def where(self, condition: Term) -> NDArray[np.bool_]:
        return np.broadcast_to(condition.compute(self), len(self))

    def take(self, which: Ints) -> "Rows":
        read = {name: values[which] for name, values in self._read.items()}
        return Rows(self.source, self.positions[which], read)

    def ids(self) -> Ints:
        return self.source.ids(self.positions)

    def values(self, name: str) -> NDArray[Any]:
        """A column of numbers, or of text as objects."""
        if name not in self._read:
            column = self.source.schema[name]
            values = column.decode(self.source.cells(name, self.positions))
            self._read[name] = np.asarray(values, object if column.varies else None)
        return self._read[name]

    def facts(self, name: str) -> NDArray[Any]:
        if name not in self._read:
            self._read[name] = self.source.facts(name, self.positions)
        return self._read[name]
