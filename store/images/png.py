"""Decodes the top of a plain PNG: 8 bits a channel, with no palette, interlacing or orientation.

Pillow takes over twice as long, and cannot stop below a crop. Whatever is unusual, or damaged in
a way that Pillow notices, is declined and left to it.
"""

import struct
from typing import Any, NamedTuple

import numpy as np
from isal import isal_zlib

from batchwell.store.cells import Bytes
from batchwell.store.errors import DataError
from batchwell.store.images.limits import MAX_PIXELS
from batchwell.store.native.jit import helper, kernel
from batchwell.store.native.simd import get, store

_START = b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR"
_HEADER, _CHUNK = struct.Struct(">II5s"), struct.Struct(">I4s")
_CHANNELS = {bytes([8, colour, 0, 0, 0]): n for colour, n in [(0, 1), (4, 2), (2, 3), (6, 4)]}
_HARMLESS = frozenset(b"IHDR IDAT IEND bKGD cHRM gAMA iCCP pHYs sBIT sRGB tIME".split())
_TEXTS = b"tEXt", b"zTXt", b"iTXt"
_METADATA = b"exif", b"Raw profile type exif", b"XML:com.adobe.xmp", b"xmp"
NONE, SUB, UP, AVERAGE, PAETH = range(5)


class Png(NamedTuple):
    height: int
    width: int
    channels: int
    pieces: list[memoryview]
    """Of its compressed lines."""


def parse(file: memoryview) -> Png | None:
    """A plain PNG whose chunks are all whole, or None."""
    if file[: len(_START)] != _START:
        return None
    at, kind, pieces = 8, b"", list[memoryview]()
    while kind != b"IEND":
        if at + 12 > len(file):
            return None
        before, (size, kind) = kind, _CHUNK.unpack_from(file, at)
        body, end = file[at + 8 : at + 8 + size], at + 12 + size
        if isal_zlib.crc32(file[at + 4 : end - 4]).to_bytes(4) != file[end - 4 : end]:
            return None
        if kind in _TEXTS:
            if body[:32].tobytes().startswith(_METADATA):
                return None
        elif kind not in _HARMLESS or (kind == b"IHDR" and before):
            return None
        if kind == b"IDAT":
            if pieces and before != kind:
                return None
            pieces.append(body)
        at = end
    width, height, form = _HEADER.unpack_from(file, len(_START))
    if form not in _CHANNELS or not 0 < height * width <= MAX_PIXELS:
        return None
    return Png(height, width, _CHANNELS[form], pieces)


def is_sound(png: Png) -> bool:
    """Whether all of it would decode."""
    return _lines(png, png.height) is not None


def corner(png: Png, height: int, width: int) -> Bytes | None:
    """The pixels at the top left, as (height, width, channels). Each depends only on such."""
    if (lines := _lines(png, height)) is None:
        return None
    # The filters take zeros above the image and to its left.
    pixels = np.empty((1 + height, 1 + width, png.channels), np.uint8)
    _unfilter(np.frombuffer(lines, np.uint8), pixels.reshape(1 + height, -1), png.channels)
    return pixels[1:, 1:]


def _lines(png: Png, height: int) -> bytes | None:
    """Each line is its filter's number, and then its pixels less that filter's predictions."""
    pitch, inflater = 1 + png.width * png.channels, isal_zlib.decompressobj()
    whole = height == png.height  # Then it reads on to the stream's own checksum.
    try:
        lines = inflater.decompress(b"".join(png.pieces), height * pitch + whole)
    except isal_zlib.error:  # type: ignore[misc]
        return None
    if inflater.eof and len(lines) < height * pitch:  # Pillow would leave the rest black.
        raise DataError(
            f"The image cannot be decoded: it has {len(lines) // pitch} of its {png.height} rows."
        )
    fits = len(lines) == height * pitch and (inflater.eof or not whole)
    return lines if fits and max(lines[::pitch]) <= PAETH else None


@helper
def _paeth(left: Any, above: Any, diagonal: Any) -> Any:
    """The nearest of the three to `left + above - diagonal`, in a form with no branch."""
    low, high, pivot = min(left, above), max(left, above), 3 * diagonal - left - above
    nearest = diagonal + ((low - diagonal) & ~(pivot - high >> 63))
    return nearest + ((high - nearest) & ~(low - pivot >> 63))


@kernel
def _unfilter(lines: Bytes, pixels: Bytes, step: int) -> None:
    rows, size = len(pixels), pixels.shape[1] - step
    pixels[0] = 0
    for y in range(1, rows):
        line = lines[(y - 1) * (len(lines) // (rows - 1)) :]
        above, row = pixels[y - 1], pixels[y]
        row[:step] = 0
        if line[0] == NONE:
            for x in range(size):
                store(row, step + x, get(line, 1 + x))
        elif line[0] == SUB:
            for x in range(size):
                store(row, step + x, get(line, 1 + x) + get(row, x))
        elif line[0] == UP:
            for x in range(size):
                store(row, step + x, get(line, 1 + x) + get(above, step + x))
        elif line[0] == AVERAGE:
            for x in range(size):
                store(row, step + x, get(line, 1 + x) + (get(row, x) + get(above, step + x) >> 1))
        else:
            for x in range(size):
                near = np.int64(get(row, x)), np.int64(get(above, step + x))
                guess = _paeth(near[0], near[1], np.int64(get(above, x)))
                store(row, step + x, np.int64(get(line, 1 + x)) + guess)
