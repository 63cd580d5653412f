"""Decodes one rectangle of a JPEG."""

from typing import Any, NamedTuple

import numpy as np

from batchwell.store.cells import Bytes
from batchwell.store.images.jpeg.colour import convert_row, upsample_row
from batchwell.store.images.jpeg.entropy import LANE_SIZE, LANES, ROWS, decode_rows, lay_out_tables
from batchwell.store.images.jpeg.header import HEADER, Window, parse
from batchwell.store.images.jpeg.huffman import CODES, prepare, unstuff
from batchwell.store.images.jpeg.idct import Blocks, inverse_row, load_steps
from batchwell.store.images.jpeg.index import MAX_STRIDE, POINT_WORDS
from batchwell.store.images.jpeg.progressive import blank_spectra, copy_rows, decode_scans
from batchwell.store.native.jit import helper, routine
from batchwell.store.native.simd import load, store, whole_vectors

DECODER = np.dtype(
    [("rows", ROWS), ("steps", "i4", (3, 128)), ("codes", CODES), ("header", HEADER)]
)
"""All that one thread needs, in an order that starts each table on a cache line."""


class _Planes(NamedTuple):
    """Working memory: a free row, three planes of YCbCr, and two rows for upsampled chroma.

    The free row is there because upsampling looks one value to the left.
    """

    work: Bytes
    pitch: int
    plane: int


@helper
def on_even_column(window: Window) -> Window:
    """The window, starting at an even column as a chroma sample does."""
    return Window(window.top, window.left & ~1, window.height, window.width + window.left % 2)


@helper
def _pitch(width: int) -> int:
    """A working row has room for the MCUs at its edges, and for the last vector's overshoot."""
    return whole_vectors(width + 48)


@helper
def work_bytes(height: int, width: int) -> int:
    """The working memory for a window of this size."""
    return (3 * (height + 32) + 4) * _pitch(width)


@routine
def decode_window(
    cell: Bytes, facts: Any, window: Window, decoder: Any, stream: Bytes, work: Bytes, out: Bytes
) -> bool:
    """Writes the window's planes to `out`, in rows of `whole_vectors(width)`.

    The window is `on_even_column`.
    `cell` is the file, its index and slack, and `stream` has room for the file and slack.
    A progressive file has no index, and needs `spectra_bytes` more of `work`.
    False if it takes a full decode after all.
    """
    header = decoder.header
    file_bytes: Any = np.int64(facts.file_bytes)
    index_bytes = (facts.size - file_bytes) & ~1
    index = cell[file_bytes : file_bytes + index_bytes].view(np.uint16)
    if not (parse(cell[:file_bytes], header) and _agree(header, facts, index, window)):
        return False
    top, height = _mcus(window.top, window.height, header.down, header.height)
    left, width = _mcus(window.left, window.width, header.across, header.width)
    mcus, pitch = Window(top, left, height, width), _pitch(window.width)
    planes = _Planes(work, pitch, (window.height + 32) * pitch)
    if not _decode_planes(cell, file_bytes, stream, index, decoder, mcus, planes):
        return False
    _to_rgb(header, planes, mcus, window, out)
    return True


@helper
def _agree(header: Any, facts: Any, index: Any, window: Window) -> bool:
    """Whether the facts, which sized the buffers, and the index fit the file's own header."""
    height, width = header.height, header.width
    upright = (width, height) if facts.orientation > 4 else (height, width)
    return bool(
        (facts.height, facts.width) == upright
        and facts.channels == header.channels
        and header.progressive == (facts.size == facts.file_bytes)
        and (header.progressive or _fits(index, header.mcus))
        and 0 <= window.top < window.top + window.height <= height
        and 0 <= window.left < window.left + window.width <= width
    )


@helper
def _fits(index: Any, mcus: int) -> bool:
    stride = np.int64(index[0]) if len(index) else 0
    return bool(0 < stride <= MAX_STRIDE and len(index) == 1 + (mcus - 1) // stride * POINT_WORDS)


@helper
def _mcus(start: int, length: int, blocks: int, side: int) -> tuple[int, int]:
    """Along one axis, the first MCU needed and how many. Upsampling reaches one pixel further."""
    reach, mcu_side = blocks - 1, 8 * blocks
    first = max(start - reach, 0) // mcu_side
    last = (min(start + length + reach, side) - 1) // mcu_side
    return first, last + 1 - first


@helper
def _decode_planes(
    cell: Bytes, size: int, stream: Bytes, index: Any, decoder: Any, mcus: Window, planes: _Planes
) -> bool:
    """Decodes whole MCUs, each channel at its own resolution."""
    header, lanes, (work, pitch, plane) = decoder.header, decoder.rows, planes
    mcu_size, luma_blocks = 64 * header.blocks, header.across * header.down
    if header.progressive:
        spectra = blank_spectra(header, mcus, work[3 * plane + 4 * pitch :])
        if not decode_scans(cell, size, stream, decoder, spectra):
            return False
    else:
        size = unstuff(cell, header.scan_at, size, stream, lanes.stop[:0])[0]
        prepare(cell, header, decoder.codes)
        lay_out_tables(header, lanes, index[0] + mcus.width)
    for channel in range(header.channels):  # Only now, since a later scan may name its table.
        load_steps(cell, header.quant_at[header.quant_of[channel]], decoder.steps[channel])
    for row in range(0, mcus.height, LANES):
        band = Window(mcus.top + row, mcus.left, min(LANES, mcus.height - row), mcus.width)
        if header.progressive:
            copy_rows(header, spectra, band, lanes)
        elif not decode_rows(stream, size, index, decoder, band):
            return False
        for lane in range(band.height):
            skipped = (band.top + lane) * header.columns + band.left - lanes.first_mcu[lane]
            at = lane * LANE_SIZE + skipped * mcu_size
            for channel in range(header.channels):
                across, down = (header.across, header.down) if channel == 0 else (1, 1)
                for y in range(down):
                    block = y * across if channel == 0 else luma_blocks + channel - 1
                    blocks = Blocks(at + 64 * block, mcus.width * across, across, mcu_size)
                    to = pitch + channel * plane + 8 * ((row + lane) * down + y) * pitch
                    steps = decoder.steps[channel]
                    if not inverse_row(lanes.coefficients, blocks, steps, work, to, pitch):
                        return False
    return True


@helper
def _to_rgb(header: Any, planes: _Planes, mcus: Window, window: Window, out: Bytes) -> None:
    (work, pitch, plane), (top, left, height, width) = planes, window
    across, down, out_pitch = header.across, header.down, whole_vectors(width)
    last_row, last_column = (header.height - 1) // down, (header.width - 1) // across
    # Where the image's sample (0, 0) would be, in the first two planes.
    luma = pitch - 8 * (mcus.top * down * pitch + mcus.left * across)
    blue = pitch + plane - 8 * (mcus.top * pitch + mcus.left)
    spare = pitch + 3 * plane
    for y in range(top, top + height):
        at, to = luma + y * pitch + left, (y - top) * out_pitch
        if header.channels == 1:
            for x in range(0, width, 64):
                store(out, to + x, load(work, at + x, 64))
            continue
        chroma, apart = blue + y * pitch + left, plane
        if across * down > 1:
            near = y >> (down - 1)
            far = min(max(near + (down - 1) * (y % 2 * 2 - 1), 0), last_row)
            for channel in range(2):
                rows = (blue + channel * plane + near * pitch, blue + channel * plane + far * pitch)
                for row in rows:  # Past the image's edge, its last sample repeats.
                    if left == 0:
                        work[row - 1] = work[row]
                    if left + width == header.width:
                        work[row + last_column + 1] = work[row + last_column]
                x = left >> (across - 1)
                upsample_row(
                    work, rows[0] + x, rows[1] + x, spare + channel * pitch, width, across, down, y
                )
            chroma, apart = spare, pitch
        convert_row(work, at, chroma, chroma + apart, width, out, to, height * out_pitch)
