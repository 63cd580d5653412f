"""Transforms that change pixels where they stand. Their definitions are torchvision's."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from batchwell.layers.draws import Floats, Keys, uniforms
from batchwell.layers.transforms.base import Transform
from batchwell.store.cells import Blobs, Bytes, Ints, Records
from batchwell.store.errors import OptionError
from batchwell.store.native.jit import helper, kernel, routine
from batchwell.store.native.scratch import Scratch

f32 = np.float32
BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)


@dataclass(frozen=True)
class Normalize(Transform):
    """Gives float32 `(x / 255 - mean) / std`, with a mean and a deviation for each channel or all.

    It is computed as `(float32(x) - a) * b`, which has the same bits on a CPU and on a GPU.
    """

    mean: Any
    std: Any

    is_random = False

    def __post_init__(self) -> None:
        super().__post_init__()
        # The bounds catch values that were meant for the 0..255 scale.
        self._set(mean=self._numbers("mean", [1, 3], -1, 1))
        self._set(std=self._numbers("std", [1, 3], 1e-9, 16))

    def scaling(self, channels: int) -> NDArray[np.float32]:
        """The rows `a` and `b`."""
        if max(len(self.mean), len(self.std)) > channels:
            raise OptionError(f"{self} has three channels, and the images have one.")
        scaling = np.empty((2, channels), np.float32)
        scaling[0], scaling[1] = [255 * m for m in self.mean], [1 / (255 * s) for s in self.std]
        return scaling


@dataclass(frozen=True)
class Colour(Transform, ABC):
    """Works in place, on images whose rows and planes lie end to end."""

    moves: ClassVar[bool] = False
    """Whether it may also move pixels, which masks and boxes would not follow."""

    @property
    def adds_colour(self) -> bool:
        """Whether it needs three planes for a gray image."""
        return False

    @abstractmethod
    def apply(self, images: Blobs, keys: Keys, scratch: Scratch) -> None: ...

    def channels(self, before: int) -> int:
        """How many channels a batch shows afterwards."""
        return before


@dataclass(frozen=True)
class Grayscale(Colour):
    """Gives Pillow's luma, as one channel or as three equal ones."""

    num_output_channels: int = 1

    is_random = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(num_output_channels=self._wholes("num_output_channels", [1], 1, 3)[0])
        if self.num_output_channels == 2:
            raise OptionError(f"{self._option('num_output_channels')} is 1 or 3, not 2.")

    def apply(self, images: Blobs, keys: Keys, scratch: Scratch) -> None:
        _to_gray(images.data, images.starts, images.facts)

    def channels(self, before: int) -> int:
        return self.num_output_channels


@dataclass(frozen=True)
class ColorJitter(Colour):
    """Changes brightness, contrast, saturation and hue by random amounts, in a random order.

    Each is a range, or a number x for the range 1 - x to 1 + x (for hue, -x to x of a full turn).
    """

    brightness: Any = 0
    contrast: Any = 0
    saturation: Any = 0
    hue: Any = 0

    _NEUTRAL: ClassVar = {"brightness": 1.0, "contrast": 1.0, "saturation": 1.0, "hue": 0.0}

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, neutral in self._NEUTRAL.items():
            low, high = (-0.5, 0.5) if name == "hue" else (0, math.inf)
            if getattr(self, name) is None:
                self._set(**{name: 0})
            if len(self._listed(name)) == 1:
                (spread,) = self._numbers(name, [1], 0, high)
                self._set(**{name: (max(neutral - spread, low), neutral + spread)})
            self._set(**{name: self._range(name, low, high)})

    def apply(self, images: Blobs, keys: Keys, scratch: Scratch) -> None:
        low, high = np.array([getattr(self, name) for name in self._NEUTRAL]).T
        draws = uniforms(keys, 8)
        amounts = low + (high - low) * draws[:, :4]
        _jitter(images.data, images.starts, images.facts, draws[:, 4:].argsort(), amounts)


@helper
def _planes(data: Bytes, start: int, layout: Any) -> tuple[Bytes, Bytes, Bytes]:
    """Red, green and blue, which for a gray image are the same plane."""
    apart = layout.plane if layout.channels == 3 else 0
    image, size = data[start:], layout.plane
    return image[:size], image[apart:][:size], image[2 * apart :][:size]


@helper
def _luma(red: Any, green: Any, blue: Any) -> Any:
    weighted = 19595 * np.int32(red) + 38470 * np.int32(green) + 7471 * np.int32(blue)
    return np.int32(weighted + 32768) >> 16


@helper
def _mean_luma(red: Bytes, green: Bytes, blue: Bytes) -> int:
    total = 0
    for x in range(len(red)):
        total += _luma(red[x], green[x], blue[x])
    return int(total / len(red) + 0.5)


@helper
def blend(value: Any, base: Any, amount: Any) -> Any:
    """Moves `amount` of the way from `base` to `value`, and rounds down like torchvision."""
    return np.uint8(np.int32(min(max(base + amount * (f32(value) - base), f32(0)), f32(255))))


@kernel
def _to_gray(data: Bytes, starts: Ints, facts: Records) -> None:
    for i in range(len(starts)):
        if facts[i].channels == 3:
            red, green, blue = _planes(data, starts[i], facts[i])
            for x in range(len(red)):
                red[x] = _luma(red[x], green[x], blue[x])
            facts[i].channels, facts[i].size = 1, len(red)


@kernel
def _jitter(data: Bytes, starts: Ints, facts: Records, orders: Ints, amounts: Floats) -> None:
    for i in range(len(starts)):
        image, layout = data[starts[i] :][: facts[i].size], facts[i]
        for change in orders[i]:
            amount = f32(amounts[i, change])
            if change == BRIGHTNESS and amount != 1:
                brighten(image, amount)
            elif change == CONTRAST and amount != 1:
                change_contrast(image, layout, amount)
            elif change == SATURATION and amount != 1:
                saturate(image, layout, amount)
            elif change == HUE and amount != 0 and layout.channels == 3:
                red, green, blue = _planes(image, 0, layout)
                _turn_hue(red, green, blue, amount)


@routine
def _blend_all(image: Bytes, base: Any, amount: Any) -> None:
    for x in range(len(image)):
        image[x] = blend(image[x], base, amount)


@helper
def brighten(image: Bytes, amount: Any) -> None:
    _blend_all(image, f32(0), amount)


@helper
def change_contrast(image: Bytes, layout: Any, amount: Any) -> None:
    red, green, blue = _planes(image, 0, layout)
    _blend_all(image, f32(_mean_luma(red, green, blue)), amount)


@routine
def saturate(image: Bytes, layout: Any, amount: Any) -> None:
    red, green, blue = _planes(image, 0, layout)
    for x in range(len(red) if layout.channels == 3 else 0):
        r, g, b = red[x], green[x], blue[x]
        gray = f32(_luma(r, g, b))
        red[x], green[x] = blend(r, gray, amount), blend(g, gray, amount)
        blue[x] = blend(b, gray, amount)


@helper
def _turn_hue(red: Bytes, green: Bytes, blue: Bytes, turn: Any) -> None:
    """Hue is measured so that a sixth of the circle is the pixel's chroma, and nothing divides."""
    for x in range(len(red)):
        r, g, b = f32(red[x]), f32(green[x]), f32(blue[x])
        top = max(r, g, b)
        chroma = top - min(r, g, b)
        hue = (
            g - b if top == r else f32(2) * chroma + b - r if top == g else f32(4) * chroma + r - g
        )
        hue += f32(6) * turn * chroma
        red[x] = _level(hue + f32(5) * chroma, top, chroma)
        green[x] = _level(hue + f32(3) * chroma, top, chroma)
        blue[x] = _level(hue + chroma, top, chroma)


@helper
def _level(hue: Any, top: Any, chroma: Any) -> Any:
    """One channel of HSV to RGB, from a hue that is shifted for that channel."""
    circle = f32(6) * chroma
    hue += circle if hue < 0 else f32(0)
    hue -= circle if hue >= circle else f32(0)
    hue -= circle if hue >= circle else f32(0)
    return np.uint8(np.int32(top - max(min(hue, f32(4) * chroma - hue, chroma), f32(0)) + f32(0.5)))
