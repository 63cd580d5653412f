"""Finds the blocks that hold a column's cells, reading pages and tables only as it needs them."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from batchwell.store.cells import Flags, Ints, Records, starts_of
from batchwell.store.columns.base import ColumnType
from batchwell.store.errors import CorruptDataError
from batchwell.store.format.chunks import Table, read_table
from batchwell.store.format.manifest import Ref, Run, read_page, totals
from batchwell.store.format.packs import damaged
from batchwell.store.format.steps import spelt_out
from batchwell.store.storage import Storage
from batchwell.store.storage.runtime import run_each
from batchwell.store.threads import ProcessLock

PLACE = np.dtype(
    [("chunk", "i8"), ("offset", "i8"), ("stored_bytes", "i8"), ("size", "i8"), ("checksum", "u8")]
)
REMOTE_READS = 32
NameCells: TypeAlias = Callable[[int, int], str]
"""Says, for an error, which rows hold the cells from a first up to an end."""


class Located(NamedTuple):
    """For each cell: its block, where it starts in it once expanded, and its facts.

    In a column of fixed size, `starts` counts cells instead of bytes.
    """

    blocks: Ints
    starts: Ints
    facts: Records | None


class Locator:
    """Safe across threads and `fork`.

    Tables are appended to a few long arrays in the order of first use, where a cell's position is
    its *slot*. So one vectorised look-up serves cells of any number of chunks, and memory is
    touched only for the chunks in use.
    """

    def __init__(self, storage: Storage, column: ColumnType[Any], run: Run, name: NameCells):
        self._storage, self._column, self._pages, self._name = storage, column, run.pages, name
        self._lock = ProcessLock()
        groups = [*(totals([page]) for page in run.pages), totals(run.tail)]
        cells, chunks, blocks, _, nulls = np.array(groups, np.int64).T
        self._page_cell, self._page_chunk = starts_of(cells), starts_of(chunks)
        self._page_known = np.zeros(len(groups), bool)
        self.chunks: dict[int, Ref] = {}
        # Until its page is read, a chunk has the page's first cell, which keeps this sorted.
        self._chunk_cell = np.repeat(self._page_cell[:-1], chunks)
        self._chunk_slot = np.full(chunks.sum(), -1)
        self._chunk_block = np.empty(chunks.sum(), np.int64)
        self._block_slot = np.empty(blocks.sum(), np.int64)
        self._filled = (0, 0)  # Blocks and slots.
        self.places = np.empty(blocks.sum(), PLACE)
        self._nulls = np.zeros(cells.sum() if nulls.any() else 0, bool)
        if column.varies:
            self._facts = np.empty(cells.sum(), column.record)
            self._start_in_block = np.empty(cells.sum(), np.uint32)
        self._add_page(len(run.pages), list(run.tail))

    def damage_in(self, block: int) -> CorruptDataError:
        """The error for a block that failed its check, naming the rows that it holds."""
        chunk, offset, *_ = self.places[block].tolist()
        blocks, slots = self._filled
        end = self._block_slot[block + 1] if block + 1 < blocks else slots
        shift = self._chunk_cell[chunk] - self._chunk_slot[chunk]
        error = damaged(self._storage, self.chunks[chunk].span.pack, offset)
        return error.within(self._name(self._block_slot[block] + shift, end + shift))

    def locate(self, cells: Ints) -> Located:
        """Where `cells` are. Their blocks index `places`."""
        slots = self._slots(cells)
        blocks = self._block_slot[: self._filled[0]].searchsorted(slots, "right") - 1
        if self._column.varies:
            starts = self._start_in_block[slots].astype(np.int64)
            return Located(blocks, starts, self._facts.take(slots))
        return Located(blocks, slots - self._block_slot[blocks], None)

    def locate_stretch(self, first: int, last: int) -> tuple[Ints, int, Records | None]:
        """The blocks of all cells from `first` to `last`, the first's start, and their facts."""
        self._read_tables(chunks := self._chunks_between(ends := np.array([first, last])))
        located, refs = self.locate(ends), [self.chunks[chunk] for chunk in chunks.tolist()]
        blocks = spelt_out(self._chunk_block[chunks], np.array([ref.blocks for ref in refs]))
        before = located.blocks[0] - blocks[0]
        after = blocks[-1] - located.blocks[1]
        facts = None
        if self._column.varies:
            slots = zip(self._chunk_slot[chunks].tolist(), refs, strict=True)
            facts = np.concatenate([self._facts[slot : slot + ref.cells] for slot, ref in slots])
            facts = facts[first - self._chunk_cell[chunks[0]] :][: last + 1 - first]
        return blocks[before : len(blocks) - after], int(located.starts[0]), facts

    def chunks_of_stretch(self, first: int, last: int) -> tuple[list[Ref], int]:
        """The chunks that hold those cells, and the first cell of the first."""
        chunks = self._chunks_between(np.array([first, last])).tolist()
        return [self.chunks[chunk] for chunk in chunks], int(self._chunk_cell[chunks[0]])

    def facts(self, cells: Ints) -> Records:
        return self._facts.take(self._slots(cells))

    def nulls(self, cells: Ints) -> Flags:
        return self._nulls[self._slots(cells)] if len(self._nulls) else np.zeros(len(cells), bool)

    def _chunks_between(self, ends: Ints) -> Ints:
        self._read_pages(_between(self._page_cell, ends))
        return _between(self._chunk_cell, ends)

    def _slots(self, cells: Ints) -> Ints:
        if not self._page_known.all():
            self._read_pages(self._page_cell.searchsorted(cells, "right") - 1)
        chunks = self._chunk_cell.searchsorted(cells, "right") - 1
        self._read_tables(chunks)
        return self._chunk_slot[chunks] + cells - self._chunk_cell[chunks]

    def _read_pages(self, pages: Ints) -> None:
        self._each(self._read_page, pages[~self._page_known[pages]])

    def _read_tables(self, chunks: Ints) -> None:
        self._each(self._read_table, chunks[self._chunk_slot[chunks] < 0])

    def _each(self, read: Callable[[int], None], numbers: Ints) -> None:
        if len(numbers):
            run_each(read, np.bincount(numbers).nonzero()[0].tolist(), reads_at_once(self._storage))

    def _read_page(self, page: int) -> None:
        try:
            self._add_page(page, read_page(self._storage, self._pages[page]))
        except CorruptDataError as error:
            raise error.within(self._name(*self._page_cell[page : page + 2])) from None

    def _add_page(self, page: int, chunks: list[Ref]) -> None:
        first = int(self._page_chunk[page])
        self.chunks.update(enumerate(chunks, first))
        cells = starts_of(np.array([chunk.cells for chunk in chunks], np.int64))[:-1]
        self._chunk_cell[first : first + len(chunks)] = self._page_cell[page] + cells
        self._page_known[page] = True

    def _read_table(self, chunk: int) -> None:
        ref, first = self.chunks[chunk], self._chunk_cell[chunk]
        try:
            table = read_table(self._storage, self._column, ref)
        except CorruptDataError as error:
            raise error.within(self._name(first, first + ref.cells)) from None
        with self._lock:
            if self._chunk_slot[chunk] < 0:
                self._add_table(chunk, table)

    def _add_table(self, chunk: int, table: Table) -> None:
        ref, (block, slot) = self.chunks[chunk], self._filled
        blocks, slots = slice(block, block + ref.blocks), slice(slot, slot + ref.cells)
        if table.facts is not None:
            starts = table.starts[:-1]
            self._facts[slots] = table.facts
            block_starts = starts[table.firsts].repeat(table.blocks["cells"])
            self._start_in_block[slots] = starts - block_starts
        if len(table.nulls):
            self._nulls[slots] = table.nulls
        places = self.places[blocks]
        places["chunk"], places["offset"], places["size"] = chunk, table.offsets, table.sizes
        for field in "stored_bytes", "checksum":
            places[field] = table.blocks[field]
        self._block_slot[blocks], self._chunk_block[chunk] = slot + table.firsts, block
        # Last, because readers take no lock.
        self._filled = (blocks.stop, slots.stop)
        self._chunk_slot[chunk] = slot


def reads_at_once(storage: Storage) -> int:
    return REMOTE_READS if storage.is_remote else 1


def _between(starts: Ints, ends: Ints) -> Ints:
    """The pieces that hold both `ends`, and all between them."""
    first, last = starts.searchsorted(ends, "right") - 1
    return np.arange(first, last + 1)
