"""Reads blocks on all cores, straight into the memory that the loaded tensors keep."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from xxhash import xxh3_128_hexdigest

from batchwell.store.cells import Bytes
from batchwell.store.checkpoints.tensors import BLOCK_BYTES, Block, Stored, grouped
from batchwell.store.errors import CorruptDataError, Error, MissingObjectError
from batchwell.store.format.packs import ALIGNMENT, damaged, rounded_up
from batchwell.store.storage import Storage
from batchwell.store.storage.base import Ranges
from batchwell.store.storage.runtime import in_background, run_each
from batchwell.store.threads import usable_cores

ARENA_BYTES = 16 << 20
"""Smaller tensors share an allocation. It gets huge pages, and page faults are most of a load."""
OWN_MEMORY_BYTES = 64 << 10
"""Yet smaller ones are copied out, or a step count that the caller keeps would hold an arena."""
MAX_THREADS = 16
"""Enough to fill the memory bus, or to hide a bucket's round trips."""


@dataclass
class _Run:
    """Blocks that follow each other both in a pack and in an arena, so that one read gets them."""

    arena: Bytes
    at: int
    blocks: list[Block]
    size: int

    def extend(self, block: Block) -> bool:
        first, start = self.blocks[0], rounded_up(self.size)
        follows = (block.pack, block.offset) == (first.pack, first.offset + start)
        if not follows or start + block.size > BLOCK_BYTES:
            return False
        self.blocks.append(block)
        self.size = start + block.size
        return True


def read_tensors(storage: Storage, names: Mapping[Stored, str]) -> Iterator[tuple[Stored, Bytes]]:
    """Each tensor with its checked bytes, which are the caller's. Damage is raised by name."""
    for tensor, data in read_or_explain(storage, names):
        if isinstance(data, Error):
            raise data.within(f"The tensor {names[tensor]!r} cannot be read")
        yield tensor, data.copy() if len(data) < OWN_MEMORY_BYTES else data
        del data


def read_or_explain(
    storage: Storage, tensors: Iterable[Stored]
) -> Iterator[tuple[Stored, Bytes | Error]]:
    """Each tensor with its bytes, or with its damage. It reads one wave ahead of the caller."""
    threads = MAX_THREADS if storage.is_remote else min(usable_cores(), MAX_THREADS)
    ready: list[tuple[Stored, Bytes | Error]] = []
    for wave in grouped(tensors, _room, max(BLOCK_BYTES * threads, 2 * ARENA_BYTES)):
        runs: list[_Run] = []
        views = [view for few in grouped(wave, _room, ARENA_BYTES) for view in _lay_out(few, runs)]
        damage: dict[Block, Error] = {}
        reading = in_background(partial(run_each, partial(_read, storage, damage), runs, threads))
        yield from ready
        reading.result()
        ready = [
            (tensor, next((damage[b] for b in tensor.blocks if b in damage), view))
            for tensor, view in zip(wave, views, strict=True)
        ]
    yield from ready


def _room(tensor: Stored) -> int:
    return rounded_up(tensor.size_bytes)


def _lay_out(tensors: list[Stored], runs: list[_Run]) -> list[Bytes]:
    """Each tensor's part of a new arena. It adds the runs that fill them."""
    arena = np.empty(sum(map(_room, tensors)) + ALIGNMENT, np.uint8)
    at, views, run = -arena.ctypes.data % ALIGNMENT, [], None
    for tensor in tensors:
        views.append(arena[at : at + tensor.size_bytes])
        for block in tensor.blocks:
            if run is None or not run.extend(block):
                runs.append(run := _Run(arena, at, [block], block.size))
            at += rounded_up(block.size)
    return views


def _read(storage: Storage, damage: dict[Block, Error], run: _Run) -> None:
    first, out = run.blocks[0], run.arena[run.at : run.at + run.size]
    try:
        storage.read_ranges(Ranges([first.pack], *np.array([[0], [first.offset], [run.size]])), out)
    except MissingObjectError as error:
        damage.update(dict.fromkeys(run.blocks, CorruptDataError(str(error))))
        return
    for block in run.blocks:
        if xxh3_128_hexdigest(out.data[block.offset - first.offset :][: block.size]) != block.hash:
            damage[block] = damaged(storage, block.pack, block.offset)
