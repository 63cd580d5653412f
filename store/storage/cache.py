"""Keeps the parts of remote packs that have been read, on a disk that processes share.

Each 8 MB of a pack is a sparse file: a table with a size and a checksum for each 16 KB block, and
then the blocks. A block counts only if it matches its entry, and all writers write the same bytes
in the same place. So reading takes no lock, and what is torn, damaged or evicted is just a miss.
"""

import os
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import TypeAlias

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from batchwell.store.storage.cache_space import CacheSpace
from batchwell.store.storage.coalescing import GAP_BYTES

Fetch: TypeAlias = Callable[[int, int], memoryview]
"""Takes an offset and a size in one object. The result is short where the object ends."""

BLOCK_BYTES = GAP_BYTES
"""No block fits in a gap that a request bridges, so how reads were joined never causes a miss."""
FILE_BLOCKS = 512
ENTRY = struct.Struct("<QQ")
TABLE_BYTES = FILE_BLOCKS * ENTRY.size

_PACK = re.compile(r"data/[0-9a-f]{32}")


class DiskCache:
    """The cache of one location. Trouble with the disk costs speed, and is never an error."""

    def __init__(self, folder: Path, cap_bytes: int, location: str) -> None:
        self._space = CacheSpace(folder, cap_bytes, xxh3_128_hexdigest(location.encode()))

    @staticmethod
    def takes(name: str) -> bool:
        """Whether an object never changes, and its name is never used again."""
        return bool(_PACK.fullmatch(name))

    def forget(self, name: str) -> None:
        if self.takes(name):
            with suppress(OSError):
                for file in self._space.folder.glob(f"{name.removeprefix('data/')}.*"):
                    file.unlink(missing_ok=True)

    def read(self, name: str, offset: int, size: int, fetch: Fetch) -> memoryview:
        """What `fetch(offset, size)` would give. It fetches only the blocks that are not here."""
        self._space.note_read(size)
        blocks = range(offset // BLOCK_BYTES, (offset + size - 1) // BLOCK_BYTES + 1)
        data, sizes = np.empty(len(blocks) * BLOCK_BYTES, np.uint8).data, []
        for path, part in self._files(name, blocks):
            sizes += _load(path, part, data[(part.start - blocks.start) * BLOCK_BYTES :])
        end = 0
        for known, group in groupby(sizes):
            wanted = len(list(group)) * BLOCK_BYTES
            got = min(known, wanted) if known < BLOCK_BYTES else wanted
            if not known:
                fetched = fetch(blocks.start * BLOCK_BYTES + end, wanted)
                self._store(name, blocks.start + end // BLOCK_BYTES, fetched)
                got = len(fetched)
                if wanted == len(data):
                    data = fetched  # Nothing was here, so there is nothing to join it to.
                else:
                    data[end : end + got] = fetched
            end += got
            if got < wanted:
                break
        return data[offset % BLOCK_BYTES : end][:size]

    def _store(self, name: str, first: int, data: memoryview) -> None:
        for path, part in self._files(name, range(first, first - (-len(data) // BLOCK_BYTES))):
            piece = data[(part.start - first) * BLOCK_BYTES : (part.stop - first) * BLOCK_BYTES]
            size = len(part) * BLOCK_BYTES + TABLE_BYTES  # The file may be new.
            with suppress(OSError), self._space.reserved(size) as granted:
                if granted:
                    _save(path, part, piece)

    def _files(self, name: str, blocks: range) -> Iterator[tuple[Path, range]]:
        """The files that hold `blocks`, each with its share of them."""
        for index in range(blocks.start // FILE_BLOCKS, (blocks.stop - 1) // FILE_BLOCKS + 1):
            start, stop = index * FILE_BLOCKS, (index + 1) * FILE_BLOCKS
            if part := range(max(blocks.start, start), min(blocks.stop, stop)):
                yield self._space.folder / f"{name.removeprefix('data/')}.{index}", part


def _load(path: Path, blocks: range, out: memoryview) -> list[int]:
    """Reads `blocks` into `out`, and gives the size of each: 0 if it is not to be had."""
    slot, sizes = blocks.start % FILE_BLOCKS, [0] * len(blocks)
    with suppress(OSError, struct.error), _opened(path, os.O_RDONLY) as file:
        table = os.pread(file, len(blocks) * ENTRY.size, slot * ENTRY.size)
        if any(table):
            got = os.preadv(file, [out[: len(blocks) * BLOCK_BYTES]], _place(slot))
            seed = _seed(path, slot)
            for i, (size, checksum) in enumerate(ENTRY.iter_unpack(table)):
                block = out[i * BLOCK_BYTES : got][: min(size, BLOCK_BYTES)]
                if size and xxh3_64_intdigest(block, seed + i) == checksum:
                    sizes[i] = len(block)
        os.utime(file)  # Eviction goes by this.
    return sizes


def _save(path: Path, blocks: range, data: memoryview) -> None:
    slot = blocks.start % FILE_BLOCKS
    seed = _seed(path, slot)
    pieces = (data[at : at + BLOCK_BYTES] for at in range(0, len(data), BLOCK_BYTES))
    table = [ENTRY.pack(len(p), xxh3_64_intdigest(p, seed + i)) for i, p in enumerate(pieces)]
    with _opened(path, os.O_WRONLY | os.O_CREAT) as file:
        os.pwrite(file, data, _place(slot))
        os.pwrite(file, b"".join(table), slot * ENTRY.size)


def _place(slot: int) -> int:
    return TABLE_BYTES + slot * BLOCK_BYTES


def _seed(path: Path, slot: int) -> int:
    """Ties a checksum to its place, so that a sound block from elsewhere does not pass."""
    return xxh3_64_intdigest(path.name.encode()) // 2 + slot


@contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    file = os.open(path, flags, 0o600)
    try:
        yield file
    finally:
        os.close(file)
