"""Chunks: consecutive rows of one column, as blocks followed by a table that describes them."""

from typing import Any

import numpy as np

from batchwell.store.cells import Blobs, Buffer, Cells, Ints, Records, starts_of
from batchwell.store.columns.base import ColumnType
from batchwell.store.errors import CorruptDataError
from batchwell.store.format.blocks import checksum, compress
from batchwell.store.format.manifest import Ref
from batchwell.store.format.packs import PackWriter
from batchwell.store.storage import Storage

BLOCK_BYTES = 16 << 10
CHUNK_ROWS = 1 << 16
BLOCK = np.dtype([("rows", "<u4"), ("stored_bytes", "<u4"), ("checksum", "<u8")])


class ChunkWriter:
    """Cuts one column's cells into chunks as they arrive."""

    def __init__(self, column: ColumnType[Any], packs: PackWriter) -> None:
        self._column, self._packs = column, packs
        self._chunks: list[Ref] = []
        self._start()

    def _start(self) -> None:
        self._values, self._facts, self._rows = bytearray(), bytearray(), 0

    def add(self, cells: Cells) -> None:
        """Copies `cells` in."""
        if isinstance(cells, Blobs):
            starts = starts_of(cells.facts["size"])
            if (cells.starts != starts[:-1]).any():  # Cells that were read or taken have gaps.
                cells = Blobs.of(cells.views(), cells.facts.copy())
            data = cells.data
        else:
            data = np.ascontiguousarray(cells).reshape(-1).view(np.uint8)
            starts = np.arange(len(cells) + 1) * self._column.record.itemsize
        row = 0
        while row < len(cells):
            room = self._column.chunk_bytes - len(self._values)
            filled = int(starts.searchsorted(starts[row] + room))
            end = min(filled, len(cells), row + CHUNK_ROWS - self._rows)
            self._values += data[starts[row] : starts[end]].data
            if isinstance(cells, Blobs):
                self._facts += cells.facts[row:end].tobytes()
            self._rows += end - row
            row = end
            if len(self._values) >= self._column.chunk_bytes or self._rows == CHUNK_ROWS:
                self._write_chunk()

    def finish(self) -> list[Ref]:
        """Writes the last chunk, and returns them all."""
        if self._rows:
            self._write_chunk()
        return self._chunks

    def _write_chunk(self) -> None:
        facts = np.frombuffer(self._facts, self._column.record) if self._column.varies else None
        starts, values = _row_starts(self._column, self._rows, facts), memoryview(self._values)
        blocks: list[Buffer] = []
        entries, row = [], 0
        while row < self._rows:
            end = max(int(starts.searchsorted(starts[row] + BLOCK_BYTES, "right")) - 1, row + 1)
            block = values[starts[row] : starts[end]]
            stored = compress(block) if self._column.compressible else block
            blocks.append(stored)
            entries.append((end - row, len(stored), checksum(stored)))
            row = end
        table = np.array(entries, BLOCK).tobytes() + self._facts
        span = self._packs.add(table, blocks if self._column.compressible else [values])
        self._chunks.append(Ref(span, self._rows, 1, len(blocks), len(values)))
        self._start()


def _row_starts(column: ColumnType[Any], rows: int, facts: Records | None) -> Ints:
    if facts is None:
        return np.arange(rows + 1) * column.record.itemsize
    return starts_of(facts["size"])


def read_table(storage: Storage, column: ColumnType[Any], chunk: Ref) -> tuple[Records, Records]:
    """A chunk's block entries, and its rows' facts (none for a column of fixed size)."""
    table, fact_rows = chunk.span.read(storage), chunk.rows if column.varies else 0
    split = chunk.blocks * BLOCK.itemsize
    if len(table) == split + fact_rows * column.record.itemsize:
        blocks = np.frombuffer(table, BLOCK, chunk.blocks)
        facts = np.frombuffer(table[split:], column.record) if column.varies else blocks[:0]
        size = facts["size"].sum() if column.varies else chunk.rows * column.record.itemsize
        if (
            blocks["rows"].sum() == chunk.rows
            and blocks["stored_bytes"].sum() <= chunk.span.offset
            and size == chunk.value_bytes
        ):
            return blocks, facts
    raise CorruptDataError(
        f"A chunk in {storage.location}/{chunk.span.pack} disagrees with its manifest."
    )
