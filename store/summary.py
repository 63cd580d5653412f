"""Rows as plain values, for people to look at. Large values are described, and not read."""

import json
import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.columns import Boxes, Json
from batchwell.store.columns.base import FileType, Values
from batchwell.store.errors import (
    CorruptDataError,
    DataError,
    MissingExtraError,
    MissingObjectError,
)
from batchwell.store.nulls import around_nulls, each_of
from batchwell.store.source import Source

SHOWN_NUMBERS = 16
LONG_BYTES = 1 << 18


def summaries(source: Source) -> list[dict[str, Any]]:
    """Every row, led by its id, in values that JSON takes. Labels are given by name."""
    rows = np.arange(len(source))
    columns = {"_id": source.ids(rows).tolist()}
    for name in source.schema if len(rows) else ():
        columns[name] = around_nulls(
            source.nulls(name, rows),
            rows,
            lambda some: _summarised(source, name, some),  # noqa: B023
        )
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def texts(source: Source, name: str, rows: Ints, *, indent: int | None = None) -> list[str]:
    """Cells that are not null, as text. Boxes are counted by class."""
    if isinstance(type := source.schema[name], Boxes):
        return [_tally(row["labels"]) for row in type.originals(source.cells(name, rows))]  # type: ignore[arg-type]
    indent = indent if isinstance(type, Json) else None
    return [
        value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=indent)
        for value in _summarised(source, name, rows)
    ]


def each_or_error(
    source: Source, name: str, rows: Ints, read: Callable[[Ints], Values]
) -> list[Any]:
    """What `read` gives for each row of a column: but None for a null, and a bad cell's error."""
    try:
        nulls = source.nulls(name, rows)
        return list(around_nulls(nulls, rows, lambda some: list(read(some)) if len(some) else []))
    except (CorruptDataError, DataError, MissingExtraError, MissingObjectError) as error:
        if len(rows) <= 1:
            return [error] * len(rows)
    halves = np.array_split(rows, 2)
    return [cell for half in halves for cell in each_or_error(source, name, half, read)]


def _summarised(source: Source, name: str, rows: Ints) -> Values:
    if not len(rows):
        return []
    if isinstance(type := source.schema[name], FileType):
        return [_described(type, facts) for facts in source.facts(name, rows)]
    if math.prod(type.record.shape) > SHOWN_NUMBERS:
        return [f"<{type.record.base} {type.record.shape}>"] * len(rows)
    # Long values are read one at a time, so that only one is ever in memory.
    steps = np.split(rows, len(rows) if source.row_bytes(name) > LONG_BYTES else 1)
    return [_plain(v) for some in steps for v in each_of(type.originals(source.cells(name, some)))]


def _described(type: FileType, facts: Any) -> str:
    size = f" {facts['width']}x{facts['height']}" if "width" in facts.dtype.names else ""
    time = f", {facts['duration']:.1f} s" if "duration" in facts.dtype.names else ""
    # A cell also holds the file's index. Pixels that came as an array have no file.
    file_bytes = ("file_bytes" in facts.dtype.names and facts["file_bytes"]) or facts["size"]
    return f"<{type.__class__.__name__}{size}{time}, {file_bytes:,} bytes>"


def _tally(labels: Values) -> str:
    counts = Counter(map(str, labels)).most_common()
    return ", ".join(f"{name} ({count})" for name, count in counts) or "no boxes"


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, "auto", "UTC"))
    if isinstance(value, np.ndarray):
        small = value.size <= SHOWN_NUMBERS
        return list(map(_plain, value)) if small else f"<{value.dtype} {value.shape}>"
    if isinstance(value, np.floating):  # By its shortest text, so that float32's 0.1 is 0.1.
        return float(str(value)) if np.isfinite(value) else str(value)
    return value.item() if isinstance(value, np.generic) else value
