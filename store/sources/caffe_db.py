"""Caffe's databases: an LMDB or a LevelDB of Datums."""

import os
from collections.abc import Callable
from contextlib import nullcontext, suppress
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from batchwell.store.cells import Blobs, Cells, Ints, starts_of
from batchwell.store.columns import Array, ColumnType, Image, Label, Text
from batchwell.store.columns.base import Values
from batchwell.store.errors import DataError, StorageError
from batchwell.store.images import cell
from batchwell.store.images.limits import MAX_PIXELS, TOO_LARGE
from batchwell.store.source import Source, digest
from batchwell.store.sources.datum import Datum, Usual
from batchwell.store.sources.key_values import KeyValues, open_database
from batchwell.store.sources.orientation import as_stored
from batchwell.store.storage.local import full_path
from batchwell.store.threads import ProcessLock

T = TypeVar("T")

SAMPLE_ROWS = 32
"""How many Datums, spread over the database, decide its columns."""
TINY_BYTES = 16 << 10
"""Threads take turns at raw Datums up to this size. Each look-up lets go of the GIL, and handing
that over would cost more than the look-up."""

_one_at_a_time = ProcessLock()


class CaffeDatabase(Source):
    """The Datums in key order, as the columns `image` (or `data`), `label` and `key`.

    Raw colour becomes RGB. Datums of floats, or of other than 1 or 3 channels, are the Array
    `data`, of shape (C, H, W). Opening lists the keys; nothing is ever written to the source.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = full_path(path)
        self._opened: tuple[int, KeyValues] | None = None
        self._keys, self._key_starts = _listed(self._database())
        if not len(self):
            raise DataError(f"{self._path} is empty.")
        rows = np.unique(np.linspace(0, len(self) - 1, SAMPLE_ROWS).astype(np.int64))
        sample, self._fingerprints = self._sample(rows)
        self._usual = Usual(sample[0])
        self._is_tiny = not isinstance(sample[0], bytes) and sample[0].nbytes <= TINY_BYTES
        self._value_bytes = sum(memoryview(value).nbytes for value in sample) // len(sample)
        self.schema = _main_column(sample) | {"label": Label(grow=False), "key": Text()}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_opened": None}

    def __len__(self) -> int:
        return len(self._key_starts) - 1

    @property
    def identity(self) -> str:
        """Covers every key, and the sampled Datums."""
        return f"{len(self)} Datums ({digest((digest(self._keys) + self._fingerprints).encode())})"

    def read(self, column: str, rows: Ints) -> Values:
        if column == "key":
            return list(map(_text, self._keys_at(rows)))
        if column == "label":
            return np.array(self._each(rows, self._label), np.int64)
        convert = _image if column == "image" else self._array
        return self._each(rows, lambda message: convert(Datum.parse(message)))

    def cells(self, column: str, rows: Ints) -> Cells:
        with _one_at_a_time if self._is_tiny else nullcontext():
            if column != "image":
                return super().cells(column, rows)
            stored = self._each(rows, self._image_cell)
        facts = np.array([facts for _, facts in stored], cell.FACTS)
        return Blobs.of([data for data, _ in stored], facts)

    def row_bytes(self, column: str) -> int:
        if column == "key":
            return len(self._keys) // len(self)
        return super().row_bytes(column) if column == "label" else self._value_bytes

    def _database(self) -> KeyValues:
        if self._opened is None or self._opened[0] != os.getpid():
            self._opened = os.getpid(), open_database(self._path)
        return self._opened[1]

    def _keys_at(self, rows: Ints) -> list[bytes]:
        spans = map(slice, self._key_starts[rows].tolist(), self._key_starts[rows + 1].tolist())
        return [self._keys[span] for span in spans]

    def _each(self, rows: Ints, convert: Callable[[bytes], T]) -> list[T]:
        """One Datum at a time, so that reading many labels does not hold their images."""
        keys, results = self._keys_at(rows), []
        for key, message in zip(keys, self._database().values(keys), strict=True):
            if message is None:
                raise StorageError(f"{self._path} has lost {_text(key)!r} since it was opened.")
            try:
                results.append(convert(message))
            except DataError as error:
                raise error.within(f"Bad Datum {_text(key)!r} in {self._path}") from error.__cause__
        return results

    def _sample(self, rows: Ints) -> tuple[list[Any], str]:
        """The sound values of `rows`, and their digests. A bad row fails only when it is read."""
        datums: list[Datum] = []
        for row in rows:
            with suppress(DataError):
                datums += self._each(np.array([row]), Datum.parse)
        datums = datums or self._each(rows, Datum.parse)
        return [value for value, _ in datums], "".join(digest(d.serialize()) for d in datums)

    def _label(self, message: bytes) -> int:
        label = self._usual.label(message)
        return Datum.parse(message).label if label is None else label

    def _image_cell(self, message: bytes) -> cell.Stored:
        usual = self._usual
        if usual.label(message) is not None:
            return usual.reversed_planes(message), cell.bare_facts(usual.shape)
        if isinstance(value := Datum.parse(message).value, bytes):
            return cell.from_file(as_stored(value), verify=False, bare_pixels=cell.PASSING_PIXELS)
        planes = _planes(value)
        return planes.tobytes(), cell.bare_facts(planes.shape)

    def _array(self, datum: Datum) -> NDArray[Any]:
        column: Any = self.schema["data"]
        if isinstance(datum.value, bytes) or not np.can_cast(datum.value.dtype, column.dtype):
            raise DataError(f"It is {_kind(datum.value)}, and the others are {column}.")
        if not column.varies and datum.value.shape != column.shape:
            raise DataError(f"It has the shape {datum.value.shape}, not {column.shape}.")
        return datum.value


def _listed(database: KeyValues) -> tuple[bytes, Ints]:
    """All keys end to end, and their starts: a list of millions would be several times larger."""
    keys, pieces, sizes = database.keys(), [], [np.empty(0, np.int64)]
    while piece := list(islice(keys, 1 << 16)):
        pieces.append(b"".join(piece))
        sizes.append(np.fromiter(map(len, piece), np.int64))
    return b"".join(pieces), starts_of(np.concatenate(sizes))


def _text(key: bytes) -> str:
    return key.decode(errors="surrogateescape")


def _is_image(value: bytes | NDArray[Any]) -> bool:
    return isinstance(value, bytes) or (value.dtype == np.uint8 and len(value) in (1, 3))


def _kind(value: bytes | NDArray[Any]) -> str:
    return "an image file" if isinstance(value, bytes) else f"{value.dtype} of shape {value.shape}"


def _main_column(sample: list[Any]) -> dict[str, ColumnType[Any]]:
    if _is_image(sample[0]):
        return {"image": Image()}
    arrays = [value for value in sample if not isinstance(value, bytes)]
    sides = zip(*(array.shape for array in arrays), strict=True)
    shape = tuple(side[0] if len(set(side)) == 1 else None for side in sides)
    return {"data": Array(np.result_type(*arrays), shape)}


def _image(datum: Datum) -> bytes | NDArray[Any]:
    """The file, or the pixels as (H, W, C) in RGB order."""
    value = datum.value
    return as_stored(value) if isinstance(value, bytes) else _planes(value).transpose(1, 2, 0)


def _planes(value: NDArray[Any]) -> NDArray[Any]:
    if not _is_image(value):
        raise DataError(f"It is {_kind(value)}, and the others are images.")
    if value.size > MAX_PIXELS * len(value):
        raise DataError(TOO_LARGE)
    return value[::-1]
