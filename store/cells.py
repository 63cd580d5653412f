"""Cells: some rows of one column, in the form in which they are stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Bytes: TypeAlias = NDArray[np.uint8]
Ints: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
Records: TypeAlias = NDArray[Any]
Buffer: TypeAlias = bytes | bytearray | memoryview | Bytes

SLACK = 256
"""Spare bytes at the end of a buffer, so that a vector load may start at any byte in use."""


def allocate(size: int) -> Bytes:
    """An uninitialised buffer for `size` bytes and the slack after them."""
    return np.empty(size + SLACK, np.uint8)


def starts_of(sizes: NDArray[Any]) -> Ints:
    """Where each piece starts when they lie end to end, followed by where the last one ends."""
    starts = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, dtype=np.int64, out=starts[1:])
    return starts


@dataclass(frozen=True, slots=True)
class Blobs:
    """Values of varying size. Value i is `facts["size"][i]` bytes of `data`, from `starts[i]`."""

    data: Bytes
    starts: Ints
    facts: Records
    """A record a row: its size, and what else its column type notes, such as an image's width."""

    @classmethod
    def of(cls, values: Sequence[Buffer], facts: Records) -> "Blobs":
        """Copies `values` into one buffer, and notes their sizes in `facts`."""
        facts["size"] = [len(value) for value in values]
        data = np.frombuffer(bytearray().join([*values, bytes(SLACK)]), np.uint8)  # type: ignore[list-item]
        return cls(data, starts_of(facts["size"])[:-1], facts)

    def __len__(self) -> int:
        return len(self.starts)

    def take(self, rows: Ints, axis: int = 0) -> "Blobs":
        """The given rows, sharing this buffer. It has the signature of `ndarray.take`."""
        return Blobs(self.data, self.starts.take(rows, axis), self.facts.take(rows, axis))

    def end_to_end(self) -> Bytes:
        """The values' bytes, in order. They share this buffer, unless it has gaps between them."""
        if not len(self):
            return self.data[:0]
        ends = self.starts + self.facts["size"]
        gaps = np.flatnonzero(self.starts[1:] != ends[:-1])
        runs = zip(
            self.starts[np.r_[0, gaps + 1]].tolist(), ends[np.r_[gaps, -1]].tolist(), strict=True
        )
        pieces = [self.data.data[start:end] for start, end in runs]
        return np.frombuffer(bytearray().join(pieces) if len(gaps) else pieces[0], np.uint8)

    def views(self) -> list[memoryview]:
        """Each value's bytes, without a copy."""
        data, sizes = self.data.data, self.facts["size"].tolist()
        return [data[at : at + size] for at, size in zip(self.starts.tolist(), sizes, strict=True)]


Cells: TypeAlias = NDArray[Any] | Blobs
"""Values of a fixed size are one array, with the row as its first axis."""


def joined(pieces: Sequence[Any], places: Sequence[Ints]) -> Cells:
    """The cells of all `pieces` as one, each at its `places`. A lone piece is in order."""
    if len(pieces) == 1:
        return cast(Cells, pieces[0])
    order = np.concatenate(places).argsort(kind="stable")
    if not isinstance(pieces[0], Blobs):
        return cast(Cells, np.concatenate(pieces).take(order, axis=0))
    facts = np.concatenate([piece.facts for piece in pieces])
    return Blobs.of([view for piece in pieces for view in piece.views()], facts).take(order)


T = TypeVar("T")
Convert: TypeAlias = Callable[[memoryview, Any], T]
"""Makes something of one value's bytes and facts."""
