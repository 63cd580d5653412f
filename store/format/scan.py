"""Reads whole chunks, for a pass over a column. It needs none of a `Locator`'s bookkeeping."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from batchwell.store.cells import SLACK, Blobs, Bytes, Cells, Flags
from batchwell.store.columns.base import ColumnType
from batchwell.store.format.blocks import expand
from batchwell.store.format.chunks import Table, read_table, stored_type
from batchwell.store.format.locator import reads_at_once
from batchwell.store.format.manifest import Ref, totals
from batchwell.store.format.packs import damaged
from batchwell.store.native.scratch import aligned
from batchwell.store.pool import read_buffer
from batchwell.store.storage import Storage
from batchwell.store.storage.runtime import run_each


class Scanned(NamedTuple):
    """Consecutive cells, with a blank for each null. Integers may have a narrower dtype."""

    cells: Cells
    nulls: Flags | None

    def between(self, first: int, end: int) -> "Scanned":
        cells, part = self.cells, slice(first, end)
        if isinstance(cells, Blobs):
            cells = Blobs(cells.data, cells.starts[part], cells.facts[part])
        else:
            cells = cells[part]
        return Scanned(cells, None if self.nulls is None else self.nulls[part])


def scan(
    storage: Storage, column: ColumnType[Any], chunks: Sequence[Ref], *, lasting: bool
) -> Scanned:
    """All the cells of `chunks`, checked.

    `lasting` ones have mappings of their own. Once freed, malloc would keep that memory for the
    thread that happened to read them.
    """

    def empty(count: int, dtype: DTypeLike) -> NDArray[Any]:
        if not lasting:
            return np.empty(count, dtype)
        return np.ndarray(count, dtype, aligned(count * np.dtype(dtype).itemsize))

    at_once, tables = reads_at_once(storage), dict[int, Table]()
    # The tables come first, since they vouch for the sizes that are allocated below.
    run_each(
        lambda number: tables.setdefault(number, read_table(storage, column, chunks[number])),
        range(len(chunks)),
        at_once,
    )
    total, record = totals(chunks), column.record
    firsts = [0, *accumulate(chunk.cells for chunk in chunks)]
    offsets = [0, *accumulate(chunk.value_bytes for chunk in chunks)]
    records = empty(total.cells, record if column.varies else _holding(record, chunks))
    starts = empty(total.cells * column.varies, np.int64)
    data = empty(total.value_bytes * column.varies + SLACK, np.uint8)
    nulls = np.zeros(total.cells, bool) if total.nulls else None

    def read(number: int) -> None:
        chunk, table, part = chunks[number], tables.pop(number), slice(*firsts[number : number + 2])
        if nulls is not None and chunk.nulls:
            nulls[part] = table.nulls
        if table.facts is not None:
            records[part] = table.facts
            np.add(table.starts[:-1], offsets[number], starts[part])
            _read_values(storage, chunk, table, data[offsets[number] :])
        elif chunk.bounds and (narrow := stored_type(record, chunk.bounds)) != record:
            stored = records[part] if narrow == records.dtype else np.empty(chunk.cells, narrow)
            _read_values(storage, chunk, table, stored.view(np.uint8))
            low, high = chunk.bounds
            if low and stored.max() > high - low:  # The sum could wrap in a narrow `records`.
                raise damaged(storage, chunk.span.pack, int(table.offsets[0]))
            np.add(stored, records.dtype.type(low), records[part])
        else:
            _read_values(storage, chunk, table, records[part].reshape(-1).view(np.uint8))

    run_each(read, range(len(chunks)), at_once)
    return Scanned(Blobs(data, starts, records) if column.varies else records, nulls)


def _holding(record: np.dtype[Any], chunks: Sequence[Ref]) -> np.dtype[Any]:
    """The least unsigned type that holds all their integers, if it is less than `record`."""
    bounds = [chunk.bounds for chunk in chunks if chunk.bounds and chunk.bounds[0] >= 0]
    if len(bounds) < len(chunks):
        return record
    return stored_type(record, (0, max(high for _, high in bounds)))


def _read_values(storage: Storage, chunk: Ref, table: Table, out: Bytes) -> None:
    pack, first = chunk.span.pack, int(table.offsets[0])
    buffer = read_buffer(chunk.span.offset - first)[:-SLACK]
    storage.read_into(pack, first, buffer)
    stored, into, at, to = buffer.data, out.data, 0, 0
    blocks = zip(table.blocks.tolist(), table.sizes.tolist(), strict=True)
    for (_, length, checksum), size in blocks:
        if (block := expand(stored[at : at + length], checksum, size)) is None:
            raise damaged(storage, pack, first + at)
        into[to : to + size] = block
        at, to = at + length, to + size
