"""Resizing with the very pixels that a legacy model was trained on.

The engine's own `Resize` is quicker, but it rounds differently from both OpenCV and Pillow.
"""

import threading
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray

from batchwell.layers.caffe.transformer import raise_at_once
from batchwell.layers.engine.part import whole_windows
from batchwell.store.cells import Blobs, Bytes, Cells, Ints, allocate, starts_of
from batchwell.store.columns import Image
from batchwell.store.columns.base import Values
from batchwell.store.images import cell, planes
from batchwell.store.indexing import runs
from batchwell.store.native.jit import kernel
from batchwell.store.native.scratch import Scratch
from batchwell.store.source import Source

Filter: TypeAlias = Callable[[Bytes, Bytes], None]
"""Resizes one plane into another."""
Weights: TypeAlias = NDArray[np.int32]

WEIGHT_BITS = 22
CACHED_PIXELS = 1 << 16

_thread = threading.local()


class Resized(Source):
    """Another source, with all its images at one (height, width)."""

    def __init__(self, source: Source, size: tuple[int, int], resize: Filter) -> None:
        self._source, self._size, self._resize = source, size, resize
        self.schema = source.schema

    def __len__(self) -> int:
        return len(self._source)

    @property
    def identity(self) -> str:
        return f"{self._source.identity} at {self._size}"

    def read(self, column: str, rows: Ints) -> Values:
        return self.schema[column].originals(self.cells(column, rows))

    def cells(self, column: str, rows: Ints) -> Cells:
        stored = self._source.cells(column, rows)
        if not (isinstance(self.schema[column], Image) and isinstance(stored, Blobs)):
            return stored
        channels = np.where(stored.facts["channels"] == 1, 1, 3).tolist()
        facts = np.array([cell.bare_facts((count, *self._size)) for count in channels], cell.FACTS)
        starts = starts_of(facts["size"])
        data, starts = allocate(starts[-1]), starts[:-1]
        for start, image in zip(starts.tolist(), _decoded(stored), strict=True):
            resized = np.ndarray((len(image), *self._size), np.uint8, data, start)
            for plane, out in zip(image, resized, strict=True):
                self._resize(plane, out)
        return Blobs(data, starts, facts)

    def ids(self, rows: Ints) -> Ints:
        return self._source.ids(rows)

    def row_bytes(self, column: str) -> int:
        pixels = self._size[0] * self._size[1] * isinstance(self.schema[column], Image)
        return self._source.row_bytes(column) + 3 * pixels

    def describe(self, row: int) -> str:
        return self._source.describe(row)


def _decoded(cells: Blobs) -> Iterator[Bytes]:
    """Each image as (channels, height, width), a few at a time, while they are in the cache."""
    scratch, sizes = vars(_thread).setdefault("scratch", Scratch()), planes.sizes_of(cells)
    for some in runs(len(cells), CACHED_PIXELS // int(sizes.prod(1).max(initial=1)) + 1):
        windows = whole_windows(sizes[some])
        images = planes.decode(cells.take(some), windows, scratch, "image", raise_at_once)
        for start, layout in zip(images.starts.tolist(), images.facts.tolist(), strict=True):
            _, height, width, channels, pitch, plane = layout
            shape = channels, height, width
            yield np.ndarray(shape, np.uint8, images.data, start, (plane, pitch, 1))


def opencv_linear(plane: Bytes, out: Bytes) -> None:
    """What `ImageData` does."""
    cv2.resize(plane, out.shape[::-1], out, interpolation=cv2.INTER_LINEAR)


def pillow_bicubic(plane: Bytes, out: Bytes) -> None:
    """What the default `resize` gives in the Pillow of Caffe's Pythons, bit for bit, and sooner.

    It filters along the rows first, as newer Pillows may not. Transposing lets that use vectors.
    """
    columns = np.empty((out.shape[1], len(plane)), np.uint8)
    _bicubic_down(cv2.transpose(plane), columns)  # type: ignore[arg-type]
    _bicubic_down(cv2.transpose(columns), out)  # type: ignore[arg-type]


def _bicubic_down(plane: Bytes, out: Bytes) -> None:
    _filter_down(plane, *_bicubic_taps(len(plane), len(out)), np.empty(out.shape[1], np.int32), out)


@lru_cache(4096)
def _bicubic_taps(size: int, scaled: int) -> tuple[Ints, Weights]:
    """For each new row, the first old row that it draws on, and the weights from there on."""
    widening = max(size / scaled, 1)
    centres = (np.arange(scaled)[:, None] + 0.5) * (size / scaled)
    firsts = np.maximum(centres - 2 * widening + 0.5, 0).astype(np.int64)
    rows = firsts + np.arange(int(4 * widening) + 2)
    x = abs((rows - centres + 0.5) * (1 / widening))
    weights = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5)
    weights[(x >= 2) | (rows >= size)] = 0
    weights *= (1 << WEIGHT_BITS) / weights.sum(1, keepdims=True)
    return firsts.ravel(), (weights + np.copysign(0.5, weights)).astype(np.int32)


@kernel
def _filter_down(plane: Bytes, firsts: Ints, weights: Weights, sums: Weights, out: Bytes) -> None:
    for y in range(len(out)):
        sums[:] = 1 << WEIGHT_BITS - 1
        for tap in range(weights.shape[1]):
            weight = weights[y, tap]
            if weight != 0:
                line = plane[firsts[y] + tap]
                for x in range(len(sums)):
                    sums[x] += np.int32(line[x]) * weight
        result = out[y]
        for x in range(len(sums)):
            result[x] = min(max(np.int32(sums[x] >> WEIGHT_BITS), np.int32(0)), np.int32(255))
