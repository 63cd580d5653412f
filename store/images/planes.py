"""Decodes the wanted part of each image into 8-bit planes, which is the form the loader works in."""

from collections.abc import Callable
from typing import Any

import numpy as np

from batchwell.store.cells import SLACK, Blobs, Bytes, Ints, Records
from batchwell.store.errors import CorruptDataError, DataError
from batchwell.store.images import cell
from batchwell.store.images.cell import INDEXED_JPEG, PLANES
from batchwell.store.images.jpeg.window import DECODER, decode_window, work_bytes
from batchwell.store.images.limits import MAX_PIXELS
from batchwell.store.native.jit import helper, kernel, quick, routine
from batchwell.store.native.scratch import Scratch
from batchwell.store.native.simd import load_columns, store, whole_vectors

LAYOUT = np.dtype(
    [(name, "i8") for name in ("size", "height", "width", "channels", "pitch", "plane")]
)
"""The facts of decoded images. Pixel (c, y, x) is at `start + c * plane + y * pitch + x`, though
only those in the window that was asked for are there."""


def packed(sizes: Ints, channels: Ints | int) -> tuple[Ints, Records, int]:
    """The starts, facts and total bytes of whole images, (height, width) each, end to end."""
    facts, starts = np.empty(len(sizes), LAYOUT), np.empty(len(sizes), np.int64)
    facts["channels"] = channels
    return starts, facts, _pack(sizes, starts, facts)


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
    bare = _adopt(len(cells.data), cells.starts, cells.facts, facts)
    if bare < 0:
        raise CorruptDataError("An image's stored size disagrees with its bytes.")
    if bare == len(cells):
        return Blobs(cells.data, cells.starts, facts)
    out_bytes, file_bytes, working, longest = _place(cells.facts, windows, starts, facts)
    out, pending = scratch.take(("decoded", name), out_bytes), np.ones(len(cells), bool)
    if file_bytes:
        _decode_jpegs(
            cells.data, cells.starts, cells.facts, windows, out, starts, facts, pending,
            scratch.take("decoder", 1, DECODER), scratch.take("stream", file_bytes),
            scratch.take("jpeg", working), scratch.take("turned rows", longest, np.int64),
        )  # fmt: skip
    images = Blobs(out, starts, facts)
    for i in pending.nonzero()[0].tolist():
        try:
            _decode_whole(cells, i, windows[i], images)
        except DataError as error:
            on_error(i, error)
    return images


def _decode_whole(cells: Blobs, i: int, window: Ints, images: Blobs) -> None:
    from batchwell.store.images.pillow import to_8_bit

    stored, start = cells.facts[i], cells.starts[i]
    pixels = to_8_bit(cell.pixels(cells.data.data[start : start + stored["size"]], stored))
    if pixels.shape[:2] != (stored["height"], stored["width"]):
        raise DataError(f"The image decodes to shape {pixels.shape}, which its header did not say.")
    (top, height), (left, width) = window.tolist()
    _, _, _, channels, pitch, plane = images.facts[i].item()
    at = images.starts[i] + top * pitch + left
    target = np.ndarray((channels, height, width), np.uint8, images.data, at, (plane, pitch, 1))
    target[...] = np.atleast_3d(pixels[top : top + height, left : left + width]).transpose(2, 0, 1)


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
def _adopt(data_bytes: int, starts: Ints, stored: Records, facts: Records) -> int:
    """Describes each image as bare pixels, and counts those that are. -1 if one cannot be right."""
    bare = 0
    for i in range(len(stored)):
        image = stored[i]
        _lay_out(facts[i], image.height, image.width, 1 if image.channels == 1 else 3)
        if not (
            0 <= starts[i] <= data_bytes - SLACK - image.size
            and image.file_bytes <= image.size
            and 0 < facts[i].plane <= MAX_PIXELS
            and (image.kind != PLANES or image.size == facts[i].size)
        ):
            return -1
        bare += image.kind == PLANES
    return bare


@quick
def _place(
    stored: Records, windows: Ints, starts: Ints, facts: Records
) -> tuple[int, int, int, int]:
    """Gives each window its place. Returns the bytes for them all, and the decoder's needs."""
    total = file_bytes = working = longest = 0
    for i in range(len(stored)):
        layout, (top, height), (left, width) = facts[i], _axis(windows, i, 0), _axis(windows, i, 1)
        left, width = left & ~1, width + (left & 1)
        layout.pitch = whole_vectors(width)
        layout.plane = height * layout.pitch
        starts[i] = total - top * layout.pitch - left
        total += layout.channels * layout.plane
        if stored[i].kind == INDEXED_JPEG:
            file_bytes = max(file_bytes, stored[i].file_bytes)
            need = work_bytes(height, width)
            if stored[i].orientation != 1:
                need = max(
                    work_bytes(height, width + 1), work_bytes(width, height + 1)
                ) + 3 * _turned_bytes(height, width)
            working, longest = max(working, need), max(longest, height + 64, width + 64)
    return total, file_bytes, working, longest


@helper
def _axis(windows: Ints, i: int, axis: int) -> tuple[int, int]:
    return windows[i, axis, 0], windows[i, axis, 1]


@helper
def _turned_bytes(height: int, width: int) -> int:
    """Room for one plane of a window, whichever way up it is."""
    return whole_vectors(height + 1) * whole_vectors(width + 1)


@kernel
def _decode_jpegs(
    data: Bytes, cell_starts: Ints, stored: Records, windows: Ints, out: Bytes, starts: Ints,
    facts: Records, pending: Any, decoders: Any, stream: Bytes, work: Bytes, rows: Ints,
) -> None:  # fmt: skip
    for i in range(len(stored)):
        image, layout = stored[i], facts[i]
        if image.kind != INDEXED_JPEG:
            continue
        (top, height), (left, width) = _axis(windows, i, 0), _axis(windows, i, 1)
        left, width = left & ~1, width + (left & 1)
        target = out[starts[i] + top * layout.pitch + left :]
        # EXIF's orientations, as what to do to the upright window to find it in the file.
        turn = image.orientation
        mirror_y, mirror_x, swap = turn in (3, 4, 7, 8), turn in (2, 3, 6, 7), turn > 4
        down = (layout.height - top - height if mirror_y else top, height)
        across = (layout.width - left - width if mirror_x else left, width)
        (y, lines), (x, length) = (across, down) if swap else (down, across)
        room = _turned_bytes(height, width) if turn != 1 else 0
        pending[i] = not decode_window(
            data[cell_starts[i] :], np.int64(image.file_bytes), np.int64(image.size), y, x & ~1,
            lines, length + (x & 1), layout.channels, decoders[0], stream, work[3 * room :],
            work if room else target,
        )  # fmt: skip
        pitch = whole_vectors(length + (x & 1))
        for channel in range(layout.channels if room and not pending[i] else 0):
            plane, into = (
                work[channel * lines * pitch + (x & 1) :],
                target[channel * layout.plane :],
            )
            if swap:
                _transpose(plane, pitch, lines, length, mirror_x, mirror_y, into, rows)
            else:
                _transpose(plane, pitch, lines, length, mirror_y, mirror_x, work[3 * room :], rows)
                _transpose(
                    work[3 * room :], whole_vectors(lines), length, lines, False, False, into, rows
                )


@routine
def _transpose(
    plane: Bytes, pitch: int, height: int, width: int, mirror_y: bool, mirror_x: bool,
    out: Bytes, rows: Ints,
) -> None:  # fmt: skip
    """Mirrors a plane and transposes it, into rows of `whole_vectors(height)`."""
    out_pitch = whole_vectors(height)
    for y in range(out_pitch):
        rows[y] = max(height - 1 - y, 0) * pitch if mirror_y else min(y, height - 1) * pitch
    for y in range(0, height, 64):
        for left in range(0, width, 16):
            for x, column in enumerate(load_columns(plane, rows, y, left), left):
                if x < width:
                    store(out, (width - 1 - x if mirror_x else x) * out_pitch + y, column)
