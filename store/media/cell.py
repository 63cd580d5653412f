"""A stored video or audio: the untouched file, then any patches, then its index.

Parts of a cell come unchecked. The facts vouch for the index, and the index for all the rest.
"""

import json
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import zstandard
from numpy.typing import ArrayLike, NDArray

from batchwell.store.errors import CorruptDataError
from batchwell.store.format.blocks import checksum

FIELDS = [
    ("size", "<u4"),
    ("file_bytes", "<u4"),
    ("index_bytes", "<u4"),
    ("index_checksum", "<u8"),
    ("duration", "<f8"),
]
"""The facts that video and audio share."""

_ONE_REQUEST_BYTES = 1 << 18
_RISING = ("frame_packet", "frame_tick", "packet_sample")
"""Tables that are stored as differences, which compress to almost nothing."""


class Index(NamedTuple):
    """What was learnt of a file when it was written: JSON values, and tables of integers."""

    notes: dict[str, Any]
    tables: Mapping[str, NDArray[Any]]

    def pack(self) -> bytes:
        tables = {
            name: _narrowed(np.diff(table, prepend=0) if name in _RISING else table)
            for name, table in self.tables.items()
        }
        layout = [(name, table.itemsize, len(table)) for name, table in tables.items()]
        head = json.dumps({**self.notes, "tables": layout}, separators=(",", ":")).encode()
        return zstandard.compress(b"".join([head, b"\n", *(t.tobytes() for t in tables.values())]))

    @classmethod
    def unpack(cls, stored: bytes | memoryview) -> "Index":
        data = zstandard.decompress(stored)
        at = data.index(b"\n") + 1
        notes, tables = json.loads(data[:at]), {}
        for name, width, length in notes.pop("tables"):
            table = np.frombuffer(data, f"<i{width}", length, at)
            tables[name] = table.cumsum(dtype=np.int64) if name in _RISING else table
            at += width * length
        return cls(notes, tables)


class Stored(NamedTuple):
    """A file, what follows it in its cell, and the cell's facts."""

    file: bytes
    tail: bytes
    facts: NDArray[Any]
    contents: Index

    @classmethod
    def of(
        cls, file: bytes, patches: bytes, index: Index, record: np.dtype[Any], **facts: float
    ) -> "Stored":
        packed = Index({**index.notes, "file_checksum": checksum(file)}, index.tables).pack()
        size = len(file) + len(patches) + len(packed)
        shared = (size, len(file), len(packed), checksum(packed))
        own = (facts[name] for name in (record.names or ())[len(shared) :])
        return cls(file, patches + packed, np.array((*shared, *own), record), index)

    def read(self, offset: int, size: int) -> memoryview:
        if offset >= len(self.file):
            return memoryview(self.tail)[offset - len(self.file) :][:size]
        return memoryview(self.file)[offset : offset + size]


class Cell:
    """Reads parts of one cell. Threads may share it."""

    def __init__(
        self, read: Callable[[int, int], bytes | memoryview], facts: Any, index: Index | None = None
    ) -> None:
        self._read, self.facts, self._index = read, facts, index

    def read(self, start: int, stop: int) -> memoryview:
        """These bytes, unchecked."""
        return memoryview(self._read(start, stop - start))

    def gathered(self) -> "Cell":
        """This cell, in memory if it is so small that a second request would cost more."""
        if (size := int(self.facts["size"])) > _ONE_REQUEST_BYTES:
            return self
        return in_memory(self.read(0, size), self.facts)

    @property
    def index(self) -> Index:
        if self._index is None:
            size, expected = int(self.facts["size"]), int(self.facts["index_checksum"])
            if not (kept := _kept_index(expected)):
                stored = self.read(size - int(self.facts["index_bytes"]), size)
                kept.append(Index.unpack(checked(stored, expected, "index")))
            self._index = kept[0]
        return self._index

    def file(self) -> bytes:
        data = self.read(0, int(self.facts["file_bytes"]))
        return checked(data, self.index.notes["file_checksum"], "file").tobytes()


def in_memory(data: bytes | memoryview, facts: Any) -> Cell:
    return Cell(lambda offset, size: memoryview(data)[offset : offset + size], facts)


def checked(data: memoryview, expected: int, part: str) -> memoryview:
    if checksum(data) != expected % 2**64:  # Tables are signed.
        raise CorruptDataError(
            f"Its stored {part} does not match its checksum. Restore the dataset from a backup."
        )
    return data


@lru_cache(maxsize=32)
def _kept_index(index_checksum: int) -> list[Index]:
    """Room for a recent index, so that the next read of its file is one request."""
    return []


def _narrowed(table: ArrayLike) -> NDArray[Any]:
    wide = np.asarray(table, np.int64)
    return wide.astype(np.min_scalar_type(min(wide.min(initial=-1), ~wide.max(initial=0))))
