"""Decodes the wanted part of each image into 8-bit planes, the form that the loader works in."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from batchwell.store.cells import SLACK, Blobs, Bytes, Ints, Records, allocate
from batchwell.store.errors import CorruptDataError, DataError
from batchwell.store.images import cell, png
from batchwell.store.images.cell import JPEG, PLANES
from batchwell.store.images.jpeg.header import Window
from batchwell.store.images.jpeg.index import MAX_BLOCK_BITS
from batchwell.store.images.jpeg.upright import decode_upright, upright_work_bytes
from batchwell.store.images.jpeg.window import DECODER, on_even_column
from batchwell.store.images.limits import MAX_PIXELS
from batchwell.store.native.jit import helper, kernel, quick
from batchwell.store.native.scratch import Scratch
from batchwell.store.native.simd import whole_vectors

LAYOUT = np.dtype(
    [(name, "i8") for name in ("size", "height", "width", "channels", "pitch", "plane")]
)
"""The facts of decoded images. Pixel (c, y, x) is at `start + c * plane + y * pitch + x`, though
only those in the window that was asked for are there."""

Arrays: TypeAlias = tuple[Bytes, Ints, Records]


def arrays_of(images: Blobs) -> Arrays:
    """The fields of `images` as a plain tuple, which a kernel can take."""
    return images.data, images.starts, images.facts


def packed(sizes: Ints, channels: Ints | int) -> tuple[Ints, Records, int]:
    """The starts, facts and total bytes of whole images, (height, width) each, end to end."""
    facts, starts = np.empty(len(sizes), LAYOUT), np.empty(len(sizes), np.int64)
    facts["channels"] = channels
    return starts, facts, _pack(sizes, starts, facts)


def from_arrays(arrays: Sequence[Bytes]) -> Blobs:
    """New planes of (H, W, C) arrays."""
    shapes = np.array([array.shape for array in arrays], np.int64).reshape(-1, 3)
    starts, facts, size = packed(shapes[:, :2].copy(), shapes[:, 2])
    data = allocate(size)
    for array, start in zip(arrays, starts.tolist(), strict=True):
        planar = array.transpose(2, 0, 1)
        data[start : start + array.size].reshape(planar.shape)[...] = planar
    return Blobs(data, starts, facts)


def are_decoded(images: Blobs) -> bool:
    return "pitch" in (images.facts.dtype.names or ())


def sizes_of(images: Blobs) -> Ints:
    """Each image's height and width, whether it is decoded or not."""
    sizes = np.empty((len(images), 2), np.int64)
    sizes[:, 0], sizes[:, 1] = images.facts["height"], images.facts["width"]
    return sizes


def decode(
    cells: Blobs,
    windows: Ints,
    scratch: Scratch,
    name: str,
    on_error: Callable[[int, DataError], None],
) -> Blobs:
    """Decodes `windows[i]`, as ((top, height), (left, width)), of each image.

    The result lies in `scratch`, under `name`.
    `on_error` hears of each image that cannot be decoded, and its pixels are left undefined.
    """
    starts, facts = np.empty(len(cells), np.int64), np.empty(len(cells), LAYOUT)
    bare = _adopt(len(cells.data), cells.starts, cells.facts, starts, facts)
    if bare < 0:
        raise CorruptDataError("An image's stored size disagrees with its bytes.")
    if bare == len(cells):
        return Blobs(cells.data, starts, facts)
    out_bytes, file_bytes, working = _place(cells.facts, windows, starts, facts)
    images = Blobs(scratch.take(("decoded", name), out_bytes), starts, facts)
    pending = np.ones(len(cells), bool)
    if file_bytes:
        decoder = scratch.take("decoder", 1, DECODER)
        stream = scratch.take("stream", file_bytes + MAX_BLOCK_BITS // 8)
        memory = decoder, stream, scratch.take("jpeg", working)
        _decode_jpegs(arrays_of(cells), windows, arrays_of(images), pending, memory)
    for i in pending.nonzero()[0].tolist():
        try:
            _decode_other(cells, i, windows[i], images)
        except DataError as error:
            on_error(i, error)
    return images


def _decode_other(cells: Blobs, i: int, window: Ints, images: Blobs) -> None:
    """Fills the window of an image that the JPEG kernel has left."""
    stored, start = cells.facts[i], cells.starts[i]
    *_, channels, pitch, plane = images.facts[i].item()
    (top, height), (left, width) = window.tolist()
    data = cells.data.data[start : start + stored["size"]]
    pixels = _corner(data, stored, top + height, left + width)[top:, left:]
    if pixels.shape[2] > channels:
        raise DataError("The image is in colour, which its header did not say.")
    at = images.starts[i] + top * pitch + left
    target = np.ndarray((channels, height, width), np.uint8, images.data, at, (plane, pitch, 1))
    target[...] = pixels.transpose(2, 0, 1)


def _corner(data: memoryview, stored: Any, height: int, width: int) -> Bytes:
    """The top left of a cell, as (height, width, 1 or 3). Only a plain PNG is spared the rest."""
    from batchwell.store.images.pillow import to_8_bit

    size, plain = (stored["height"], stored["width"]), png.parse(data)
    if plain and plain[:2] == size and (pixels := png.corner(plain, height, width)) is not None:
        return np.atleast_3d(to_8_bit(pixels))
    if (pixels := cell.pixels(data, stored)).shape[:2] != size:
        raise DataError(f"The image decodes to shape {pixels.shape}, which its header did not say.")
    return np.atleast_3d(to_8_bit(pixels))[:height, :width]


@helper
def _lay_out(layout: Any, height: int, width: int, channels: int) -> None:
    layout.height, layout.width, layout.channels = height, width, channels
    layout.pitch, layout.plane, layout.size = width, height * width, channels * height * width


@quick
def _pack(sizes: Ints, starts: Ints, facts: Records) -> int:
    total = 0
    for i in range(len(facts)):
        _lay_out(facts[i], sizes[i, 0], sizes[i, 1], facts[i].channels)
        starts[i], total = total, total + facts[i].size
    return total


@quick
def _adopt(
    data_bytes: int, cell_starts: Ints, stored: Records, starts: Ints, facts: Records
) -> int:
    """Describes each image as bare pixels, and counts those that are. -1 if one cannot be right."""
    bare = 0
    for i in range(len(stored)):
        image = stored[i]
        _lay_out(facts[i], image.height, image.width, 1 if image.channels == 1 else 3)
        if not (
            0 <= cell_starts[i] <= data_bytes - SLACK - image.size
            and image.file_bytes <= image.size
            and 0 < facts[i].plane <= MAX_PIXELS
            and (image.kind != PLANES or image.size == image.file_bytes + facts[i].size)
        ):
            return -1
        starts[i] = cell_starts[i] + image.file_bytes
        bare += image.kind == PLANES
    return bare


@helper
def _window(windows: Ints, i: int) -> Window:
    return on_even_column(
        Window(windows[i, 0, 0], windows[i, 1, 0], windows[i, 0, 1], windows[i, 1, 1])
    )


@quick
def _place(stored: Records, windows: Ints, starts: Ints, facts: Records) -> tuple[int, int, int]:
    """Gives each window its place. Returns the bytes for them all, and the decoder's needs."""
    total = file_bytes = working = 0
    for i in range(len(stored)):
        layout, window = facts[i], _window(windows, i)
        layout.pitch = whole_vectors(window.width)
        layout.plane = window.height * layout.pitch
        starts[i] = total - window.top * layout.pitch - window.left
        total += layout.channels * layout.plane
        if stored[i].kind == JPEG:
            file_bytes = max(file_bytes, stored[i].file_bytes)
            working = max(working, upright_work_bytes(stored[i], window))
    return total, file_bytes, working


@kernel
def _decode_jpegs(
    cells: Arrays, windows: Ints, images: Arrays, pending: Any, memory: tuple[Records, Bytes, Bytes]
) -> None:
    """Decodes the JPEGs, and clears `pending` for each that needs no full decode."""
    (data, cell_starts, stored), (out, starts, facts) = cells, images
    decoders, stream, work = memory
    for i in range(len(stored)):
        if stored[i].kind == JPEG:
            window = _window(windows, i)
            target = out[starts[i] + window.top * facts[i].pitch + window.left :]
            pending[i] = not decode_upright(
                data[cell_starts[i] :], stored[i], window, decoders[0], stream, work, target
            )
