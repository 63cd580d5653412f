"""Columns of text and of bytes."""

import errno
import os
from collections.abc import Callable
from dataclasses import dataclass
from io import FileIO
from typing import Any, TypeVar

import numpy as np

from batchwell.store.cells import SLACK, Blobs, starts_of
from batchwell.store.columns.base import MAX_VALUE_BYTES, ColumnType, FileType, Values, wrong_kind
from batchwell.store.errors import DataError, StorageError

T = TypeVar("T")

_BAD_PATH = {
    errno.ENOENT,
    errno.EISDIR,
    errno.ENOTDIR,
    errno.EACCES,
    errno.ENAMETOOLONG,
    errno.ELOOP,
}


@dataclass(frozen=True, repr=False)
class Text(ColumnType[Blobs]):
    """Strings, stored as UTF-8."""

    @property
    def rows_per_step(self) -> int:
        return 1 << 14

    def encode(self, values: Values) -> Blobs:
        try:
            text = "".join(values)
        except TypeError:
            raise wrong_kind("text", next(v for v in values if not isinstance(v, str))) from None
        if text.isascii() and len(text) <= MAX_VALUE_BYTES:  # A character is a byte.
            facts = np.empty(len(values), self.record)
            facts["size"] = list(map(len, values))
            data = np.frombuffer(bytearray(text + "\0" * SLACK, "ascii"), np.uint8)
            return Blobs(data, starts_of(facts["size"])[:-1], facts)
        # File names that are not UTF-8 hold lone surrogates, and must come back the same.
        return self._blobs([value.encode(errors="surrogatepass") for value in values])

    def decode(self, cells: Blobs) -> list[str]:
        # Each view is dropped at once: a list of them would keep the garbage collector busy.
        data = cells.data.data
        places = zip(cells.starts.tolist(), cells.facts["size"].tolist(), strict=True)
        return [str(data[at : at + size], "utf-8", "surrogatepass") for at, size in places]


@dataclass(frozen=True, repr=False)
class Bytes(FileType):
    """Bytes, or the contents of a `pathlib.Path`, stored as they came."""

    def encode(self, values: Values) -> Blobs:
        return self._blobs([file_bytes(value, "bytes or a Path") for value in values])

    def decode(self, cells: Blobs) -> list[bytes]:
        return [view.tobytes() for view in cells.views()]

    def file(self, data: memoryview, facts: Any) -> bytes:
        return data.tobytes()


def naming_the_file(value: Any, expected: str, make: Callable[[bytes], T]) -> T:
    """`make` of a file, given as its bytes or its path. A refusal names the path."""
    is_path = isinstance(value, str | os.PathLike)
    file = read_file(value) if is_path else file_bytes(value, expected)
    try:
        return make(file)
    except DataError as error:
        if not is_path:
            raise
        raise error.within(os.fspath(value)) from error.__cause__


def file_bytes(value: object, expected: str) -> bytes:
    """`value` if it is bytes, or what the file holds if it is a path."""
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if not isinstance(value, os.PathLike):
        raise wrong_kind(expected, value)
    return read_file(value)


def read_file(path: str | os.PathLike[str]) -> bytes:
    """It makes no `Path`, which would take longer than reading a small file."""
    if "\0" in (name := os.fsdecode(path)):
        raise wrong_kind("a path without a null character", path)
    try:
        with FileIO(name) as file:
            if os.fstat(file.fileno()).st_size > MAX_VALUE_BYTES:
                raise DataError(f"{name} is past the limit of 2 GiB.")
            return file.readall()
    except OSError as error:
        # A failing disk is not the fault of one row, so it must not be skipped as bad data.
        kind = DataError if error.errno in _BAD_PATH else StorageError
        raise kind(f"{name} cannot be read: {error.strerror}.") from error
