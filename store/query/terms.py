"""What a filter is compiled into, and the rows that it is computed on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchwell.store.cells import Blobs, Flags, Ints
from batchwell.store.columns import ColumnType
from batchwell.store.source import Source


class Kind(StrEnum):
    CONDITION = "true or false"
    NUMBER = "a number"
    TEXT = "text"
    MOMENT = "a timestamp"
    BOXES = "boxes"


class Computed(NamedTuple):
    """The values of the rows that are not null, as an array or `Blobs`; and which rows are."""

    values: Any
    nulls: Flags | None = None

    def take(self, which: Ints) -> "Computed":
        if self.nulls is None:
            return Computed(self.values.take(which, axis=0))
        nulls, places = self.nulls[which], np.cumsum(~self.nulls) - 1
        return Computed(self.values.take(places[which[~nulls]], axis=0), nulls)

    def flags(self) -> Flags:
        """For a condition, which rows it is true of."""
        if self.nulls is None:
            return np.asarray(self.values, bool)
        flags = np.zeros(len(self.nulls), bool)
        flags[~self.nulls] = self.values
        return flags


class Bounds(NamedTuple):
    """How a condition is judged by the zones of one column."""

    column: str
    outcomes: Callable[[NDArray[Any], NDArray[Any]], tuple[Flags, Flags]]
    """Takes each zone's low and high. Gives where it may be true, and where it may be false."""


@dataclass(frozen=True)
class Term:
    """A checked part of a filter. It has a value for each row, or else is a constant."""

    kind: Kind
    compute: Callable[["Rows"], Computed]
    constant: Any = None
    name: str | None = None
    """With `column`, the column that the term is, if it is no more than that."""
    column: ColumnType[Any] | None = None
    bounds: Bounds | None = None
    is_float: bool = False
    may_fail: bool = False
    """Whether some values make it an error, so that it must see no row that was ruled out."""
    slow: bool = False
    """Whether it costs more for a row than picking that row out does."""

    @classmethod
    def of(cls, value: Any) -> "Term":
        kind = {bool: Kind.CONDITION, str: Kind.TEXT}.get(type(value), Kind.NUMBER)
        is_float = isinstance(value, float)
        return cls(kind, partial(_repeated, value), value, is_float=is_float)


def _repeated(value: Any, rows: "Rows") -> Computed:
    # Without a copy for each row, which a long text could not afford.
    return Computed(np.broadcast_to(value, len(rows)))


def applied(kind: Kind, function: Callable[..., Any], *operands: Term) -> Term:
    """`function` of the operands' values, and null wherever one of them is."""
    if all(term.constant is not None for term in operands):
        return Term.of(np.asarray(function(*(term.constant for term in operands))).item())

    def compute(rows: Rows) -> Computed:
        found = [t.compute(rows) if t.constant is None else Computed(t.constant) for t in operands]
        masks = [one.nulls for one in found if one.nulls is not None]
        nulls = reduce(np.logical_or, masks) if masks else None
        for at, term in enumerate(operands):
            if nulls is not None and found[at].nulls is not nulls and term.constant is None:
                found[at] = found[at].take(np.flatnonzero(~nulls))
        return Computed(function(*(one.values for one in found)), nulls)

    may_fail, slow = any(t.may_fail for t in operands), any(t.slow for t in operands)
    return Term(kind, compute, may_fail=may_fail, slow=slow)


@dataclass(frozen=True)
class Rows:
    """Some rows of a source. A column is read when a term first asks for it."""

    source: Source
    chosen: Ints | range
    _read: dict[tuple[str, bool], Computed] = field(default_factory=dict)
    _taken_from: tuple["Rows", Ints] | None = None

    def __len__(self) -> int:
        return len(self.chosen)

    @cached_property
    def positions(self) -> Ints:
        chosen = self.chosen
        return np.arange(chosen.start, chosen.stop) if isinstance(chosen, range) else chosen

    def take(self, which: Ints) -> "Rows":
        chosen = self.chosen
        positions = which + chosen.start if isinstance(chosen, range) else chosen.take(which)
        return Rows(self.source, positions, {}, (self, which))

    def ids(self) -> Computed:
        return Computed(self.source.ids(self.positions))

    def nulls(self, name: str) -> Flags:
        nulls = self.source.nulls(name, self.positions)
        return np.zeros(len(self), bool) if nulls is None else nulls

    def read(self, name: str, *, facts: bool = False) -> Computed:
        """A column's cells, or only their facts."""
        found = self._recalled((name, facts)) or (None if facts else self._scanned(name))
        if found is None:
            nulls = self.source.nulls(name, self.positions)
            present = self.positions if nulls is None else self.positions[~nulls]
            if len(present):
                values = (self.source.facts if facts else self.source.cells)(name, present)
            else:
                values = self.source.schema[name].no_cells()
                values = values.facts if facts and isinstance(values, Blobs) else values
            found = Computed(values, nulls)
        return self._read.setdefault((name, facts), found)

    def _scanned(self, name: str) -> Computed | None:
        rows = self.chosen
        if not (isinstance(rows, range) and (found := self.source.scan(name, rows[0], rows.stop))):
            return None
        cells, nulls = found
        if nulls is None or not nulls.any():
            return Computed(cells)
        return Computed(cells.take(np.flatnonzero(~nulls), axis=0), nulls)

    def _recalled(self, key: tuple[str, bool]) -> Computed | None:
        if key in self._read or self._taken_from is None:
            return self._read.get(key)
        whole, which = self._taken_from
        return None if (found := whole._recalled(key)) is None else found.take(which)
