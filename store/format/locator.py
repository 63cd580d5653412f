"""Finds the blocks that hold a column's rows, reading pages and tables only as it needs them."""

from typing import Any, NamedTuple

import numpy as np

from batchwell.store.cells import Ints, Records, starts_of
from batchwell.store.columns.base import ColumnType
from batchwell.store.errors import CorruptDataError
from batchwell.store.format.chunks import read_table
from batchwell.store.format.manifest import Ref, Run, read_page, totals
from batchwell.store.format.packs import damaged
from batchwell.store.storage import Storage
from batchwell.store.threads import ProcessLock

PLACE = np.dtype(
    [("chunk", "i8"), ("offset", "i8"), ("stored_bytes", "i8"), ("size", "i8"), ("checksum", "u8")]
)


class Located(NamedTuple):
    """For each row: its block, where the row starts in it once expanded, and the row's facts."""

    blocks: Ints
    starts: Ints
    facts: Records | None


class Locator:
    """Safe across threads and `fork`.

    Tables are appended to a few long arrays in the order of first use, where a row's position is
    its *slot*. So one vectorised look-up serves rows of any number of chunks, and memory is touched
    only for the chunks in use.
    """

    def __init__(self, storage: Storage, column: ColumnType[Any], run: Run) -> None:
        self._storage, self._column, self._pages = storage, column, run.pages
        self._lock = ProcessLock()
        groups = [*(page[1:] for page in run.pages), totals(run.tail)]
        rows, chunks, blocks, _ = np.array(groups, np.int64).T
        self._page_row, self._page_chunk = starts_of(rows), starts_of(chunks)
        self._page_known = np.zeros(len(groups), bool)
        self._chunks: dict[int, Ref] = {}
        # Until its page is read, a chunk has the page's first row, which keeps this sorted.
        self._chunk_row = np.repeat(self._page_row[:-1], chunks)
        self._chunk_slot = np.full(chunks.sum(), -1)
        self._block_slot = np.empty(blocks.sum(), np.int64)
        self._filled = (0, 0)  # Blocks and slots.
        self.places = np.empty(blocks.sum(), PLACE)
        if column.varies:
            self._facts = np.empty(rows.sum(), column.record)
            self._start_in_block = np.empty(rows.sum(), np.uint32)
        self._add_page(len(run.pages), list(run.tail))

    def pack_of(self, chunk: int) -> str:
        return self._chunks[chunk].span.pack

    def damage_in(self, block: int) -> CorruptDataError:
        """The error for a block that failed its check, naming the rows that it holds."""
        chunk, offset, *_ = self.places[block].tolist()
        blocks, slots = self._filled
        first = self._block_slot[block]
        end = self._block_slot[block + 1] if block + 1 < blocks else slots
        row = self._chunk_row[chunk] + first - self._chunk_slot[chunk]
        return damaged(self._storage, self.pack_of(chunk), offset).within(_rows(row, end - first))

    def locate(self, rows: Ints) -> Located:
        """Where `rows` are. Their blocks index `places`."""
        if not self._page_known.all():
            self._read_pages(self._page_row.searchsorted(rows, "right") - 1)
        chunks = self._chunk_row.searchsorted(rows, "right") - 1
        self._read_tables(chunks)
        slots = self._chunk_slot[chunks] + rows - self._chunk_row[chunks]
        blocks = self._block_slot[: self._filled[0]].searchsorted(slots, "right") - 1
        if self._column.varies:
            starts = self._start_in_block[slots].astype(np.int64)
            return Located(blocks, starts, self._facts.take(slots))
        starts = (slots - self._block_slot[blocks]) * self._column.record.itemsize
        return Located(blocks, starts, None)

    def _read_pages(self, pages: Ints) -> None:
        for page in set(pages[~self._page_known[pages]].tolist()):
            ref = self._pages[page]
            try:
                self._add_page(page, read_page(self._storage, ref))
            except CorruptDataError as error:
                raise error.within(_rows(self._page_row[page], ref.rows)) from None

    def _add_page(self, page: int, chunks: list[Ref]) -> None:
        first = int(self._page_chunk[page])
        self._chunks.update(enumerate(chunks, first))
        rows = starts_of(np.array([chunk.rows for chunk in chunks], np.int64))[:-1]
        self._chunk_row[first : first + len(chunks)] = self._page_row[page] + rows
        self._page_known[page] = True

    def _read_tables(self, chunks: Ints) -> None:
        for chunk in sorted(set(chunks[self._chunk_slot[chunks] < 0].tolist())):
            ref = self._chunks[chunk]
            try:
                table = read_table(self._storage, self._column, ref)
            except CorruptDataError as error:
                raise error.within(_rows(self._chunk_row[chunk], ref.rows)) from None
            with self._lock:
                if self._chunk_slot[chunk] < 0:
                    self._add_table(chunk, *table)

    def _add_table(self, chunk: int, entries: Records, facts: Records) -> None:
        ref, (block, slot) = self._chunks[chunk], self._filled
        blocks, slots = slice(block, block + ref.blocks), slice(slot, slot + ref.rows)
        first_rows, offsets = starts_of(entries["rows"]), starts_of(entries["stored_bytes"])
        if self._column.varies:
            row_starts = starts_of(facts["size"])
            starts = row_starts[first_rows]
            self._facts[slots] = facts
            self._start_in_block[slots] = row_starts[:-1] - starts[:-1].repeat(entries["rows"])
        else:
            starts = first_rows * self._column.record.itemsize
        places = self.places[blocks]
        places["chunk"], places["size"] = chunk, np.diff(starts)
        places["offset"] = ref.span.offset - offsets[-1] + offsets[:-1]
        places["stored_bytes"], places["checksum"] = entries["stored_bytes"], entries["checksum"]
        self._block_slot[blocks] = slot + first_rows[:-1]
        # Last, because readers take no lock.
        self._filled = (blocks.stop, slots.stop)
        self._chunk_slot[chunk] = slot


def _rows(first: int, count: int) -> str:
    return f"row {first}" if count == 1 else f"rows {first} to {first + count - 1}"
