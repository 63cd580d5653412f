"""The operations that only the augmentation policies use. Each works in place."""

import numpy as np

from batchwell.layers.transforms.colour import blend
from batchwell.store.cells import Blobs, Bytes
from batchwell.store.native.jit import helper, routine
from batchwell.store.native.simd import get, store

f32, i32 = np.float32, np.int32
_TALLIES = 4
"""Neighbours often have one level, and a single count would make each wait for the last."""
_COUNT_BYTES = _TALLIES * 256 * 4


def work_bytes(images: Blobs) -> int:
    """How much `work` these functions need."""
    return max(int(images.facts["plane"].max()), _COUNT_BYTES)


@helper
def posterize(image: Bytes, bits: int) -> None:
    for x in range(len(image)):
        image[x] &= 0xFF00 >> bits


@helper
def solarize(image: Bytes, threshold: int) -> None:
    """Inverts the levels from `threshold` up."""
    for x in range(len(image)):
        image[x] ^= 255 * (image[x] >= np.uint8(threshold))


@routine
def stretch(plane: Bytes) -> None:
    """Takes the darkest level to black, and the brightest to white."""
    low = high = plane[0]
    for x in range(len(plane)):
        low, high = min(low, plane[x]), max(high, plane[x])
    if low < high:
        spread = f32(high - low) * f32(1 / 255)
        for x in range(len(plane)):
            plane[x] = i32(min((f32(plane[x]) - f32(low)) / spread, f32(255)))


@routine
def equalize(plane: Bytes, work: Bytes) -> None:
    """Flattens the histogram, as Pillow does."""
    counts, whole = work[:_COUNT_BYTES].view(i32), len(plane) - len(plane) % _TALLIES
    counts[:] = 0
    for x in range(0, whole, _TALLIES):
        for tally in range(_TALLIES):
            counts[np.uint64(256 * tally + get(plane, x + tally))] += 1
    for x in range(whole, len(plane)):
        counts[plane[x]] += 1
    brightest = 0
    for level in range(256):
        for tally in range(1, _TALLIES):
            counts[level] += counts[256 * tally + level]
        brightest = counts[level] if counts[level] else brightest
    step = (len(plane) - brightest) // 255
    if step:
        darker = step // 2
        for level in range(256):
            counts[level], darker = min(darker // step, 255), darker + counts[level]
        for x in range(len(plane)):
            plane[x] = counts[plane[x]]


@routine
def sharpen(plane: Bytes, width: int, factor: np.float32, work: Bytes) -> None:
    """Blends with a 3x3 blur, and leaves the outermost pixels alone."""
    for x in range(len(plane)):
        store(work, x, get(plane, x))
    # As one long row. That also changes the ends of each row, which are then put back.
    for x in range(width + 1, len(plane) - width - 1):
        total = (
            4 * get(work, x) + _three(work, x - width) + _three(work, x) + _three(work, x + width)
        )
        store(plane, x, blend(get(work, x), np.rint(f32(i32(total)) * f32(1 / 13)), factor))
    for x in range(0, len(plane), width):
        plane[x], plane[x + width - 1] = work[x], work[x + width - 1]


@helper
def _three(plane: Bytes, x: int) -> np.int32:
    return i32(i32(get(plane, x - 1)) + i32(get(plane, x)) + i32(get(plane, x + 1)))
