"""Decodes a rectangle of the image as EXIF's orientation says it is to be shown."""

from typing import Any

from batchwell.store.cells import Bytes
from batchwell.store.images.jpeg.header import Window
from batchwell.store.images.jpeg.progressive import spectra_bytes
from batchwell.store.images.jpeg.window import decode_window, on_even_column, work_bytes
from batchwell.store.native.jit import helper, routine
from batchwell.store.native.simd import load_columns, store, whole_vectors


@helper
def _plane_bytes(window: Window) -> int:
    """Room for a plane, whichever way up it is, and for the rows that a tile reads beyond it."""
    return (whole_vectors(window.height + 1) + 64) * (whole_vectors(window.width + 1) + 64)


@helper
def upright_work_bytes(facts: Any, window: Window) -> int:
    """The working memory that `decode_upright` needs."""
    height, width = window.height, window.width
    is_progressive = bool(facts.size == facts.file_bytes)
    spectra = spectra_bytes(facts.height, facts.width, window) * is_progressive
    if facts.orientation == 1:
        return work_bytes(height, width) + spectra
    either_way = max(work_bytes(height, width + 1), work_bytes(width, height + 1))
    return 4 * _plane_bytes(window) + either_way + spectra


@helper
def decode_upright(
    cell: Bytes, facts: Any, window: Window, decoder: Any, stream: Bytes, work: Bytes, out: Bytes
) -> bool:
    """Like `decode_window`, for a window of the upright image."""
    turn, (top, left, height, width) = facts.orientation, window
    mirror_y, mirror_x, swap = turn in (3, 4, 7, 8), turn in (2, 3, 6, 7), turn > 4
    top = facts.height - top - height if mirror_y else top
    left = facts.width - left - width if mirror_x else left
    stored = Window(left, top, width, height) if swap else Window(top, left, height, width)
    # A turned image is decoded into `work`, after one plane's room for a tile that reads upwards.
    room, wider = _plane_bytes(window) * (turn != 1), on_even_column(stored)
    planes = work[room:] if room else out
    if not decode_window(cell, facts, wider, decoder, stream, work[4 * room :], planes):
        return False
    pitch, lines, length = whole_vectors(wider.width), stored.height, stored.width
    for channel in range(facts.channels if room else 0):
        plane = (room + channel * lines * pitch + stored.left % 2, pitch, lines, length)
        into = out[channel * height * whole_vectors(width) :]
        if swap:
            _transpose(work, plane, mirror_x, mirror_y, into)
        else:  # Twice, which needs no code of its own.
            _transpose(work, plane, mirror_y, mirror_x, work)
            _transpose(work, (0, whole_vectors(lines), length, lines), False, False, into)
    return True


@routine
def _transpose(
    data: Bytes, plane: tuple[int, int, int, int], mirror_y: bool, mirror_x: bool, out: Bytes
) -> None:
    """Mirrors a plane of `data` and transposes it, into rows of whole vectors."""
    at, pitch, height, width = plane
    at, pitch = (at + (height - 1) * pitch, -pitch) if mirror_y else (at, pitch)
    for y in range(0, height, 64):
        for left in range(0, width, 16):
            for x, column in enumerate(load_columns(data, at + y * pitch + left, pitch), left):
                if x < width:
                    row = width - 1 - x if mirror_x else x
                    store(out, row * whole_vectors(height) + y, column)
