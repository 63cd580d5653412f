"""Transforms that move pixels. Their arguments and distributions are torchvision's."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from batchwell.layers.draws import Keys, uniform, uniforms
from batchwell.layers.transforms.base import Transform
from batchwell.layers.transforms.plan import ALIASED, BILINEAR, INTERPOLATIONS, PADDING_MODES, Plan
from batchwell.store.cells import Ints
from batchwell.store.errors import DataError, OptionError, one_of
from batchwell.store.images.limits import MAX_PIXELS
from batchwell.store.native.jit import quick

_ATTEMPTS = 10


@dataclass(frozen=True)
class Geometry(Transform, ABC):
    """Adds to a plan. One plan holds a resize, then a crop, with flips anywhere, then a warp."""

    resizes: ClassVar[bool] = False
    crops: ClassVar[bool] = False
    warps: ClassVar[bool] = False

    @abstractmethod
    def plan(self, plan: Plan, keys: Keys) -> None: ...

    def _limit(self, plan: Plan, sizes: Ints, advice: str) -> None:
        """Rejects the images that would grow to too many pixels."""
        for i in (sizes.prod(1) > MAX_PIXELS).nonzero()[0].tolist():
            cause = f"{self} would make it {sizes[i].tolist()}, past the pixel limit."
            plan.reject(i, DataError(f"{cause} {advice}"))


@dataclass(frozen=True)
class _Sized(Geometry):
    size: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(size=self._checked_size())

    def _checked_size(self) -> Any:
        size = (self._wholes("size", [1, 2], 1) * 2)[:2]
        if math.prod(size) > MAX_PIXELS:
            raise OptionError(f"{self._option('size')} is past the limit of {MAX_PIXELS:,} pixels.")
        return size


class _Resizing(_Sized):
    """Its options are fields of each subclass, where they come in torchvision's order."""

    interpolation: Any
    antialias: bool

    resizes = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._interpolation(INTERPOLATIONS[:ALIASED])
        self._flag("antialias")
        if not self.antialias and self.interpolation == "bicubic":
            raise OptionError(f'{self._option("antialias")} can be turned off only for "bilinear".')

    @property
    def _filter(self) -> int:
        chosen = INTERPOLATIONS.index(self.interpolation)
        return ALIASED if chosen == BILINEAR and not self.antialias else chosen


@dataclass(frozen=True)
class Resize(_Resizing):
    """Resizes to (height, width), or so that the shorter side is `size`.

    `max_size` then caps the longer side, or with a `size` of None sets it. The filters are those
    of Pillow's `resize`.
    """

    interpolation: Any = "bilinear"
    max_size: int | None = None
    antialias: bool = field(default=True, repr=False)

    is_random = False

    def _checked_size(self) -> Any:
        if self.size is None and self.max_size is not None:
            self._set(max_size=self._wholes("max_size", [1], 1)[0])
            return None
        first, *second = self._wholes("size", [1, 2], 1)
        if self.max_size is not None:
            if second:
                raise OptionError("Resize's max_size goes with a size that is one number.")
            self._set(max_size=self._wholes("max_size", [1], first)[0])
        return super()._checked_size() if second else first

    def plan(self, plan: Plan, keys: Keys) -> None:
        if isinstance(self.size, tuple):
            plan.resize(self.size, self._filter)
            return
        sizes = plan.length
        if self.size:
            sizes = self.size * sizes // sizes.min(1, keepdims=True)
        if self.max_size:
            longer = sizes.max(1, keepdims=True)
            capped = np.maximum(self.max_size * sizes // longer, 1)
            sizes = np.where(longer > self.max_size, capped, sizes) if self.size else capped
        self._limit(plan, sizes, "Set max_size.")
        plan.resize(sizes, self._filter)


@dataclass(frozen=True)
class RandomResizedCrop(_Resizing):
    """Resizes to `size` a window with `scale` of the area, and `ratio` of width to height."""

    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    interpolation: Any = "bilinear"
    antialias: bool = field(default=True, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(scale=self._range("scale", 0, 1e6), ratio=self._range("ratio", 1e-6, 1e6))

    def plan(self, plan: Plan, keys: Keys) -> None:
        start, size = np.empty((2, len(keys), 2), np.int64)
        _draw_windows(plan.length, keys, self.scale, self.ratio, start, size)
        plan.take(start, size)
        plan.resize(self.size, self._filter)


@quick
def _draw_windows(
    sizes: Ints, keys: Keys, scale: Any, ratios: Any, start: Ints, size: Ints
) -> None:
    (least_area, most_area), (least_ratio, most_ratio) = scale, ratios
    for i in range(len(keys)):
        key, height, width = keys[i], sizes[i, 0], sizes[i, 1]
        for draw in range(2, 2 + 2 * _ATTEMPTS, 2):  # Draws 0 and 1 place the window.
            area = height * width * (least_area + (most_area - least_area) * uniform(key, draw))
            ratio = least_ratio * (most_ratio / least_ratio) ** uniform(key, draw + 1)
            h, w = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < h <= height and 0 < w <= width:
                top, left = uniform(key, 0) * (height - h + 1), uniform(key, 1) * (width - w + 1)
                break
        else:  # The largest centred window of an allowed ratio.
            h = max(round(width / least_ratio), 1) if width / height < least_ratio else height
            w = max(round(height * most_ratio), 1) if width / height > most_ratio else width
            top, left = (height - h) / 2, (width - w) / 2
        start[i, 0], start[i, 1], size[i, 0], size[i, 1] = top, left, h, w


@dataclass(frozen=True)
class CenterCrop(_Sized):
    """Keeps the middle `size`, padding a smaller image with black."""

    is_random, crops = False, True

    def plan(self, plan: Plan, keys: Keys) -> None:
        half = (plan.length - self.size) / 2
        plan.crop(np.where(half < 0, np.ceil(half), half.round()).astype(np.int64), self.size)


class Padder(Geometry):
    """Its options are fields of each subclass, where they come in torchvision's order."""

    padding: Any
    fill: Any
    padding_mode: str

    crops = True

    def __post_init__(self) -> None:
        super().__post_init__()
        padding = (0,) if self.padding is None else self._wholes("padding", [1, 2, 4], 0)
        self._set(padding=(padding * 4)[:4], fill=self._fill())
        one_of(self._option("padding_mode"), self.padding_mode, PADDING_MODES)

    def _frame(self, plan: Plan, offset: Any, size: Any) -> None:
        plan.crop(offset, size)
        plan.padding_mode, plan.fill = PADDING_MODES.index(self.padding_mode), self.fill


@dataclass(frozen=True)
class RandomCrop(Padder, _Sized):
    """Keeps a random window of `size`, from the image with `padding` around it.

    `padding` is one number, (left and right, top and bottom), or (left, top, right, bottom).
    """

    padding: Any = None
    pad_if_needed: bool = False
    fill: Any = 0
    padding_mode: str = "constant"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._flag("pad_if_needed")

    def plan(self, plan: Plan, keys: Keys) -> None:
        left, top, right, bottom = self.padding
        before: Any = (top, left)
        spare = plan.length + np.subtract((top + bottom, left + right), self.size)
        if self.pad_if_needed:
            before, spare = np.maximum(-spare, 0) + before, abs(spare)
        elif spare.min() < 0:
            for i in (spare.min(1) < 0).nonzero()[0].tolist():
                found = plan.length[i].tolist()
                cause = f"The image is {found}, too small for a crop of {self.size}."
                plan.reject(i, DataError(f"{cause} Resize it first, or set pad_if_needed=True."))
        self._frame(plan, (uniforms(keys, 2) * (spare + 1)).astype(np.int64) - before, self.size)


@dataclass(frozen=True)
class Pad(Padder):
    """Adds `padding`, as in `RandomCrop`. Then it pads the bottom and the right, where no box
    moves, until each side is at least `size`, and a whole number of times `multiple`.
    """

    padding: Any = None
    fill: Any = 0
    padding_mode: str = "constant"
    size: Any = field(default=None, kw_only=True)
    multiple: int | None = field(default=None, kw_only=True)

    is_random = False

    def __post_init__(self) -> None:
        if self.padding is None and self.size is None and self.multiple is None:
            raise OptionError("Pad needs padding, a size or a multiple.")
        super().__post_init__()
        if self.size is not None:
            self._set(size=(self._wholes("size", [1, 2], 1) * 2)[:2])
        if self.multiple is not None:
            self._set(multiple=self._wholes("multiple", [1], 1)[0])

    def plan(self, plan: Plan, keys: Keys) -> None:
        left, top, right, bottom = self.padding
        sizes = np.maximum(np.add(plan.length, (top + bottom, left + right)), self.size or 1)
        sizes += -sizes % (self.multiple or 1)
        self._limit(plan, sizes, "Pad it less.")
        self._frame(plan, np.array([-top, -left]), sizes)


@dataclass(frozen=True)
class RandomFlip(Geometry):
    """Mirrors left and right, or with `vertical` top and bottom, with probability `p`."""

    p: float = 0.5
    vertical: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(p=self._numbers("p", [1], 0, 1)[0])
        self._flag("vertical")

    def plan(self, plan: Plan, keys: Keys) -> None:
        plan.flip[:, 0 if self.vertical else 1] ^= uniforms(keys, 1)[:, 0] < self.p
