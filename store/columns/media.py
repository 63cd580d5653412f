"""What columns of video and of audio share."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from batchwell.store.cells import Blobs, Records
from batchwell.store.columns.base import MAX_VALUE_BYTES, FileType, Values
from batchwell.store.columns.strings import naming_the_file
from batchwell.store.errors import DataError
from batchwell.store.media.cell import Stored
from batchwell.store.media.readers import Reader


class MediaType(FileType):
    """Files that may be hours long. Each is stored with an index, and reads as a `Reader`."""

    reader: ClassVar[type[Reader]]
    attributes: ClassVar[tuple[str, ...]]
    """What a filter may ask of a value."""

    @property
    def rows_per_step(self) -> int:
        return 1

    def attribute(self, name: str, facts: Records) -> NDArray[Any]:
        """One of `attributes`, for each row of `facts`."""
        return facts[name]

    def encode(self, values: Values) -> Blobs:
        files = (value.raw() if isinstance(value, Reader) else value for value in values)
        stored = [naming_the_file(file, "a path or a file's bytes", self._store) for file in files]
        # Joining each file to its tail first would hold it in memory once more.
        halves = self._blobs([half for one in stored for half in (one.file, one.tail)])
        facts = np.array([one.facts for one in stored], self.record)
        return Blobs(halves.data, halves.starts[::2].copy(), facts)

    def decode(self, cells: Blobs) -> list[Reader]:
        return list(map(self.reader.of, cells.views(), cells.facts))

    def originals(self, cells: Blobs) -> Values:
        return list(map(self.file, cells.views(), cells.facts))

    def file(self, data: memoryview, facts: Any) -> bytes:
        return data[: facts["file_bytes"]].tobytes()

    @abstractmethod
    def _index(self, file: bytes) -> Stored: ...

    def _store(self, file: bytes) -> Stored:
        stored = self._index(file) if len(file) < MAX_VALUE_BYTES else None
        if stored is None or stored.facts["size"] > MAX_VALUE_BYTES:
            raise DataError("With its index, the file is past the limit of 2 GiB.")
        return stored
