"""MixUp and CutMix, with torchvision's arguments and distributions."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from batchwell.layers.transforms.base import Transform
from batchwell.store.errors import OptionError


class Blend(NamedTuple):
    """What each sample of a batch keeps of itself. The rest is its partner's."""

    label_share: float = 1.0
    pixel_share: float = 1.0
    box: tuple[int, int, int, int] = (0, 0, 0, 0)
    """The (top, bottom, left, right) that is wholly the partner's."""


@dataclass(frozen=True, kw_only=True)
class Mix(Transform, ABC):
    """Mixes each sample of a batch with the one before it, and their labels in proportion.

    The labels become float32 (N, `num_classes`). Both options default to what the schema says.
    """

    alpha: float = 1.0
    num_classes: int | None = None
    labels: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(alpha=self._numbers("alpha", [1], 1e-6, 1e6)[0])
        if self.num_classes is not None:
            self._set(num_classes=self._wholes("num_classes", [1], 1, 1 << 24)[0])
        if not isinstance(self.labels, str | None):
            raise OptionError(f"{self._option('labels')} names a column, not {self.labels!r}.")

    @abstractmethod
    def draw(self, rng: np.random.Generator, height: int, width: int) -> Blend: ...


@dataclass(frozen=True, kw_only=True)
class MixUp(Mix):
    """Blends whole images, by a share drawn from Beta(`alpha`, `alpha`) for each batch."""

    def draw(self, rng: np.random.Generator, height: int, width: int) -> Blend:
        share = rng.beta(self.alpha, self.alpha)
        return Blend(share, share)


@dataclass(frozen=True, kw_only=True)
class CutMix(Mix):
    """Pastes a box, whose area before clipping is drawn from Beta(`alpha`, `alpha`)."""

    def draw(self, rng: np.random.Generator, height: int, width: int) -> Blend:
        half = math.sqrt(1 - rng.beta(self.alpha, self.alpha)) / 2
        y, x = int(rng.integers(height)), int(rng.integers(width))
        top, bottom = max(y - int(half * height), 0), min(y + int(half * height), height)
        left, right = max(x - int(half * width), 0), min(x + int(half * width), width)
        share = 1 - (bottom - top) * (right - left) / (height * width)
        return Blend(share, box=(top, bottom, left, right))
