"""Any source's rows as Arrow arrays, built from its cells' buffers."""

import json
from collections.abc import Generator, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from batchwell.store.cells import Blobs, Cells, Ints, starts_of
from batchwell.store.columns import Array, Json, Label, Text, Timestamp
from batchwell.store.columns.base import FileType
from batchwell.store.errors import DataError
from batchwell.store.source import Source, naming_the_row
from batchwell.store.tables.arrow_types import TYPE_KEY, array_of, arrow_type, is_utf8, pa
from batchwell.store.tables.steps import chosen, steps
from batchwell.store.tables.table import Kind
from batchwell.store.threads import map_in_order

_SURROGATE = "has a lone surrogate, which Arrow cannot hold."


def to_table(source: Source, columns: Sequence[str] | None = None) -> "pa.Table":
    """`columns`, or all but `_id`. Each field's metadata holds its column type."""
    schema = schema_of(source, columns)
    return pa.Table.from_batches(list(batches(source, schema)), schema)


def to_reader(source: Source, columns: Sequence[str] | None = None) -> "pa.RecordBatchReader":
    """The same rows a few megabytes at a time, each read when it is asked for."""
    schema = schema_of(source, columns)
    made = map(partial(to_batch, source, schema), steps(source, schema.names))
    return pa.RecordBatchReader.from_batches(schema, made)


def schema_of(source: Source, columns: Sequence[str] | None) -> "pa.Schema":
    return pa.schema(_field(name, kind) for name, kind in chosen(source, columns).items())


def _field(name: str, kind: Kind) -> "pa.Field":
    try:
        pa.array([name, *(kind.names if isinstance(kind, Label) else ())], pa.string())
    except UnicodeEncodeError as error:
        raise DataError(f"Column {name!r}: The name {error.object!r} {_SURROGATE}") from None
    return pa.field(name, arrow_type(kind), metadata={TYPE_KEY: json.dumps(kind.to_json())})


def batches(source: Source, schema: "pa.Schema") -> Generator["pa.RecordBatch", None, None]:
    return map_in_order(partial(to_batch, source, schema), steps(source, schema.names))


def to_batch(source: Source, schema: "pa.Schema", rows: Ints) -> "pa.RecordBatch":
    return pa.record_batch([_column(source, name, rows) for name in schema.names], schema=schema)


def _column(source: Source, name: str, rows: Ints) -> "pa.Array":
    if name == "_id":
        return pa.array(source.ids(rows))
    read = partial(naming_the_row, source, name, partial(_present, source, name))
    if (nulls := source.nulls(name, rows)) is None:
        return read(rows)
    if not nulls.all():
        return read(rows[~nulls]).take(pa.array(np.cumsum(~nulls) - 1, mask=nulls))
    if isinstance(kind := source.schema[name], Label) and kind.names:
        return pa.DictionaryArray.from_arrays(pa.nulls(len(rows), pa.int32()), kind.names)
    return pa.nulls(len(rows), arrow_type(kind))


def _present(source: Source, name: str, rows: Ints) -> "pa.Array":
    kind = source.schema[name]
    if isinstance(kind, FileType):
        return pa.array(source.map_cells(name, rows, kind.file), pa.large_binary())
    return _from_cells(kind, source.cells(name, rows))


def _from_cells(kind: Kind, cells: Any) -> "pa.Array":
    if isinstance(kind, Label):
        if not kind.names:
            return pa.array(cells)
        return pa.DictionaryArray.from_arrays(cells.astype(np.int32), pa.array(kind.names))
    if isinstance(kind, Timestamp):
        return pa.array(cells).view(arrow_type(kind))
    if (array := array_of(kind)) is not None:
        return _numbers(array, cells)
    blobs = cells if isinstance(kind, Text | Json) else Json().encode(kind.originals(cells))
    buffers = [None, *map(pa.py_buffer, (starts_of(blobs.facts["size"]), blobs.end_to_end()))]
    texts = pa.Array.from_buffers(pa.large_string(), len(blobs), buffers)
    if not is_utf8(texts):
        raise DataError(f"The text {_SURROGATE}")
    return texts


def _numbers(kind: Array, cells: Cells) -> "pa.Array":
    flat = cells.end_to_end().view(kind.dtype) if isinstance(cells, Blobs) else cells.reshape(-1)
    array = pa.array(flat)
    for axis, side in reversed(list(enumerate(kind.shape))):
        if side is not None:
            array = pa.FixedSizeListArray.from_arrays(array, side)
            continue
        shapes = cast(Blobs, cells).facts["shape"].astype(np.int64)
        lengths = shapes[:, axis].repeat(shapes[:, :axis].prod(1))
        array = pa.LargeListArray.from_arrays(starts_of(lengths), array)
    return array
