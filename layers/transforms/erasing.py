"""RandomErasing, with torchvision's arguments and distributions."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwell.layers.draws import Keys, uniform
from batchwell.layers.transforms.colour import Colour
from batchwell.store.cells import Blobs, Ints, Records
from batchwell.store.errors import OptionError, one_of
from batchwell.store.images.planes import Arrays, arrays_of
from batchwell.store.native.jit import kernel, quick
from batchwell.store.native.scratch import Scratch

_ATTEMPTS = 10


@dataclass(frozen=True)
class RandomErasing(Colour):
    """With probability `p`, sets a box of `scale` of the area and `ratio` of height to width.

    After `Normalize`, `value` is what the batch shows, and "random" is standard normal noise.
    Before it, `value` is a level from 0 to 255.
    """

    p: float = 0.5
    scale: tuple[float, float] = (0.02, 0.33)
    ratio: tuple[float, float] = (0.3, 3.3)
    value: Any = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(p=self._numbers("p", [1], 0, 1)[0])
        self._set(scale=self._range("scale", 0, 1), ratio=self._range("ratio", 1e-6, 1e6))
        if isinstance(self.value, str):
            one_of(self._option("value"), self.value, ["random"])
        else:
            self._set(value=self._numbers("value", [1, 3], -1e4, 1e4))

    @property
    def adds_colour(self) -> bool:
        return len(set(self.value)) > 1

    def channels(self, before: int) -> int:
        """Only 8-bit pixels are asked this."""
        if self.value == "random" or any(level not in range(256) for level in self.value):
            raise OptionError(
                f"{self} is on 8-bit pixels, which take levels from 0 to 255. Put it straight "
                "after Normalize."
            )
        self.values(before)
        return before

    def values(self, channels: int) -> NDArray[np.float32]:
        """One for each channel. NaN stands for noise."""
        values = (math.nan,) if self.value == "random" else self.value
        if len(values) > channels:
            raise OptionError(f"{self} has three channels, and the images have one.")
        return np.full(channels, values, np.float32)

    def boxes(self, images: Blobs, keys: Keys) -> Ints:
        """Each image's (top, bottom, left, right), which may be empty."""
        boxes = np.zeros((len(keys), 4), np.int64)
        _draw_boxes(images.facts, keys, self.p, self.scale, self.ratio, boxes)
        return boxes

    def apply(self, images: Blobs, keys: Keys, scratch: Scratch) -> None:
        _erase(arrays_of(images), self.boxes(images, keys), self.values(3))


@quick
def _draw_boxes(facts: Records, keys: Keys, p: float, scale: Any, ratios: Any, boxes: Ints) -> None:
    (least_area, most_area), (least_ratio, most_ratio) = scale, ratios
    for i in range(len(keys)):
        key, height, width = keys[i], facts[i].height, facts[i].width
        attempts = _ATTEMPTS if uniform(key, 2) < p else 0
        for draw in range(3, 3 + 2 * attempts, 2):  # Draws 0 and 1 place the box.
            area = height * width * (least_area + (most_area - least_area) * uniform(key, draw))
            ratio = least_ratio * (most_ratio / least_ratio) ** uniform(key, draw + 1)
            h, w = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if h < height and w < width:
                top = int(uniform(key, 0) * (height - h + 1))
                left = int(uniform(key, 1) * (width - w + 1))
                boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3] = top, top + h, left, left + w
                break


@kernel
def _erase(images: Arrays, boxes: Ints, levels: NDArray[np.float32]) -> None:
    data, starts, facts = images
    for i in range(len(starts)):
        for channel in range(facts[i].channels):
            for y in range(boxes[i, 0], boxes[i, 1]):
                row = data[starts[i] + channel * facts[i].plane + y * facts[i].pitch :]
                row[boxes[i, 2] : boxes[i, 3]] = np.uint8(levels[channel])
