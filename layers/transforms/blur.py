"""GaussianBlur, with torchvision's arguments and its mirrored edges."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchwell.layers.draws import Floats, Keys, uniforms
from batchwell.layers.transforms.colour import Colour
from batchwell.store.cells import Blobs, Bytes
from batchwell.store.errors import OptionError
from batchwell.store.images.planes import Arrays, arrays_of
from batchwell.store.native.jit import helper, kernel
from batchwell.store.native.scratch import Scratch
from batchwell.store.native.simd import Vector, convert, get, load, store

_ONE = 1 << 16
_REACH = 4.5
"""In deviations. All the weights beyond it come to less than 1/500 of a level."""


@dataclass(frozen=True)
class GaussianBlur(Colour):
    """Blurs with a deviation drawn from `sigma`. `kernel_size` is odd: one number, or (x, y)."""

    kernel_size: Any
    sigma: Any = (0.1, 2.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(kernel_size=(self._wholes("kernel_size", [1, 2], 1, 1023) * 2)[:2])
        if not all(side % 2 for side in self.kernel_size):
            raise OptionError(f"{self._option('kernel_size')} is odd, not {self.kernel_size}.")
        self._set(sigma=(self._items("sigma", [1, 2]) * 2)[:2])
        self._set(sigma=self._range("sigma", 1e-9, 1e9))

    def apply(self, images: Blobs, keys: Keys, scratch: Scratch) -> None:
        (low, high), longest = self.sigma, max(self.kernel_size)
        memory = (
            scratch.take("blurred", int(images.facts["plane"].max())),
            scratch.take("blurred row", int(images.facts["width"].max()) + longest, np.uint16),
            scratch.take("blur weights", 2 * longest, np.uint32),
        )
        sigmas = low + (high - low) * uniforms(keys, 1)[:, 0]
        _blur(arrays_of(images), self.kernel_size, sigmas, memory)


@kernel
def _blur(images: Arrays, size: tuple[int, int], sigmas: Floats, memory: Any) -> None:
    (data, starts, facts), (result, line, weights) = images, memory
    for i in range(len(starts)):
        reach = math.ceil(_REACH * sigmas[i])
        across = weights[: min(size[0] // 2, reach) + 1]
        down = weights[len(across) :][: min(size[1] // 2, reach) + 1]
        _weigh(sigmas[i], across)
        _weigh(sigmas[i], down)
        height, width, margin = facts[i].height, facts[i].width, len(across) - 1
        for channel in range(facts[i].channels):
            plane = data[starts[i] + channel * height * width :]
            for y in range(height):
                _blur_down(plane, height, width, y, down, line[margin:])
                _blur_across(line, width, across, result[y * width :])
            for x in range(height * width):
                store(plane, x, get(result, x))


@helper
def _weigh(sigma: float, weights: Any) -> None:
    """From the middle outwards. Running sums are rounded, so that the whole is exactly `_ONE`."""
    total, outer, given = -1.0, 0.0, 0
    for tap in range(len(weights)):
        total += 2 * math.exp(-0.5 * (tap / sigma) ** 2)
    for tap in range(len(weights) - 1, 0, -1):
        outer += math.exp(-0.5 * (tap / sigma) ** 2) / total
        weights[tap] = round(outer * _ONE) - given
        given += weights[tap]
    weights[0] = _ONE - 2 * given


@helper
def _mirrored(at: int, size: int) -> int:
    while size > 1 and not 0 <= at < size:
        at = -at if at < 0 else 2 * size - 2 - at
    return at if size > 1 else 0


@helper
def _wide(data: Any, at: int) -> Vector:
    return convert(load(data, at, 64), np.uint32)


@helper
def _blur_down(plane: Bytes, height: int, width: int, y: int, weights: Any, line: Any) -> None:
    """One row, in 256ths of a level."""
    for x in range(0, width, 64):
        total = _wide(plane, y * width + x) * weights[0] + 128
        for tap in range(1, len(weights)):
            above, below = _mirrored(y - tap, height) * width, _mirrored(y + tap, height) * width
            total = total + (_wide(plane, above + x) + _wide(plane, below + x)) * get(weights, tap)
        store(line, x, convert(total >> 8, np.uint16))


@helper
def _blur_across(line: Any, width: int, weights: Any, out: Bytes) -> None:
    """`line` has room for a margin on each side. The next row overwrites any excess in `out`."""
    margin = len(weights) - 1
    for tap in range(1, margin + 1):
        line[margin - tap] = line[margin + _mirrored(-tap, width)]
        line[margin + width - 1 + tap] = line[margin + _mirrored(width - 1 + tap, width)]
    for x in range(margin, margin + width, 64):
        total = _wide(line, x) * weights[0] + (1 << 23)
        for tap in range(1, margin + 1):
            total = total + (_wide(line, x - tap) + _wide(line, x + tap)) * get(weights, tap)
        store(out, x - margin, convert(total >> 24, np.uint8))
