"""Terms that read a column. A mistake is an `OptionError`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any, Protocol, runtime_checkable

import numpy as np

from batchwell.store.cells import Records
from batchwell.store.columns import Array, Boxes, ColumnType, Embedding, Label, Text, Timestamp
from batchwell.store.errors import OptionError, suggest
from batchwell.store.query.terms import Bounds, Computed, Kind, Rows, Term, applied

_NARROW_BYTES = 64


@runtime_checkable
class _HasAttributes(Protocol):
    attributes: tuple[str, ...]

    def attribute(self, name: str, facts: Records) -> Any: ...


def itself(name: str, column: ColumnType[Any]) -> Term:
    """The column itself, if a filter can use its values as they are."""
    match column:
        case Label():
            term = _cells(name, column, Kind.NUMBER)
        case Timestamp():
            term = _cells(name, column, Kind.MOMENT)
        case Text():
            term = _cells(name, column, Kind.TEXT)
        case Boxes():
            term = _cells(name, column, Kind.BOXES)
        # HDF5 files for Caffe hold their labels in the shape (N, 1), or (N, 1, 1, 1).
        case Array() if set(column.shape) <= {1}:
            term = element(name, column, [0] * len(column.shape))
        case _:
            raise OptionError(
                f"It is {column}, and a filter needs one number or text a row. "
                f"Use {_uses(name, column)}."
            )
    flags = Bounds(name, lambda low, high: (high, ~low)) if term.kind == Kind.CONDITION else None
    return replace(term, name=name, column=column, bounds=flags)


def element(name: str, column: ColumnType[Any], index: Sequence[int]) -> Term:
    if not isinstance(column, Array | Embedding) or column.varies:
        raise OptionError(f"Only an array of a fixed shape has an index, and {name!r} is {column}.")
    shape, dtype = column.record.shape, column.record.base
    if len(index) != len(shape) or any(not -n <= i < n for i, n in zip(index, shape, strict=True)):
        raise OptionError(f"That is not one number of {name!r}, whose shape is {shape}.")
    kind = Kind.CONDITION if dtype.kind == "b" else Kind.NUMBER
    term = applied(kind, itemgetter((slice(None), *index)), _cells(name, column, kind))
    return replace(term, is_float=dtype.kind == "f")


def attribute(name: str, column: ColumnType[Any], wanted: str) -> Term:
    if wanted not in (known := _attributes(column)):
        hint = suggest(wanted, known) if known else "Only images, video and the like have any."
        raise OptionError(f"Column {name!r} has no attribute {wanted!r}. {hint}")
    if isinstance(column, _HasAttributes):
        return _fact(name, partial(column.attribute, wanted))
    return _fact(name, itemgetter(wanted))


def length(name: str, column: ColumnType[Any]) -> Term | None:
    """What `len` gives for a row's value, if its facts tell."""
    fields = column.record.names or ()
    if "count" in fields:
        return _fact(name, itemgetter("count"))
    return _fact(name, lambda facts: facts["shape"][:, 0]) if "shape" in fields else None


def is_null(name: str) -> Term:
    return Term(Kind.CONDITION, lambda rows: Computed(rows.nulls(name)))


def is_missing(term: Term, *, nan: bool) -> Term:
    """Whether `term` is null; or with `nan`, null or NaN."""

    def compute(rows: Rows) -> Computed:
        values, nulls = term.compute(rows)
        with_nan = nan and isinstance(values, np.ndarray) and values.dtype.kind == "f"
        present = ~np.isnan(values) if with_nan else np.ones(len(values), bool)
        return Computed(~Computed(present, nulls).flags())

    return Term(Kind.CONDITION, compute, may_fail=term.may_fail, slow=term.slow)


def _cells(name: str, column: ColumnType[Any], kind: Kind) -> Term:
    slow = column.varies or column.record.itemsize > _NARROW_BYTES
    return Term(kind, lambda rows: rows.read(name), slow=slow)


def _fact(name: str, pick: Callable[[Records], Any]) -> Term:
    # Slow, because a source that is read in place opens each file for its facts.
    facts = Term(Kind.NUMBER, lambda rows: rows.read(name, facts=True), slow=True)
    return applied(Kind.NUMBER, pick, facts)


def _attributes(column: ColumnType[Any]) -> Sequence[str]:
    if isinstance(column, _HasAttributes):
        return column.attributes
    return [fact for fact in ("width", "height") if fact in (column.record.names or ())]


def _uses(name: str, column: ColumnType[Any]) -> str:
    uses = [f"{name}.{fact}" for fact in _attributes(column)]
    uses += [f"len({name})"] if length(name, column) else []
    uses += [f"{name}{[0] * len(column.record.shape)}"] if column.record.shape else []
    return " or ".join(uses or [f"{name} is None, or a function as the filter"])
