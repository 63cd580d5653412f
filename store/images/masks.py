"""A mask's stored form: any file that it came as, and then its runs of equal pixels.

Filling in runs takes a small part of the time that decoding a PNG does. A mask that is too noisy
for them is only a file.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from batchwell.store.errors import CorruptDataError
from batchwell.store.images.cell import SMALL_PIXELS, Stored

FACTS = np.dtype([(name, "<u4") for name in ("size", "file_bytes", "height", "width")])

LONGEST_RUN = 0xFFFF
PIXELS_PER_RUN = 12
"""Runs are kept where they are this long on average, which is a quarter of a byte a pixel."""
WRONG_RUNS = "A mask's stored size disagrees with its runs."


def stored(file: bytes, pixels: NDArray[Any]) -> Stored:
    """The cell of `pixels`, which came from `file` unless that is empty."""
    flat = pixels.ravel()
    begins = np.ones(len(flat), bool)
    np.not_equal(flat[1:], flat[:-1], out=begins[1:])
    begins[::LONGEST_RUN] = True
    if np.count_nonzero(begins) > max(len(flat) // PIXELS_PER_RUN, SMALL_PIXELS):
        file = file or _png(pixels)
        return file, (0, len(file), *pixels.shape)
    starts = begins.nonzero()[0]
    runs = np.empty(len(starts), _run(pixels.dtype))
    runs["length"], runs["value"] = np.diff(starts, append=len(flat)), flat[starts]
    return file + runs.tobytes(), (0, len(file), *pixels.shape)


def pixels(data: memoryview, facts: Any, dtype: DTypeLike) -> NDArray[Any]:
    """The mask as a new, upright array."""
    if facts["file_bytes"] == len(data):
        from batchwell.store.images import pillow

        return pillow.indices(data.tobytes()).astype(dtype)
    runs = np.frombuffer(data[facts["file_bytes"] :], _run(dtype))
    if runs["length"].sum() != int(facts["height"]) * int(facts["width"]):
        raise CorruptDataError(WRONG_RUNS)
    return runs["value"].repeat(runs["length"]).reshape(facts["height"], facts["width"])


def file(data: memoryview, facts: Any, dtype: DTypeLike) -> bytes:
    """The file that was written, or a PNG of the pixels."""
    return data[: facts["file_bytes"]].tobytes() or _png(pixels(data, facts, dtype))


def _run(dtype: DTypeLike) -> np.dtype[Any]:
    return np.dtype([("length", "<u2"), ("value", dtype)])


def _png(pixels: NDArray[Any]) -> bytes:
    from batchwell.store.images import pillow

    return pillow.save(pixels, None, None)
