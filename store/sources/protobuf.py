"""As much of the Protocol Buffers wire format as Caffe's two data messages use."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwell.store.errors import DataError

INTEGER, BYTES = "integer", "bytes"
FLOATS, DOUBLES = "<f4", "<f8"

_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_WIDTHS = {_FIXED64: 8, _FIXED32: 4}
_WIRES = {INTEGER: _VARINT, BYTES: _SIZED, FLOATS: _FIXED32, DOUBLES: _FIXED64}


def parse(message: bytes | memoryview, kinds: Mapping[int, str]) -> dict[int, Any]:
    """The fields that `kinds` names, by number: an int, a view of bytes, or an array of floats."""
    data, at = memoryview(message), 0
    fields: dict[int, Any] = {}
    floats: dict[int, list[NDArray[Any]]] = {}
    while at < len(data):
        start = at
        tag, at = read_varint(data, at)
        number, wire = tag >> 3, tag & 7
        value: Any
        if not number or wire not in (_VARINT, _SIZED, *_WIDTHS):
            raise DataError(f"Byte {start} does not start a field.")
        if wire == _VARINT:
            value, at = read_varint(data, at)
        else:
            size, at = read_varint(data, at) if wire == _SIZED else (_WIDTHS[wire], at)
            if size > len(data) - at:
                raise DataError(f"Field {number} has {len(data) - at} of its {size} bytes.")
            value, at = data[at : at + size], at + size
        if (kind := kinds.get(number)) is None:
            continue
        repeated = kind in (FLOATS, DOUBLES)
        if repeated and wire == _WIRES[kind]:
            run, at = _unpacked(data, start, at - start, kind)
            floats.setdefault(number, []).append(run)
        elif repeated and wire == _SIZED and not len(value) % _WIDTHS[_WIRES[kind]]:
            floats.setdefault(number, []).append(np.frombuffer(value, kind))
        elif wire == _WIRES[kind]:
            fields[number] = value
        else:
            raise DataError(f"Field {number} is of the wrong type.")
    return fields | {number: np.concatenate(runs) for number, runs in floats.items()}


def _unpacked(data: memoryview, start: int, step: int, dtype: str) -> tuple[NDArray[Any], int]:
    """A run of floats that each have their own tag, and where it ends."""
    record = np.dtype([("tag", f"S{step - np.dtype(dtype).itemsize}"), ("value", dtype)])
    # Capped, so that many short runs do not each scan all that follows them.
    records = np.frombuffer(data, record, min((len(data) - start) // step, 1 << 14), start)
    count = int((records["tag"] != records["tag"][0]).argmax()) or len(records)
    return records["value"][:count], start + count * step


def read_varint(data: memoryview, at: int) -> tuple[int, int]:
    """The unsigned number at `at`, and where it ends."""
    value = shift = 0
    for byte in data[at : at + 10]:
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return value, at + shift // 7
    raise DataError(f"The number at byte {at} has no end.")


def integer_field(number: int, value: int) -> bytes:
    return _varint(number << 3 | _VARINT) + _varint(value % 2**64)


def bytes_field(number: int, value: bytes) -> bytes:
    return _varint(number << 3 | _SIZED) + _varint(len(value)) + value


def _varint(value: int) -> bytes:
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*out, value])
