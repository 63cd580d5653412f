"""How many rows have each class, and the filter that finds them."""

import keyword
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

import batchwell as bw
from batchwell.store.cells import Flags, Ints
from batchwell.store.columns import Schema
from batchwell.store.source import Source
from batchwell.viewer.catalog import Found

LISTED_CLASSES = 1000
STEP_ROWS = 1 << 14


def class_counts(found: Found, name: str, wanted: Callable[[], bool]) -> dict[str, Any]:
    """The chart of a column of labels or boxes. It gives up once it is no longer `wanted`."""
    if not isinstance(kind := found.rows.schema[name], bw.Label | bw.Boxes):
        raise bw.OptionError(f"Column {name!r} holds no classes.")
    counts = _counts(found.rows.source, name, wanted)
    bars = [
        _bar(found, name, kind, number) | {"rows": rows}
        for number, rows in counts.most_common(LISTED_CLASSES)
    ]
    return {"bars": bars, "unlisted": len(counts) - len(bars)}


def example_filter(schema: Schema) -> str:
    """One that works on these columns."""
    named = (name for name, kind in schema.items() if getattr(kind, "names", None))
    return "_id < 100" if (name := next(named, None)) is None else _filter(name, schema[name], 0)


def _counts(source: Source, name: str, wanted: Callable[[], bool]) -> Counter[int | None]:
    counts = Counter[int | None]()
    for at in range(0, len(source), STEP_ROWS):
        if not wanted():
            break
        rows = np.arange(at, min(at + STEP_ROWS, len(source)))
        if (nulls := source.nulls(name, rows)) is not None:
            counts[None] += int(nulls.sum())
            rows = rows[~nulls]
        if len(rows):
            numbers, times = np.unique(_classes(source, name, rows), return_counts=True)
            counts.update(dict(zip(numbers.tolist(), times.tolist(), strict=True)))
    return counts


def _classes(source: Source, name: str, rows: Ints) -> Ints:
    """Each row's classes, once each, so that a count is that of the rows that its filter finds."""
    cells: Any = source.cells(name, rows)
    if not isinstance(kind := source.schema[name], bw.Boxes):
        return np.asarray(cells)
    owners, labels = kind.classes_of(cells)
    order = labels.argsort(kind="stable")
    owners, labels = owners[order], labels[order]
    is_first: Flags = (np.diff(owners, prepend=-1) != 0) | (np.diff(labels, prepend=0) != 0)
    return labels[is_first]


def _bar(found: Found, name: str, kind: bw.Label | bw.Boxes, number: int | None) -> dict[str, Any]:
    text, colour = (None, None) if number is None else found.of.classes.of(kind, number)
    return {"text": text, "colour": colour, "filter": _filter(name, kind, number)}


def _filter(name: str, kind: Any, number: int | None) -> str:
    column = name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"
    if number is None:
        return f"{column} is None"
    value = repr(kind.names[number] if kind.names else number)
    return f"{column} == {value}" if isinstance(kind, bw.Label) else f"{value} in {column}"
