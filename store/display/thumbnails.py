"""Small, upright pictures of images, masks and videos."""

import io
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from batchwell.store import columns
from batchwell.store.column import Column
from batchwell.store.columns.strings import read_file
from batchwell.store.display.overlays import coloured
from batchwell.store.images import pillow
from batchwell.store.nulls import first_of
from batchwell.store.source import Source

PICTURES = (columns.Image, columns.Video, columns.Mask)
"""The types that have a thumbnail, from the best to stand for a row."""

_LOSSLESS_PIXELS = 128 * 128


def picture_columns(schema: columns.Schema) -> list[str]:
    return [name for kind in PICTURES for name in schema if isinstance(schema[name], kind)]


def thumbnail(source: Source, column: str, row: int, side: int) -> Image.Image:
    """A cell that is not null, shrunk to at most `side`. A video gives its first frame."""
    kind = source.schema[column]
    if isinstance(kind, columns.Image):
        # Not through its cells: a source that is read in place would index each JPEG first.
        image = as_picture(_pixels(first_of(source.read(column, np.array([row]))), side))
        return image.resize(fitted(image.size, side), Image.Resampling.BICUBIC, reducing_gap=3)
    value = Column(source, column)[row]
    if isinstance(kind, columns.Mask):
        return coloured(value, fitted(value.shape[::-1], side))
    width, height = fitted((value.shape[2], value.shape[1]), side)
    return Image.fromarray(value.read(0, size=(height, width)))


def as_picture(pixels: NDArray[Any]) -> Image.Image:
    """8-bit gray or RGB. Deep gray, such as a depth map, is stretched over its own range."""
    if pixels.dtype == np.uint8 or (pixels.ndim == 3 and pixels.dtype == np.uint16):
        return Image.fromarray(pillow.to_8_bit(pixels))
    known = pixels[np.isfinite(pixels)]
    low, high = (float(known.min()), float(known.max())) if known.size else (0, 0)
    stretched = np.nan_to_num((pixels - np.float64(low)) * (255 / (high - low or 1)))
    return Image.fromarray(pillow.to_8_bit(stretched.clip(0, 255).round().astype(np.uint8)))


def fitted(size: tuple[int, int], side: int) -> tuple[int, int]:
    """`size`, shrunk in proportion if it is longer than `side`."""
    scale = min(side / max(size), 1)
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def encoded(image: Image.Image) -> tuple[bytes, str]:
    """A file for a browser, and its media type. A tiny picture is enlarged there, so is exact."""
    exact = image.mode == "P" or image.width * image.height <= _LOSSLESS_PIXELS
    format, file = "png" if exact else "jpeg", io.BytesIO()
    image.save(file, format, quality=88, compress_level=1)
    return file.getvalue(), f"image/{format}"


def _pixels(value: Any, side: int) -> NDArray[Any]:
    """Upright, and perhaps already smaller, though no smaller than its thumbnail."""
    if isinstance(value, str | os.PathLike):
        value = read_file(value)
    if not isinstance(value, bytes | bytearray | memoryview):
        return pillow.as_array(value)
    if not (file := bytes(value)).startswith(b"\xff\xd8"):
        return pillow.decode(file)
    height, width = pillow.stored_size(file)  # It refuses a damaged header.
    image = Image.open(io.BytesIO(file))
    image.draft(None, fitted((width, height), side))
    return pillow.as_array(image)
