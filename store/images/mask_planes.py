"""Masks as planes, one for each byte of a value, so that the kernels for images can move them."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from batchwell.store.cells import SLACK, Blobs, Bytes, Ints, starts_of
from batchwell.store.errors import CorruptDataError
from batchwell.store.images import masks
from batchwell.store.images.planes import Arrays, arrays_of, packed, sizes_of
from batchwell.store.native.jit import helper, kernel
from batchwell.store.native.scratch import Scratch
from batchwell.store.native.simd import get, splat, store


def as_channels(mask: NDArray[Any]) -> Bytes:
    """The bytes of each value as (H, W, C), the lowest first."""
    return mask[..., None].view(np.uint8)


def decode(cells: Blobs, dtype: DTypeLike, lines: Ints, scratch: Scratch, name: str) -> Blobs:
    """Decodes `lines[i]`, as (top, height), of each mask into `scratch`, under `name`."""
    starts, facts, _ = packed(sizes_of(cells), np.dtype(dtype).itemsize)
    facts["plane"] = lines[:, 1] * facts["width"]
    places, skipped = starts_of(facts["plane"] * facts["channels"]), lines[:, 0] * facts["width"]
    starts[:] = places[:-1] - skipped
    planes = Blobs(scratch.take(("decoded", name), places[-1]), starts, facts)
    if not _fill_runs(arrays_of(cells), skipped, arrays_of(planes)):
        raise CorruptDataError(masks.WRONG_RUNS)
    for i in (cells.facts["size"] == cells.facts["file_bytes"]).nonzero()[0].tolist():
        [file], (top, height) = cells.take(np.array([i])).views(), lines[i]
        pixels = masks.pixels(file, cells.facts[i], dtype)[top : top + height]
        planes.data[places[i] : places[i + 1]] = as_channels(pixels).transpose(2, 0, 1).ravel()
    return planes


def export(planes: Blobs, out: NDArray[Any], starts: Ints) -> None:
    """Writes whole mask i to `out.flat[starts[i]:]`."""
    _join(arrays_of(planes), out.reshape(-1), starts)


@kernel
def _fill_runs(cells: Arrays, skipped: Ints, planes: Arrays) -> bool:
    """Goes forward through memory, so that what a vector writes past a run is soon overwritten."""
    (data, cell_starts, stored), (out, starts, facts) = cells, planes
    for i in range(len(starts)):
        if not 0 <= cell_starts[i] <= len(data) - SLACK - stored[i].size:
            return False
        runs, layout = data[cell_starts[i] :][stored[i].file_bytes : stored[i].size], facts[i]
        for channel in range(layout.channels if len(runs) else 0):
            to, low = starts[i] + channel * layout.plane, skipped[i]
            if not _fill_plane(runs, 2 + layout.channels, channel, out, to, low, layout.plane):
                return False
    return True


@helper
def _fill_plane(
    runs: Bytes, run_bytes: int, channel: int, out: Bytes, to: int, low: int, count: int
) -> bool:
    """Writes `count` pixels from `low` on. False if the runs end before that."""
    end = np.int64(0)
    for at in range(0, len(runs) - run_bytes + 1, run_bytes):
        start, end = end, end + np.int64(get(runs, at)) + (np.int64(get(runs, at + 1)) << 8)
        value = splat(get(runs, at + 2 + channel), 64)
        for x in range(max(int(start), low), min(int(end), low + count), 64):
            store(out, to + x, value)
        if end >= low + count:
            return True
    return False


@kernel
def _join(planes: Arrays, out: NDArray[Any], out_starts: Ints) -> None:
    data, starts, facts = planes
    for i in range(len(starts)):
        at, to, pixels = starts[i], out_starts[i], facts[i].plane
        if out.itemsize == 1:
            for x in range(pixels):
                store(out, to + x, get(data, at + x))
        else:
            for x in range(pixels):
                high = np.int64(get(data, at + pixels + x))
                store(out, to + x, high << 8 | np.int64(get(data, at + x)))
