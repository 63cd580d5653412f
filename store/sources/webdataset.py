"""WebDataset tar shards, local or remote, read in place."""

from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from batchwell.store.cells import Flags, Ints, starts_of
from batchwell.store.columns import Text
from batchwell.store.columns.base import Values
from batchwell.store.errors import DataError, StorageError
from batchwell.store.nulls import around_nulls
from batchwell.store.source import Source, digest, naming_the_row
from batchwell.store.sources.members import value_of
from batchwell.store.sources.shard_index import ShardIndex, columns_of
from batchwell.store.sources.shard_stream import Stream
from batchwell.store.sources.shards import find_shards
from batchwell.store.sources.tar import Archive
from batchwell.store.storage import LocalStorage, Storage
from batchwell.store.storage.base import Ranges
from batchwell.store.storage.runtime import run_each
from batchwell.store.threads import usable_cores

REMOTE_SCANS = 8
STREAMED_ROW_BYTES = 256 << 10
"""Larger rows make large enough reads of their own."""


class WebDataset(Source):
    """A column for each kind of member, then `key`. Opening reads every header of every shard."""

    def __init__(self, location: Storage) -> None:
        """`location` is a shard, a brace pattern of them, or their folder."""
        self._storage, self._names = find_shards(location)
        shards = self._scan()
        self._firsts = starts_of(np.array([shard.rows for shard in shards]))
        if not len(self):
            raise DataError(f"{location.location} holds no samples, such as 1.jpg with 1.cls.")
        self._columns = columns_of(shards)
        self._keys = b"\0" + b"".join(shard.keys for shard in shards)
        self._key_bounds = np.flatnonzero(np.frombuffer(self._keys, np.uint8) == 0)
        self._stamps = list(map(self._stamp, range(len(shards))))
        self.is_remote = location.is_remote
        self.schema = {name: c.type for name, c in self._columns.items()} | {"key": Text()}
        ends = np.array([shard.end for shard in shards])
        self._stream = Stream(self._storage, self._names, ends)
        self._streams = self._storage.is_remote and ends.sum() < len(self) * STREAMED_ROW_BYTES
        self._reached, self._steps_in_flight = 0, 4 * usable_cores()

    def __len__(self) -> int:
        return int(self._firsts[-1])

    @cached_property
    def identity(self) -> str:
        """Covers the members' keys, columns and sizes."""
        parts = [f"{name} {digest(column.sizes)}" for name, column in self._columns.items()]
        return f"{len(self)} WebDataset samples ({digest(self._keys + ' '.join(parts).encode())})"

    def read(self, column: str, rows: Ints) -> Values:
        if column == "key":
            starts, ends = self._key_bounds[rows].tolist(), self._key_bounds[rows + 1].tolist()
            keys = (self._keys[at + 1 : end] for at, end in zip(starts, ends, strict=True))
            return [key.decode(errors="surrogatepass") for key in keys]
        fetch = self._streamed if self._is_in_order(rows) else self._scattered

        def values(rows: Ints) -> Values:
            return [value_of(self.schema[column], file) for file in fetch(column, rows)]

        named = partial(naming_the_row, self, column, values)
        return around_nulls(self.nulls(column, rows), rows, named)

    def nulls(self, column: str, rows: Ints) -> Flags | None:
        if column == "key":
            return None
        nulls = self._columns[column].sizes[rows] < 0
        return nulls if nulls.any() else None

    def row_bytes(self, column: str) -> int:
        if column == "key":
            return len(self._keys) // len(self)
        return int(self._columns[column].sizes[:: len(self) // 1000 + 1].clip(0).mean()) + 1

    def describe(self, row: int) -> str:
        [key], [shard] = self.read("key", np.array([row])), self._shards_of(np.array([row]))
        return f"row {row} ({key} in {self._path(shard)})"

    def _scan(self) -> list[ShardIndex]:
        found: dict[str, ShardIndex] = {}

        def scan(name: str) -> None:
            found[name] = ShardIndex(Archive(self._storage, name))

        run_each(scan, self._names, REMOTE_SCANS if self._storage.is_remote else 1)
        return [found[name] for name in self._names]

    def _is_in_order(self, rows: Ints) -> bool:
        """Whether `rows` go on with a pass from the first row, as the threads of an ingest do."""
        if not self._streams or not len(rows) or (np.diff(rows) != 1).any():
            return False
        if rows[0] == 0:
            self._reached = 0
        if abs(rows[0] - self._reached) > self._steps_in_flight * len(rows):
            return False
        self._reached = max(self._reached, int(rows[-1]))
        return self._reached > 8  # A look at the first few rows is no pass.

    def _streamed(self, column: str, rows: Ints) -> list[bytes]:
        places = zip(*(part.tolist() for part in self._ranges(column, rows)[1:]), strict=True)
        files = []
        for shard, offset, size in places:
            files.append(self._stream.read(shard, offset, size))
            if len(files[-1]) < size:
                raise self._changed(shard)
        return files

    def _scattered(self, column: str, rows: Ints) -> list[bytes]:
        ranges = self._ranges(column, rows)
        shards, objects = np.unique(ranges.objects, return_inverse=True)
        starts = starts_of(ranges.sizes).tolist()
        out = np.empty(starts[-1], np.uint8)
        names = [self._names[shard] for shard in shards]
        self._storage.read_ranges(ranges._replace(names=names, objects=objects), out)
        for shard in shards:
            if self._stamp(shard) != self._stamps[shard]:
                raise self._changed(shard)
        return [out[at:end].tobytes() for at, end in pairwise(starts)]

    def _ranges(self, column: str, rows: Ints) -> Ranges:
        _, offsets, sizes = self._columns[column]
        return Ranges(self._names, self._shards_of(rows), offsets[rows], sizes[rows])

    def _shards_of(self, rows: Ints) -> Ints:
        return self._firsts.searchsorted(rows, "right") - 1

    def _stamp(self, shard: int) -> tuple[int, int] | None:
        """Tar keeps no checksum of a member, so this is the only sign of a file rewritten."""
        if not isinstance(self._storage, LocalStorage):
            return None
        try:
            status = Path(self._path(shard)).stat()
        except OSError:
            return None
        return status.st_size, status.st_mtime_ns

    def _changed(self, shard: int) -> StorageError:
        return StorageError(f"{self._path(shard)} has changed since it was opened. Open it again.")

    def _path(self, shard: int) -> str:
        return f"{self._storage.location}/{self._names[shard]}"
