"""Caffe's two data messages: the Datum of a database, and the BlobProto of a mean file."""

import math
import os
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from batchwell.store.columns.array import exactly
from batchwell.store.columns.strings import read_file
from batchwell.store.errors import DataError, NotFoundError
from batchwell.store.sources.protobuf import (
    BYTES,
    DOUBLES,
    FLOATS,
    INTEGER,
    bytes_field,
    integer_field,
    parse,
    read_varint,
)
from batchwell.store.storage import LocalStorage
from batchwell.store.storage.local import full_path

_SIDES, _DATA, _LABEL, _FLOAT_DATA, _ENCODED = (1, 2, 3), 4, 5, 6, 7
_DATUM = dict.fromkeys([*_SIDES, _LABEL, _ENCODED], INTEGER) | {_DATA: BYTES, _FLOAT_DATA: FLOATS}
_TAIL_BYTES = 16
"""Enough for a label, and a flag that says it is not encoded."""

_BLOB_SIDES, _BLOB_FLOATS, _BLOB_SHAPE, _BLOB_DOUBLES = (1, 2, 3, 4), 5, 7, 8
_BLOB = dict.fromkeys(_BLOB_SIDES, INTEGER) | {
    _BLOB_FLOATS: FLOATS,
    _BLOB_SHAPE: BYTES,
    _BLOB_DOUBLES: DOUBLES,
}


class Datum(NamedTuple):
    """One record: an image file, or uint8 or float32 of shape (C, H, W), where colour is BGR."""

    value: bytes | NDArray[Any]
    label: int = 0

    @classmethod
    def parse(cls, message: bytes | memoryview) -> "Datum":
        """A bad message is a `DataError`. An array may share the message's memory."""
        fields = parse(message, _DATUM)
        label, data = _int32(fields.get(_LABEL, 0)), fields.get(_DATA, b"")
        if fields.get(_ENCODED):
            return cls(bytes(data), label)
        values = np.frombuffer(data, np.uint8) if data else fields.get(_FLOAT_DATA, np.empty(0))
        return cls(_shaped(values, [_int32(fields.get(side, 0)) for side in _SIDES]), label)

    def serialize(self) -> bytes:
        if not -(2**31) <= self.label < 2**31:
            raise DataError(f"The label {self.label} does not fit Caffe's 32 bits.")
        value, label = self.value, integer_field(_LABEL, self.label)
        if isinstance(value, bytes):
            return bytes_field(_DATA, value) + label + integer_field(_ENCODED, True)
        if value.dtype == np.uint8:
            return _raw_fields(value) + label
        sides = b"".join(map(integer_field, _SIDES, value.shape))
        return sides + label + bytes_field(_FLOAT_DATA, exactly(value, FLOATS).tobytes())


class Usual:
    """How Caffe would lay out Datums like `value`. Those that are so need next to no parsing."""

    def __init__(self, value: bytes | NDArray[Any]) -> None:
        self._head, self._end, self.shape = b"", 0, tuple[int, ...]()
        self._planes: list[slice] = []
        if isinstance(value, np.ndarray) and value.dtype == np.uint8:
            fields, size = _raw_fields(value), value[0].size
            self._head, self._end, self.shape = fields[: -value.size], len(fields), value.shape
            self._planes = [
                slice(end - size, end) for end in range(self._end, len(self._head), -size)
            ]

    def label(self, message: bytes) -> int | None:
        """None unless the message is laid out so."""
        end = self._end
        fits = 0 < end <= len(message) <= end + _TAIL_BYTES and message.startswith(self._head)
        return _label(message[end:]) if fits else None

    def reversed_planes(self, message: bytes) -> bytes:
        """For a message that has a `label`, its pixels with BGR turned into RGB."""
        return b"".join([message[plane] for plane in self._planes])


def _raw_fields(pixels: NDArray[Any]) -> bytes:
    return b"".join(map(integer_field, _SIDES, pixels.shape)) + bytes_field(_DATA, pixels.tobytes())


@lru_cache(4096)
def _label(tail: bytes) -> int | None:
    """The label among the fields after the pixels, or None if they say anything more."""
    try:
        fields = parse(tail, _DATUM)
    except DataError:
        return None
    label = _int32(fields.pop(_LABEL, 0))
    return None if fields.pop(_ENCODED, 0) or fields else label


def read_mean_file(path: str | os.PathLike[str]) -> NDArray[np.float32]:
    """The mean image in a .binaryproto file: float32 (C, H, W), in Caffe's BGR order."""
    file = full_path(path)
    if not file.exists():
        raise NotFoundError(f"There is no mean file at {path}.")
    message = read_file(file)
    try:
        fields = parse(message, _BLOB)
        values = fields.get(_BLOB_DOUBLES, fields.get(_BLOB_FLOATS, np.empty(0)))
        # As in Caffe, the four old fields come before the shape that replaced them.
        if fields.keys() & _BLOB_SIDES:
            shape = [_int32(fields.get(side, 1)) for side in _BLOB_SIDES]
        else:
            shape = _blob_shape(fields.get(_BLOB_SHAPE, b""))
        return _mean(_shaped(values, shape))
    except DataError as error:
        raise error.within(f"{path} is not a Caffe mean file") from None


def write_mean_file(path: str | os.PathLike[str], array: ArrayLike) -> None:
    """Saves a mean image, (C, H, W) in BGR order, for Caffe. It replaces any file in one step."""
    mean, file = _mean(array), Path(path)
    sides = b"".join(map(integer_field, _BLOB_SIDES, (1, *mean.shape)))
    message = sides + bytes_field(_BLOB_FLOATS, mean.tobytes())
    LocalStorage(file.parent).write_hint(file.name, message)


def _mean(array: ArrayLike) -> NDArray[np.float32]:
    mean = exactly(array, FLOATS)
    if not mean.size or mean.ndim < 2 or math.prod(mean.shape[:-3]) != 1:
        raise DataError(f"A mean image has the shape (C, H, W), not {mean.shape}.")
    if not np.isfinite(mean).all():
        raise DataError("A mean image cannot hold NaN or infinity.")
    return mean.reshape(-1, *mean.shape[-2:])


def _blob_shape(message: bytes | memoryview) -> list[int]:
    packed, at, shape = memoryview(parse(message, {1: BYTES}).get(1, b"")), 0, []
    while at < len(packed):
        side, at = read_varint(packed, at)
        shape.append(side)
    return shape


def _shaped(values: NDArray[Any], shape: list[int]) -> NDArray[Any]:
    if not 0 < len(shape) <= 4 or min(shape) < 1 or math.prod(shape) != len(values):
        raise DataError(f"It states the shape {tuple(shape[:8])}, and holds {len(values)} values.")
    return values.reshape(shape)


def _int32(varint: int) -> int:
    return (varint + 2**31) % 2**32 - 2**31
