"""Reads rows of one stored column."""

from typing import Any, TypeVar, cast

import numpy as np

from batchwell.store.cells import (
    SLACK,
    Blobs,
    Bytes,
    Cells,
    Convert,
    Ints,
    Records,
    allocate,
    starts_of,
)
from batchwell.store.columns.base import ColumnType
from batchwell.store.errors import CorruptDataError, StorageError
from batchwell.store.format.blocks import expand
from batchwell.store.format.locator import Locator
from batchwell.store.format.manifest import Run, totals
from batchwell.store.native.scratch import aligned
from batchwell.store.pool import BufferPool
from batchwell.store.storage import Storage
from batchwell.store.storage.base import Ranges
from batchwell.store.threads import usable_cores

T = TypeVar("T")

POOLED_BYTES = range(1 << 18, 16 << 20)
_pool = BufferPool(usable_cores(), aligned)


def _read_buffer(size: int) -> Bytes:
    """malloc would often map these afresh, and always once TensorFlow has changed its settings."""
    if size not in POOLED_BYTES:
        return allocate(size)
    # Every buffer has the largest size, and takes memory only as far as it has been used.
    return _pool.take("read", (POOLED_BYTES.stop + SLACK,), np.uint8)[: size + SLACK]


class ColumnReader:
    """Checks every block that it reads. Safe across threads and `fork`."""

    def __init__(self, storage: Storage, column: ColumnType[Any], run: Run, *, keep: bool) -> None:
        """With `keep`, the column stays in memory once it has been read enough to pay for that."""
        self._storage, self._column = storage, column
        self._locator = Locator(storage, column, run)
        self._rows, _, self._blocks_before_keeping, _ = totals([*run.pages, *run.tail])
        self._keep = keep
        self._kept: Cells | None = None

    def read(self, rows: Ints) -> Cells:
        """The cells of `rows`, which must exist. They may share memory, so do not change them."""
        if self._keep and self._blocks_before_keeping < 0:
            self._keep = False  # Other threads read on as before while this one loads.
            self._load_all()
        if self._kept is not None:
            return self._kept.take(rows, axis=0)
        return self._read(rows)

    def map(self, rows: Ints, convert: Convert[T]) -> list[T]:
        """Converts each row as soon as it is read, while its bytes are in the CPU's cache."""
        blocks, starts, facts = self._locator.locate(rows)
        places, results = self._locator.places.take(blocks), []
        # Freeing one buffer of this size tells glibc to keep as much. Otherwise it gives the
        # results' pages back after every call, and faulting them in again triples the time.
        allocate(min(places["size"].sum(), 16 << 20))
        located = zip(blocks, places.tolist(), starts.tolist(), cast(Records, facts), strict=True)
        for block, (chunk, offset, stored_bytes, size, checksum), start, row in located:
            stored = self._storage.require(self._locator.pack_of(chunk), offset, stored_bytes)
            if (data := expand(memoryview(stored), checksum, size)) is None:
                raise self._locator.damage_in(block)
            results.append(convert(memoryview(data)[start : start + int(row["size"])], row))
        return results

    def facts(self, rows: Ints) -> Records:
        """The facts of `rows`, in a column of varying size. It reads tables, and no values."""
        return cast(Records, self._locator.locate(rows).facts)

    def _load_all(self) -> None:
        try:
            self._kept = self._read(np.arange(self._rows))
        except (CorruptDataError, StorageError):
            self._kept = None  # Only a read of the damaged rows should fail.

    def _read(self, rows: Ints) -> Cells:
        located = self._locator.locate(rows)
        blocks = np.unique(located.blocks)
        self._blocks_before_keeping -= len(blocks)
        data, block_starts = self._read_blocks(blocks)
        starts = block_starts[blocks.searchsorted(located.blocks)] + located.starts
        if located.facts is not None:
            return Blobs(data, starts, located.facts)
        record = self._column.record
        values = np.frombuffer(data, record, block_starts[-1] // record.itemsize)
        return values.take(starts // record.itemsize, axis=0)

    def _read_blocks(self, blocks: Ints) -> tuple[Bytes, Ints]:
        """The blocks, checked and expanded, end to end; and where each starts."""
        places = self._locator.places.take(blocks)
        stored_at, expanded_at = starts_of(places["stored_bytes"]), starts_of(places["size"])
        stored = _read_buffer(int(stored_at[-1]))
        self._storage.read_ranges(self._ranges(places, stored_at), stored)
        out = stored if stored_at[-1] == expanded_at[-1] else allocate(expanded_at[-1])
        view, at, to = stored.data, 0, 0
        for index, (_, _, stored_bytes, size, checksum) in enumerate(places.tolist()):
            block = expand(view[at : at + stored_bytes], checksum, size)
            if block is None:
                raise self._locator.damage_in(blocks[index])
            if out is not stored:
                out.data[to : to + size] = block
            at, to = at + stored_bytes, to + size
        return out, expanded_at

    def _ranges(self, places: Records, stored_at: Ints) -> Ranges:
        """One range for each run of blocks that touch."""
        chunks, shift = places["chunk"], places["offset"] - stored_at[:-1]
        edges = np.ones(len(places) + 1, bool)
        edges[1:-1] = (chunks[1:] != chunks[:-1]) | (shift[1:] != shift[:-1])
        bounds = edges.nonzero()[0]
        firsts, packs = bounds[:-1], dict[str, int]()
        names = map(self._locator.pack_of, chunks[firsts].tolist())
        objects = np.array([packs.setdefault(name, len(packs)) for name in names], np.int64)
        sizes = stored_at[bounds[1:]] - stored_at[firsts]
        return Ranges(list(packs), objects, places["offset"][firsts], sizes)
