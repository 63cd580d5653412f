"""Rows as plain values, for people to look at. Large values are described, and not read."""

from typing import Any

import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.columns.base import FileType, Values
from batchwell.store.nulls import around_nulls, each_of
from batchwell.store.source import Source

SHOWN_NUMBERS = 16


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


def _summarised(source: Source, name: str, rows: Ints) -> Values:
    if not len(rows):
        return []
    if isinstance(type := source.schema[name], FileType):
        return [_described(type, facts) for facts in source.facts(name, rows)]
    return list(map(_plain, each_of(type.originals(source.cells(name, rows)))))


def _described(type: FileType, facts: Any) -> str:
    size = f" {facts['width']}x{facts['height']}" if "width" in facts.dtype.names else ""
    return f"<{type.__class__.__name__}{size}, {facts['size']:,} bytes>"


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
