"""Decodes one rectangle of an indexed JPEG."""

from typing import Any, NamedTuple

import numpy as np

from batchwell.store.cells import SLACK, Bytes
from batchwell.store.images.jpeg.colour import convert_row, upsample_row
from batchwell.store.images.jpeg.entropy import LANE_SIZE, LANES, ROWS, decode_rows, lay_out_tables
from batchwell.store.images.jpeg.header import HEADER, parse
from batchwell.store.images.jpeg.huffman import CODES, prepare, unstuff
from batchwell.store.images.jpeg.idct import inverse_row, load_steps
from batchwell.store.images.jpeg.index import MAX_STRIDE, POINT_WORDS
from batchwell.store.native.jit import helper, routine
from batchwell.store.native.simd import load, store, whole_vectors

DECODER = np.dtype(
    [("rows", ROWS), ("codes", CODES), ("steps", "i4", (3, 128)), ("header", HEADER)]
)


class Window(NamedTuple):
    top: int
    left: int
    height: int
    width: int


@helper
def aligned(window: Window) -> Window:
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
    """Writes the window's planes to `out`, in rows of `whole_vectors(width)`. It is `aligned`.

    `cell` is the file, its index and slack. False if it takes a full decode after all.
    """
    header, (top, left, height, width) = decoder.header, window
    file_bytes, cell_bytes, channels = (
        np.int64(facts.file_bytes),
        np.int64(facts.size),
        facts.channels,
    )
    if not parse(cell[:file_bytes], header) or header.channels != channels:
        return False
    index = cell[file_bytes : cell_bytes - (cell_bytes - file_bytes) % 2].view(np.uint16)
    if not (
        len(index) > 0
        and 0 < index[0] <= MAX_STRIDE
        and len(index) == 1 + (header.rows * header.columns - 1) // np.int64(index[0]) * POINT_WORDS
        and 0 <= top < top + height <= header.height
        and 0 <= left < left + width <= header.width
        and file_bytes + SLACK <= len(stream)
    ):
        return False
    size = unstuff(cell, header.scan_at, file_bytes, stream, decoder.rows.stop[:0])
    prepare(cell, header, decoder.codes)
    for channel in range(channels):
        load_steps(cell, header.quant_at[header.quant_of[channel]], decoder.steps[channel])
    rows = _mcus(top, height, header.down, header.height)
    columns = _mcus(left, width, header.across, header.width)
    pitch = _pitch(width)
    plane = (height + 32) * pitch
    # The first row of `work` stays free, since upsampling looks one value to the left.
    if not _decode_planes(stream, size, index, decoder, rows, columns, work[pitch:], pitch, plane):
        return False
    origin = (8 * rows[0], 8 * columns[0])
    _to_rgb(header, work, pitch, plane, origin, window, out)
    return True


@helper
def _mcus(start: int, length: int, blocks: int, side: int) -> tuple[int, int]:
    """The MCUs along one axis that a window needs. Upsampling reaches one pixel further."""
    reach = blocks - 1
    first, last = max(start - reach, 0), min(start + length + reach, side) - 1
    return first // (8 * blocks), last // (8 * blocks) + 1


@helper
def _decode_planes(
    stream: Bytes, size: int, index: Any, decoder: Any, rows: tuple[int, int],
    columns: tuple[int, int], planes: Bytes, pitch: int, plane: int,
) -> bool:  # fmt: skip
    header, lanes, (left, right) = decoder.header, decoder.rows, columns
    mcu_size, luma_blocks = 64 * header.blocks, header.across * header.down
    lay_out_tables(header, lanes, index[0] + right - left)
    for top in range(rows[0], rows[1], LANES):
        count = min(LANES, rows[1] - top)
        if not decode_rows(stream, size, header, index, decoder, top, count, left, right):
            return False
        for lane in range(count):
            skipped = (top + lane) * header.columns + left - lanes.first_mcu[lane]
            at = lane * LANE_SIZE + skipped * mcu_size
            for channel in range(header.channels):
                across, down = (header.across, header.down) if channel == 0 else (1, 1)
                for y in range(down):
                    block = y * across if channel == 0 else luma_blocks + channel - 1
                    to = channel * plane + 8 * ((top + lane - rows[0]) * down + y) * pitch
                    if not inverse_row(
                        lanes.coefficients, at + 64 * block, (right - left) * across, across,
                        mcu_size, decoder.steps[channel], planes, to, pitch,
                    ):  # fmt: skip
                        return False
    return True


@helper
def _to_rgb(
    header: Any, work: Bytes, pitch: int, plane: int, origin: tuple[int, int],
    window: Window, out: Bytes,
) -> None:  # fmt: skip
    """`origin` is where the planes in `work` start, in chroma samples."""
    top, left, height, width = window
    across, down, out_pitch = header.across, header.down, whole_vectors(width)
    last_row, last_column = (header.height - 1) // down, (header.width - 1) // across
    # Where sample (0, 0) of each plane would be.
    luma = pitch - origin[0] * down * pitch - origin[1] * across
    blue = pitch + plane - origin[0] * pitch - origin[1]
    spare = pitch + 3 * plane
    for y in range(top, top + height):
        at, to = luma + y * pitch + left, (y - top) * out_pitch
        if header.channels == 1:
            for x in range(0, width, 64):
                store(out, to + x, load(work, at + x, 64))
            continue
        chroma, apart = blue + y * pitch + left, plane
        if across * down > 1:
            near = y >> down - 1
            far = min(max(near + (down - 1) * (y % 2 * 2 - 1), 0), last_row)
            for channel in range(2):
                rows = (blue + channel * plane + near * pitch, blue + channel * plane + far * pitch)
                for row in rows:  # Past the image's edge, its last sample repeats.
                    if left == 0:
                        work[row - 1] = work[row]
                    if left + width == header.width:
                        work[row + last_column + 1] = work[row + last_column]
                x = left >> across - 1
                upsample_row(
                    work, rows[0] + x, rows[1] + x, spare + channel * pitch, width, across, down, y
                )
            chroma, apart = spare, pitch
        convert_row(work, at, chroma, chroma + apart, width, out, to, height * out_pitch)
