"""RandAugment and TrivialAugmentWide. Their operations and strengths are torchvision's."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from batchwell.layers.draws import Floats, Keys, uniforms
from batchwell.layers.transforms import tone
from batchwell.layers.transforms.colour import Colour, brighten, change_contrast, saturate
from batchwell.layers.transforms.warp import Manner, Memory, affine, manner_of, memory_for, warp
from batchwell.store.cells import Blobs, Bytes, Ints
from batchwell.store.images.planes import Arrays, arrays_of
from batchwell.store.native.jit import helper, kernel
from batchwell.store.native.scratch import Scratch

OPERATIONS = 14
SHEAR_X, SHEAR_Y, TRANSLATE_X, TRANSLATE_Y, ROTATE, BRIGHTNESS, COLOUR = range(7)
CONTRAST, SHARPNESS, POSTERIZE, SOLARIZE, AUTOCONTRAST, EQUALIZE, IDENTITY = range(7, OPERATIONS)
_TIE = 1e-9
"""Keeps a strength that is a whole number on paper from being rounded past it."""


class _Policy(Colour):
    """Its options are fields of each subclass, where they come in torchvision's order."""

    num_magnitude_bins: int
    interpolation: Any
    fill: Any

    moves = True
    _STRONGEST: ClassVar[tuple[float, ...]]
    """For each operation. Posterize counts the bits dropped, and Solarize the levels inverted."""
    _SHIFTS_BY_SHARE: ClassVar[bool]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(num_magnitude_bins=self._wholes("num_magnitude_bins", [1], 2)[0])
        self._interpolation(["nearest", "bilinear"])
        self._set(fill=None if self.fill is None else self._fill())

    @property
    def adds_colour(self) -> bool:
        return len(set(self.fill or ())) > 1

    @abstractmethod
    def _draws(self, keys: Keys) -> tuple[Floats, Floats, Any]:
        """For each image and each of its turns, two numbers in [0, 1), and the magnitude's bin."""

    def apply(self, images: Blobs, keys: Keys, scratch: Scratch) -> None:
        which, signs, bins = self._draws(keys)
        operations = (which * OPERATIONS).astype(np.int64)
        strengths = np.take(self._STRONGEST, operations) * bins / (self.num_magnitude_bins - 1)
        strengths[(signs < 0.5) & (operations < POSTERIZE)] *= -1
        manner = manner_of(self.interpolation == "bilinear", self.fill)
        memory = memory_for(images, scratch), scratch.take("tone", tone.work_bytes(images))
        _augment(arrays_of(images), operations, strengths, self._SHIFTS_BY_SHARE, manner, *memory)


@dataclass(frozen=True)
class RandAugment(_Policy):
    """Applies `num_ops` of 14 operations, drawn with replacement, each at `magnitude`."""

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    interpolation: Any = "nearest"
    fill: Any = None

    _STRONGEST = (0.3, 0.3, 150 / 331, 150 / 331, 30, 0.9, 0.9, 0.9, 0.9, 4, 255, 0, 0, 0)
    _SHIFTS_BY_SHARE = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(num_ops=self._wholes("num_ops", [1], 0, 1000)[0])
        self._set(magnitude=self._wholes("magnitude", [1], 0, self.num_magnitude_bins - 1)[0])

    def _draws(self, keys: Keys) -> tuple[Floats, Floats, Any]:
        draws = uniforms(keys, 2 * self.num_ops)
        return draws[:, : self.num_ops], draws[:, self.num_ops :], self.magnitude


@dataclass(frozen=True)
class TrivialAugmentWide(_Policy):
    """Applies one of 14 operations, at a random magnitude."""

    num_magnitude_bins: int = 31
    interpolation: Any = "nearest"
    fill: Any = None

    _STRONGEST = (0.99, 0.99, 32, 32, 135, 0.99, 0.99, 0.99, 0.99, 6, 255, 0, 0, 0)
    _SHIFTS_BY_SHARE = False

    def _draws(self, keys: Keys) -> tuple[Floats, Floats, Any]:
        draws = uniforms(keys, 3)
        return draws[:, :1], draws[:, 1:2], np.floor(draws[:, 2:] * self.num_magnitude_bins)


@kernel
def _augment(
    images: Arrays,
    operations: Ints,
    strengths: Floats,
    shifts_by_share: bool,
    manner: Manner,
    memory: Memory,
    work: Bytes,
) -> None:
    data, starts, facts = images
    for i in range(len(starts)):
        image, layout = data[starts[i] :][: facts[i].size], facts[i]
        for turn in range(operations.shape[1]):
            operation, strength = operations[i, turn], strengths[i, turn]
            if operation > ROTATE:
                _recolour(image, layout, operation, strength, work)
            elif strength:
                # A shift by whole pixels gives the same either way, and nearest is faster.
                bilinear = manner[0] and operation != TRANSLATE_X and operation != TRANSLATE_Y
                matrix = _matrix(layout, operation, strength, shifts_by_share)
                warp(image, layout, matrix, (bilinear, manner[1], manner[2]), memory)


@helper
def _matrix(layout: Any, operation: int, strength: float, shifts_by_share: bool) -> Any:
    if operation == SHEAR_X:
        return 1.0, -strength, 0.0, 0.0, 1.0, 0.0
    if operation == SHEAR_Y:
        return 1.0, 0.0, 0.0, -strength, 1.0, 0.0
    if operation == ROTATE:
        return affine((layout.width / 2, layout.height / 2), -strength, (0, 0), 1.0, (0.0, 0.0))
    side = layout.width if operation == TRANSLATE_X else layout.height
    shift = float(int(strength * (side if shifts_by_share else 1) * (1 + _TIE)))
    x, y = (shift, 0.0) if operation == TRANSLATE_X else (0.0, shift)
    return 1.0, 0.0, x, 0.0, 1.0, y


@helper
def _recolour(image: Bytes, layout: Any, operation: int, strength: float, work: Bytes) -> None:
    factor = np.float32(1 + strength)
    if operation == BRIGHTNESS:
        brighten(image, factor)
    elif operation == COLOUR:
        saturate(image, layout, factor)
    elif operation == CONTRAST:
        change_contrast(image, layout, factor)
    elif operation == POSTERIZE:
        tone.posterize(image, round(8 - strength))
    elif operation == SOLARIZE:
        tone.solarize(image, math.ceil(255 - strength - _TIE))
    for channel in range(layout.channels):
        plane = image[channel * layout.plane :][: layout.plane]
        if operation == SHARPNESS:
            tone.sharpen(plane, layout.width, factor, work)
        elif operation == AUTOCONTRAST:
            tone.stretch(plane)
        elif operation == EQUALIZE:
            tone.equalize(plane, work)
