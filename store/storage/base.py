"""The few calls that the store needs from a back end."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from batchwell.store.cells import Buffer, Bytes, Ints
from batchwell.store.errors import MissingObjectError, OptionError


class Ranges(NamedTuple):
    """Byte ranges to read. Range i lies in the object `names[objects[i]]`."""

    names: Sequence[str]
    objects: Ints
    offsets: Ints
    sizes: Ints

    def each(self) -> Iterator[tuple[int, int, int, int]]:
        """Each range's object, offset and size, and its place when they lie end to end."""
        sizes = self.sizes.tolist()
        places = accumulate(sizes, initial=0)
        return zip(self.objects.tolist(), self.offsets.tolist(), sizes, places, strict=False)


class Listed(NamedTuple):
    """An object, with the time of its writing in seconds since 1970."""

    name: str
    size: int
    time: float


class Storage(ABC):
    """Named, immutable objects. Safe across threads and `fork`. A failure is a `StorageError`."""

    location: str
    """Where the objects are. It holds no secret."""
    is_remote: bool = False
    """Whether each read costs a round trip, so that few large ones beat many small ones."""

    @abstractmethod
    def read(self, name: str, offset: int = 0, size: int | None = None) -> bytes | None:
        """A range of an object, short where the object ends. None if there is no such object."""

    @abstractmethod
    def create(self, name: str, pieces: Sequence[Buffer]) -> bool:
        """Stores the joined pieces, atomically and durably. False if the name is taken.

        Where it is taken by the very same bytes, the answer may be either.
        """

    @abstractmethod
    def write_hint(self, name: str, data: bytes) -> None:
        """Overwrites the one kind of object that may be lost or stale."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Removes an object, if it is there."""

    @abstractmethod
    def listing(self, prefix: str = "") -> Iterator[Listed]:
        """The objects in the folder `prefix` (which ends in a slash) and below it."""

    def names(self, prefix: str = "") -> Iterator[str]:
        return (listed.name for listed in self.listing(prefix))

    def require(self, name: str, offset: int, size: int) -> bytes:
        """Like `read`, for an object that a version refers to."""
        data = self.read(name, offset, size)
        if data is None:
            raise self.missing(name)
        return data

    def missing(self, name: str) -> MissingObjectError:
        return MissingObjectError(f"{self.location}/{name} is missing. Restore it from a backup.")

    def parent(self) -> "tuple[Storage, str]":
        """The storage of the folder above this one, and this one's name in it."""
        raise OptionError(f"There is no folder above {self.location}.")

    def uncached(self) -> "Storage":
        """The same objects, read from where they live and never from a copy."""
        return self

    def forget(self, name: str) -> None:  # noqa: B027
        """Drops any copy of an object that proved damaged, so that its repair will be seen."""

    def read_ranges(self, ranges: Ranges, out: Bytes) -> None:
        """Reads `ranges` end to end into `out`. What lies past an object's end reads as zeros."""
        for index, offset, size, at in ranges.each():
            self.read_into(ranges.names[index], offset, out[at : at + size])

    def read_into(self, name: str, offset: int, out: Bytes) -> None:
        """One such range."""
        out.data[:] = self.require(name, offset, len(out)).ljust(len(out), b"\0")
