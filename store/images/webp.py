"""Decodes a plain WebP: lossy, with no alpha or metadata. Pillow would copy it four times."""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwell.store.images.limits import MAX_PIXELS


def size_of(file: bytes) -> tuple[int, int] | None:
    """The height and width of a plain WebP that is not cut short, or None."""
    if file[:4] + file[8:16] != b"RIFFWEBPVP8 " or len(file) < 32:
        return None
    width, height = (side & 0x3FFF for side in struct.unpack_from("<HH", file, 26))
    is_whole = len(file) == 8 + int.from_bytes(file[4:8], "little")
    return (height, width) if is_whole and 0 < height * width <= MAX_PIXELS else None


def decode(file: bytes) -> NDArray[Any] | None:
    """The pixels, or None for a file that is left to Pillow."""
    if size_of(file) is None:
        return None
    import cv2

    return cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR_RGB)
