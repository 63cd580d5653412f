"""An image's stored form: a file, a JPEG file and any seek index, or bare pixels after any file.

Pillow and numba are imported where they are needed, so that opening a dataset loads neither.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

FILE, JPEG, PLANES = range(3)

FACTS = np.dtype(
    [
        ("size", "<u4"),
        ("file_bytes", "<u4"),
        ("height", "<u4"),  # Upright, as is the width.
        ("width", "<u4"),
        ("kind", "u1"),
        ("orientation", "u1"),  # EXIF's, for JPEG.
        ("channels", "<u2"),  # 1 for gray and 3 for colour, or 0 if it takes Pillow to tell.
    ]
)
Stored: TypeAlias = tuple[bytes, tuple[int, ...]]

SMALL_PIXELS = 64 * 64
"""Up to this size, pixels are stored bare: decoding a PNG would cost many times the read."""
PASSING_PIXELS = 1 << 19
"""The same for a file that is read in place, which finding its size has decoded already."""


def from_file(file: bytes, *, verify: bool, bare_pixels: int = SMALL_PIXELS) -> Stored:
    """The cell of an image file. With `verify`, it is known to decode."""
    from batchwell.store.images import pillow, webp

    if not verify and (size := webp.size_of(file)) and size[0] * size[1] > SMALL_PIXELS:
        return file, (0, len(file), *size, FILE, 1, 0)
    if file.startswith(b"\x89PNG") and (stored := _from_plain_png(file, verify)):
        return stored
    if file.startswith(b"\xff\xd8"):
        from batchwell.store.images.jpeg.index import build_index

        if jpeg := build_index(file):
            orientation = pillow.orientation(file) if jpeg.has_metadata else 1
            size = (jpeg.width, jpeg.height) if orientation > 4 else (jpeg.height, jpeg.width)
            facts = (0, len(file), *size, JPEG, orientation, jpeg.channels)
            return file + jpeg.index, facts
        bare_pixels = 0  # A photograph is stored at its own size, however small.
    size, array = pillow.examine(file, verify=verify, keep_pixels=bare_pixels)
    if array is not None and _fits_planes(array):
        return _with_planes(file, array)
    return file, (0, len(file), *size, FILE, 1, 0)


def _from_plain_png(file: bytes, verify: bool) -> Stored | None:
    from batchwell.store.images import pillow, png

    if (plain := png.parse(memoryview(file))) is None:
        return None
    if verify and file[37:41] != b"IDAT":  # A reader's Pillow may refuse the chunks before it.
        pillow.stored_size(file)
    height, width, channels, _ = plain
    if height * width <= SMALL_PIXELS and channels in (1, 3):
        array = png.corner(plain, height, width)
        return None if array is None else _with_planes(file, array)
    facts = 0, len(file), height, width, FILE, 1, 1 if channels < 3 else 3
    return (file, facts) if not verify or png.is_sound(plain) else None


def _fits_planes(array: NDArray[Any]) -> bool:
    return array.dtype == np.uint8 and array.shape[2:] in [(), (3,)]


def _with_planes(file: bytes, array: NDArray[Any]) -> Stored:
    planes = np.atleast_3d(array).transpose(2, 0, 1)
    return file + planes.tobytes(), bare_facts(planes.shape, len(file))


def bare_facts(shape: Sequence[int], file_bytes: int = 0) -> tuple[int, ...]:
    """The facts of planes of (channels, height, width), after a file of `file_bytes`."""
    channels, height, width = shape
    return file_bytes + channels * height * width, file_bytes, height, width, PLANES, 1, channels


def from_pixels(
    image: Any, format: str | None, quality: int | None, max_side: int | None
) -> Stored:
    """The cell of an array or a PIL image."""
    from batchwell.store.images import pillow

    array = pillow.shrunk(pillow.as_array(image), max_side)
    small = array.shape[0] * array.shape[1] <= SMALL_PIXELS
    if format is None and small and _fits_planes(array):
        return _with_planes(b"", array)
    return from_file(pillow.save(array, format, quality), verify=False)


def recoded(file: bytes, format: str | None, quality: int | None, max_side: int | None) -> Stored:
    """The cell of a file's pixels."""
    from batchwell.store.images import pillow

    return from_pixels(pillow.decode(file), format, quality, max_side)


def pixels(data: memoryview, facts: Any) -> NDArray[Any]:
    """The image as a new, upright array."""
    if facts["kind"] != PLANES:
        from batchwell.store.images import pillow

        return pillow.decode(file(data, facts))
    planes = np.frombuffer(data[facts["file_bytes"] :], np.uint8)
    planes = planes.reshape(-1, facts["height"], facts["width"])
    return (planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0)).copy()


def file(data: memoryview, facts: Any) -> bytes:
    """The file that was written, or a lossless one of the pixels."""
    if _has_file(facts):
        return data[: facts["file_bytes"]].tobytes()
    from batchwell.store.images import pillow

    return pillow.save(pixels(data, facts), None, None)


def original(data: memoryview, facts: Any) -> bytes | NDArray[Any]:
    """What was written: a file, or pixels."""
    return file(data, facts) if _has_file(facts) else pixels(data, facts)


def _has_file(facts: Any) -> bool:
    return bool(facts["file_bytes"]) or bool(facts["kind"] != PLANES)
