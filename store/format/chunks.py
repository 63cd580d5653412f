"""Chunks: consecutive cells of one column, as blocks followed by a table that describes them."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchwell.store.cells import Blobs, Buffer, Cells, Flags, Ints, Records, starts_of
from batchwell.store.columns.base import ColumnType
from batchwell.store.format.blocks import MAX_RATIO, WORTH, checksum, compress
from batchwell.store.format.manifest import Ref
from batchwell.store.format.packs import PackWriter
from batchwell.store.format.parsing import expect
from batchwell.store.storage import Storage

BLOCK_BYTES = 16 << 10
CHUNK_CELLS = 1 << 16
NUMBERS_WORTH = 1 / 2
"""Single numbers are small anyway, and expanding them would be most of a filter's time."""
RETRY_BLOCKS = 8
"""Numbers that do not compress, such as most floats, are tried again only this often."""
BLOCK = np.dtype([("cells", "<u4"), ("stored_bytes", "<u4"), ("checksum", "<u8")])
_NONE = np.empty(0, np.int64)
_AGREEING = "a chunk's table that agrees with its manifest"
_HOLDING = "blocks that can hold their cells"


class ChunkWriter:
    """Cuts one column's cells into chunks as they arrive."""

    def __init__(self, column: ColumnType[Any], packs: PackWriter) -> None:
        self._column, self._packs = column, packs
        self._chunks: list[Ref] = []
        self._start()

    def _start(self) -> None:
        self._values, self._facts, self._nulls = bytearray(), bytearray(), bytearray()

    def add(self, cells: Cells, nulls: Flags | None = None) -> None:
        """Copies `cells` in. With `nulls`, they go in the places that are not null."""
        if nulls is None:
            nulls = np.zeros(len(cells), bool)
        else:
            cells = _with_blanks(cells, nulls)
        starts: Any
        if isinstance(cells, Blobs):
            data, starts = cells.end_to_end(), starts_of(cells.facts["size"])
        else:
            data = np.ascontiguousarray(cells).reshape(-1).view(np.uint8)
            starts = range(0, len(data) + 1, self._column.record.itemsize)
        at = 0
        while at < len(cells):
            room = self._column.chunk_bytes - len(self._values)
            filled = bisect_left(starts, starts[at] + room, at)
            end = min(filled, len(cells), at + CHUNK_CELLS - len(self._nulls))
            self._values += data[starts[at] : starts[end]].data
            if isinstance(cells, Blobs):
                self._facts += cells.facts[at:end].tobytes()
            self._nulls += nulls[at:end].tobytes()
            at = end
            if len(self._values) >= self._column.chunk_bytes or len(self._nulls) == CHUNK_CELLS:
                self._write_chunk()

    def finish(self) -> list[Ref]:
        """Writes the last chunk, and returns them all."""
        if self._nulls:
            self._write_chunk()
        return self._chunks

    def _write_chunk(self) -> None:
        column, nulls = self._column, np.frombuffer(self._nulls, bool)
        values, bounds = memoryview(self._values), None
        starts: Sequence[int]
        if column.varies:
            starts = starts_of(np.frombuffer(self._facts, column.record)["size"]).tolist()
        else:
            if not column.record.shape:
                values, bounds = _narrowed(np.frombuffer(values, column.record), nulls)
            starts = range(0, len(values) + 1, len(values) // len(nulls))
        blocks: list[Buffer] = []
        entries, at, shrank = [], 0, True
        while at < len(nulls):
            end = max(bisect_right(starts, starts[at] + BLOCK_BYTES, at) - 1, at + 1)
            block = values[starts[at] : starts[end]]
            stored: bytes | memoryview = block
            if column.compressible and (shrank or len(blocks) % RETRY_BLOCKS == 0):
                stored = compress(block, NUMBERS_WORTH if bounds else WORTH)
                shrank = len(stored) < len(block) or column.varies
            blocks.append(stored)
            entries.append((end - at, len(stored), checksum(stored)))
            at = end
        table = np.array(entries, BLOCK).tobytes() + self._facts
        if null_count := int(np.count_nonzero(nulls)):
            table += np.packbits(nulls, bitorder="little").tobytes()
        # Blocks wait for their pack to fill, and a view of one would keep its whole chunk.
        is_raw = sum(map(len, blocks)) == len(values)
        span = self._packs.add(table, [values] if is_raw else list(map(bytes, blocks)))
        counts = len(nulls), 1, len(blocks), len(self._values), null_count
        self._chunks.append(Ref(span, *counts, bounds))
        self._start()


def _with_blanks(cells: Cells, nulls: Flags) -> Cells:
    """A null takes the place of a cell of zeros, so that cells are found in the same way."""
    if isinstance(cells, Blobs):
        facts: Any = _with_blanks(cells.facts, nulls)
        return Blobs(cells.data, np.append(cells.starts, 0)[np.cumsum(~nulls) - ~nulls], facts)
    spread = np.zeros((len(nulls), *cells.shape[1:]), cells.dtype)
    spread[~nulls] = cells
    return spread


def _narrowed(numbers: NDArray[Any], nulls: Flags) -> tuple[memoryview, list[Any] | None]:
    """A chunk of one number a cell as it is stored, and its bounds."""
    present = numbers[~nulls] if nulls.any() else numbers
    bounds = [present.min().item(), present.max().item()] if len(present) else None
    if bounds and numbers.dtype.kind == "f" and not np.isfinite(bounds).all():
        bounds = None
    if bounds and (narrow := stored_type(numbers.dtype, bounds)) != numbers.dtype:
        numbers = np.subtract(numbers, bounds[0], np.empty(len(nulls), narrow), casting="unsafe")
        numbers[nulls] = 0
    return numbers.view(np.uint8).data, bounds


def stored_type(dtype: np.dtype[Any], bounds: Sequence[Any] | None) -> np.dtype[Any]:
    """A smaller type in which a chunk holds its integers, less their least; or else `dtype`.

    Labels shrink to a byte or two, and are read several times faster than zstandard would manage.
    """
    if bounds is None or dtype.kind not in "iu":
        return dtype
    narrow = np.min_scalar_type(bounds[1] - bounds[0])
    return narrow if narrow.itemsize < dtype.itemsize else dtype


class Table(NamedTuple):
    """A chunk's table, worked out. The first four fields have an item for each block."""

    blocks: Records
    firsts: Ints
    offsets: Ints
    sizes: Ints
    """Once expanded."""
    facts: Records | None
    starts: Ints
    """With facts, where each value starts among the expanded blocks, and where the last ends."""
    nulls: Flags
    """Empty if there are none."""


def read_table(storage: Storage, column: ColumnType[Any], chunk: Ref) -> Table:
    """Once this returns, the chunk's sizes are those of bytes that its pack can hold."""
    table, record = chunk.span.read(storage), column.record
    facts_at = chunk.blocks * BLOCK.itemsize
    nulls_at = facts_at + column.varies * chunk.cells * record.itemsize
    with chunk.span.being_parsed(storage):
        expect(len(table) == nulls_at + (-(-chunk.cells // 8) if chunk.nulls else 0), _AGREEING)
        blocks = np.frombuffer(table, BLOCK, chunk.blocks)
        firsts, offsets = starts_of(blocks["cells"]), starts_of(blocks["stored_bytes"])
        offsets += chunk.span.offset - offsets[-1]
        facts = np.frombuffer(table[facts_at:nulls_at], record) if column.varies else None
        starts = _NONE if facts is None else starts_of(facts["size"])
        size = chunk.cells * record.itemsize if facts is None else starts[-1]
        bits = np.unpackbits(np.frombuffer(table[nulls_at:], np.uint8), bitorder="little")
        nulls = bits.view(bool)[: chunk.cells]
        expect((firsts[-1], size) == (chunk.cells, chunk.value_bytes), _AGREEING)
        expect(offsets[0] >= 0 and np.count_nonzero(nulls) == chunk.nulls, _AGREEING)
        expect(not chunk.bounds or _are_values(chunk.bounds, record), "bounds of the column's type")
        width = stored_type(record, chunk.bounds).itemsize
        edges = firsts * width if facts is None else starts[firsts]
        sizes, stored = edges[1:] - edges[:-1], offsets[1:] - offsets[:-1]
        ratio = MAX_RATIO if column.compressible else 1
        misfits = np.count_nonzero((sizes < stored) | (sizes > ratio * stored))
        expect(not misfits and np.count_nonzero(blocks["cells"]) == chunk.blocks, _HOLDING)
    return Table(blocks, firsts[:-1], offsets[:-1], sizes, facts, starts, nulls)


def _are_values(bounds: Sequence[Any], dtype: np.dtype[Any]) -> bool:
    kind, least, greatest = _range_of(dtype)
    low, high = bounds
    return bool(least <= low and high <= greatest and type(low) is kind)


@cache
def _range_of(dtype: np.dtype[Any]) -> tuple[type | None, float, float]:
    if dtype.kind == "f":
        return float, float(np.finfo(dtype).min), float(np.finfo(dtype).max)
    if dtype.kind in "iu":
        return int, np.iinfo(dtype).min, np.iinfo(dtype).max
    return bool if dtype.kind == "b" else None, False, True
