"""What a WebDataset member's extension says: its column's name and type, and how to read it."""

import io
import json
import math
from collections.abc import Collection
from functools import lru_cache
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from batchwell.store.columns import Array, Audio, Bytes, ColumnType, Image, Json, Label, Text, Video
from batchwell.store.errors import DataError
from batchwell.store.sources.listing import is_image_name

Kind = type[ColumnType[Any]]

_SUFFIXES: dict[Kind, str] = {
    Label: "cls cls2 id index inx",
    Text: "txt text transcript",
    Json: "json jsn",
    Array: "npy",
    Video: "avi m4v mkv mov mp4 mpeg mpg ogv webm",
    Audio: "aac aiff flac m4a mp3 oga ogg opus wav",
}
_KINDS = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_MEDIA: dict[Kind, str] = {Image: "image", Video: "video", Audio: "audio"}


class NpyHeader(NamedTuple):
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype[Any]


def kind_of(extension: str) -> Kind:
    """The type of column for an extension such as "jpg" or "depth.png"."""
    suffix = extension.rpartition(".")[2]
    return Image if is_image_name(f".{suffix}") else _KINDS.get(suffix, Bytes)


def column_name(extension: str) -> str:
    """`jpg` and `png` give "image", `cls` gives "label", and `depth.png` gives "depth"."""
    stem, _, suffix = extension.rpartition(".")
    if stem and (suffix == "bin" or kind_of(suffix) is not Bytes):
        return stem
    return "label" if extension == "cls" else _MEDIA.get(kind_of(extension), extension)


def column_type(kind: Kind, headers: Collection[NpyHeader | None]) -> ColumnType[Any]:
    """`headers` are those of an npy column, which is left as bytes unless one Array takes all."""
    if kind is not Array:
        return Label(grow=False) if kind is Label else kind()
    known = [header for header in headers if header]
    if len(known) < len(headers) or len({(len(h.shape), h.dtype.kind) for h in known}) != 1:
        return Bytes()
    sides = zip(*(header.shape for header in known), strict=True)
    shape = tuple(side[0] or None if len(set(side)) == 1 else None for side in sides)
    return Array(np.result_type(*{header.dtype for header in known}), shape)


def npy_header_bytes(start: bytes) -> int:
    """How long an npy file's header is, given its first 12 bytes."""
    width = 2 if start[6:7] == b"\1" else 4
    return 8 + width + min(int.from_bytes(start[8 : 8 + width], "little"), 10_000)


@lru_cache(4096)
def npy_header(header: bytes) -> NpyHeader | None:
    """None unless it is that of an array of plain numbers. No pickle is ever loaded."""
    file = io.BytesIO(header)
    try:
        old = npy.read_magic(file) == (1, 0)
        found = NpyHeader(*(npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file))
    except (ValueError, TypeError, SyntaxError, TokenError):
        return None
    plain = found.dtype.kind in "biuf" and found.dtype.itemsize <= 8
    return found if plain and min(found.shape, default=0) >= 0 else None


def value_of(column: ColumnType[Any], data: bytes) -> Any:
    """A member's bytes, as its column takes them."""
    try:
        match column:
            case Label():
                return int(data.decode("utf-8-sig"))
            case Text():
                return data.decode(errors="surrogatepass")
            case Json():
                return json.loads(data)
            case Array() if header := npy_header(data[: (start := npy_header_bytes(data))]):
                values = np.frombuffer(data, header.dtype, math.prod(header.shape), start)
                return values.reshape(header.shape, order="F" if header.fortran else "C")
    except (ValueError, RecursionError) as error:
        raise DataError(f"It cannot be read as {type(column).__name__}: {error}.") from error
    return data
