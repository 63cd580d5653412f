"""Reads cells of one stored column, by their numbers in its run."""

from contextlib import suppress
from typing import Any, TypeVar, cast

import numpy as np

from batchwell.store.cells import (
    Blobs,
    Bytes,
    Cells,
    Convert,
    Ints,
    Records,
    allocate,
    joined,
    starts_of,
)
from batchwell.store.columns.base import ColumnType
from batchwell.store.errors import CorruptDataError, StorageError
from batchwell.store.format.blocks import expand
from batchwell.store.format.chunks import stored_type
from batchwell.store.format.locator import Locator, NameCells
from batchwell.store.format.manifest import Run, totals
from batchwell.store.format.scan import Scanned, scan
from batchwell.store.pool import destination, keep_freed_pages, read_buffer
from batchwell.store.source import ReadPart
from batchwell.store.storage import Storage
from batchwell.store.storage.base import Ranges
from batchwell.store.threads import ProcessLock

T = TypeVar("T")

MANY_CELLS, SMALL_VALUE_BYTES = 256, 64
"""From this many neighbours, reading their whole stretch beats locating each."""
HELD_BLOCKS = 256


def _destination(size: int) -> Bytes:
    offered = offer(size) if (offer := destination.get()) else None
    return read_buffer(size) if offered is None else offered


def _is_stretch(cells: Ints) -> bool:
    return bool(cells[-1] - cells[0] == len(cells) - 1 and (cells[1:] > cells[:-1]).all())


class ColumnReader:
    """Checks every block that it reads. Safe across threads and `fork`."""

    def __init__(
        self, storage: Storage, column: ColumnType[Any], run: Run, name: NameCells, *, keep: bool
    ) -> None:
        """With `keep`, the column stays in memory once it has been read enough to pay for that."""
        self._storage, self._column, self._totals = storage, column, run.totals
        self.locator = Locator(storage, column, run, name)
        self._may_keep, self._keeping, self._blocks_read = keep, ProcessLock(), 0
        self._kept: Scanned | None = None

    def read(self, cells: Ints) -> Cells:
        """Those cells, which must exist. Blobs may share memory, so do not change them."""
        if self._may_keep and (self._has_paid() or self._meets_most_blocks(cells)):
            self._keep()
        if self._kept:
            return self._widened(self._kept.cells.take(cells, axis=0))
        if len(cells) < MANY_CELLS:
            return self._read(cells)
        is_small = not self._column.varies and self._column.record.itemsize <= SMALL_VALUE_BYTES
        if not _is_stretch(cells):
            return self._read_edited(cells) if is_small else self._read(cells)
        if is_small and (scanned := self._scan_stretch(int(cells[0]), int(cells[-1]) + 1)):
            return self._widened(scanned.cells)
        return self._read_stretch(cells[0], cells[-1])

    def scan(self, first: int, end: int) -> Scanned | None:
        """The cells from `first` up to `end`, not to be changed; or None if `read` is better."""
        if self._may_keep and self._has_paid():
            self._keep()
        return self._kept.between(first, end) if self._kept else self._scan_stretch(first, end)

    def map(self, cells: Ints, convert: Convert[T]) -> list[T]:
        """Converts each cell as soon as it is read, while its bytes are in the CPU's cache."""
        blocks, starts, facts = self.locator.locate(cells)
        places, results = self.locator.places.take(blocks), []
        keep_freed_pages(places["size"].sum())  # Without it, this takes three times as long.
        located = zip(blocks, places.tolist(), starts.tolist(), cast(Records, facts), strict=True)
        for block, (chunk, offset, stored_bytes, size, checksum), start, cell in located:
            stored = self._storage.require(self._pack_of(chunk), offset, stored_bytes)
            data = memoryview(self._expanded(block, memoryview(stored), checksum, size))
            results.append(convert(data[start : start + int(cell["size"])], cell))
        return results

    def part_reader(self, cell: int) -> tuple[ReadPart, Any]:
        """See `Source.part_reader`. The column's values must not be compressible."""
        [block], [start], facts = self.locator.locate(np.array([cell]))
        [facts] = cast(Records, facts)
        chunk, offset, *_ = self.locator.places[block].tolist()
        pack, first, whole = self._pack_of(chunk), offset + int(start), int(facts["size"])

        def read(offset: int, size: int) -> bytes:
            return self._storage.require(pack, first + offset, max(min(size, whole - offset), 0))

        return read, facts

    def _keep(self) -> None:
        """Tries once to load the whole column. Other reads wait, rather than do the same work."""
        with self._keeping:
            if self._may_keep:
                with suppress(CorruptDataError, StorageError):  # The read that follows will tell.
                    chunks, _ = self.locator.chunks_of_stretch(0, self._totals.cells - 1)
                    self._kept = scan(self._storage, self._column, chunks, lasting=True)
                self._may_keep = False

    def _has_paid(self) -> bool:
        """Whether reads have cost more by now than loading it all would."""
        return self._blocks_read > self._totals.blocks

    def _meets_most_blocks(self, cells: Ints) -> bool:
        """As a shuffled batch does. Without keeping at once, the column would be read twice."""
        many = len(cells) >= max(MANY_CELLS, self._totals.blocks // 2)
        return many and 2 * int(np.ptp(cells)) > self._totals.cells and not _is_stretch(cells)

    def _widened(self, cells: Cells) -> Cells:
        dtype = self._column.record.base
        return cells if isinstance(cells, Blobs) else cells.astype(dtype, copy=False)

    def _scan_stretch(self, first: int, end: int) -> Scanned | None:
        chunks, start = self.locator.chunks_of_stretch(first, end - 1)
        if (total := totals(chunks)).cells <= 2 * (end - first):
            self._blocks_read += total.blocks
            with suppress(CorruptDataError):  # Only a read of the damaged rows should fail.
                found = scan(self._storage, self._column, chunks, lasting=False)
                return found.between(first - start, end - start)
        return None

    def _read(self, cells: Ints) -> Cells:
        """Small values lie many to a block, so their blocks would take far more than they do."""
        blocks = self._totals.blocks
        is_sparse = min(len(cells), blocks) > HELD_BLOCKS and self._totals.cells > 16 * blocks
        if self._storage.is_remote or not is_sparse:
            return self._read_at_once(cells)
        groups = np.array_split(cells.argsort(), len(cells) // HELD_BLOCKS + 1)
        pieces = (self._read_at_once(cells[group]) for group in groups)
        copies = [Blobs.of(p.views(), p.facts) if isinstance(p, Blobs) else p for p in pieces]
        return joined(copies, groups)

    def _read_at_once(self, cells: Ints) -> Cells:
        located = self.locator.locate(cells)
        blocks = np.unique(located.blocks)
        data, block_starts = self._read_blocks(blocks)
        starts = block_starts[blocks.searchsorted(located.blocks)]
        if located.facts is not None:
            return Blobs(data, starts + located.starts, located.facts)
        record = self._column.record
        values = np.frombuffer(data, record, block_starts[-1] // record.itemsize)
        return values.take(starts // record.itemsize + located.starts, axis=0)

    def _read_edited(self, cells: Ints) -> Cells:
        """After edits, a scan meets a stretch with gaps, and some cells that lie far off."""
        first = cells.min()
        far = cells >= first + 2 * len(cells)
        if 2 * np.count_nonzero(far) > len(cells):
            return self._read(cells)
        stretch: Any = self._read_stretch(first, cells[~far].max())
        values: Records = stretch.take(cells - first, axis=0, mode="clip")
        if far.any():
            values[far] = self.read(cells[far])
        return values

    def _read_stretch(self, first: int, last: int) -> Cells:
        blocks, start, facts = self.locator.locate_stretch(first, last)
        data, _ = self._read_blocks(blocks)
        if facts is not None:
            return Blobs(data, start + starts_of(facts["size"])[:-1], facts)
        record = self._column.record
        return np.frombuffer(data, record, last + 1 - first, start * record.itemsize)

    def _read_blocks(self, blocks: Ints) -> tuple[Bytes, Ints]:
        """The blocks, checked, expanded and widened, end to end; and where each starts."""
        self._blocks_read += len(blocks)
        places, record = self.locator.places.take(blocks), self._column.record
        chunks = places["chunk"].tolist()
        bounds = {chunk: self.locator.chunks[chunk].bounds for chunk in set(chunks)}
        types = {chunk: stored_type(record, known) for chunk, known in bounds.items() if known}
        narrow, sizes = {chunk: to for chunk, to in types.items() if to != record}, places["size"]
        if narrow:
            sizes = sizes * [record.itemsize // narrow.get(c, record).itemsize for c in chunks]
        stored_at, expanded_at = starts_of(places["stored_bytes"]), starts_of(sizes)
        stored = _destination(int(stored_at[-1]))
        self._storage.read_ranges(self._ranges(places, stored_at), stored)
        out = stored if stored_at[-1] == expanded_at[-1] else allocate(expanded_at[-1])
        view, at = stored.data, 0
        for block, place, to in zip(blocks, places.tolist(), expanded_at.tolist(), strict=False):
            chunk, _, stored_bytes, size, checksum = place
            data = self._expanded(block, view[at : at + stored_bytes], checksum, size)
            if chunk in narrow:
                numbers = np.frombuffer(data, narrow[chunk])
                least = record.type(cast(Any, bounds[chunk])[0])
                np.add(numbers, least, np.frombuffer(out, record, len(numbers), to))
            elif out is not stored:
                out.data[to : to + size] = data
            at += stored_bytes
        return out, expanded_at

    def _expanded(self, block: int, stored: memoryview, checksum: int, size: int) -> Any:
        if (data := expand(stored, checksum, size)) is None:
            raise self.locator.damage_in(block)
        return data

    def _pack_of(self, chunk: int) -> str:
        return self.locator.chunks[chunk].span.pack

    def _ranges(self, places: Records, stored_at: Ints) -> Ranges:
        """One range for each run of blocks that touch."""
        chunks, shift = places["chunk"], places["offset"] - stored_at[:-1]
        edges = np.ones(len(places) + 1, bool)
        edges[1:-1] = (chunks[1:] != chunks[:-1]) | (shift[1:] != shift[:-1])
        bounds = edges.nonzero()[0]
        firsts, packs = bounds[:-1], dict[str, int]()
        names = map(self._pack_of, chunks[firsts].tolist())
        objects = np.array([packs.setdefault(name, len(packs)) for name in names], np.int64)
        sizes = stored_at[bounds[1:]] - stored_at[firsts]
        return Ranges(list(packs), objects, places["offset"][firsts], sizes)
