"""RandomAffine, with torchvision's arguments and distributions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from batchwell.layers.draws import Floats, Keys, uniforms
from batchwell.layers.transforms.geometry import Geometry
from batchwell.layers.transforms.plan import Plan
from batchwell.layers.transforms.warp import Warp, affine
from batchwell.store.cells import Ints
from batchwell.store.errors import OptionError
from batchwell.store.native.jit import quick

_FAR = 1e6


@dataclass(frozen=True)
class RandomAffine(Geometry):
    """Shears, turns, scales and shifts by random amounts, and keeps the image's size.

    `degrees` and `shear` are a range, or x for -x to x. Four numbers add a shear along y.
    `translate` is the most that it shifts, as shares of (width, height). `center` is (x, y).
    """

    degrees: Any
    translate: Any = None
    scale: Any = None
    shear: Any = None
    interpolation: Any = "nearest"
    fill: Any = 0
    center: Any = None

    warps = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(degrees=self._angles("degrees", [1, 2]))
        self._set(shear=None if self.shear is None else self._angles("shear", [1, 2, 4]))
        self._set(scale=None if self.scale is None else self._range("scale", 1 / _FAR, _FAR))
        for name, low, high in [("translate", 0, 1), ("center", -_FAR, _FAR)]:
            if getattr(self, name) is not None:
                self._set(**{name: self._numbers(name, [2], low, high)})
        self._interpolation(["nearest", "bilinear"])
        self._set(fill=None if self.fill is None else self._fill())

    def _angles(self, name: str, lengths: list[int]) -> Any:
        angles = self._numbers(name, lengths, 0 if len(self._listed(name)) == 1 else -_FAR, _FAR)
        if any(least > most for least, most in zip(angles[::2], angles[1::2], strict=False)):
            raise OptionError(f"{self._option(name)} is (least, most), not {angles}.")
        return (-angles[0], angles[0]) if len(angles) == 1 else angles

    def plan(self, plan: Plan, keys: Keys) -> None:
        x, y = self.translate or (0, 0)
        shear = (*(self.shear or ()), 0, 0, 0, 0)
        low, high = np.array(
            [self.degrees, (-x, x), (-y, y), self.scale or (1, 1), shear[:2], shear[2:4]]
        ).T
        centers = np.full((len(keys), 2), self.center or plan.length[:, ::-1] / 2)
        matrices = np.empty((len(keys), 6))
        _matrices(low + (high - low) * uniforms(keys, 6), plan.length, centers, matrices)
        plan.warp = Warp(matrices, self.interpolation == "bilinear", self.fill)


@quick
def _matrices(amounts: Floats, sizes: Ints, centers: Floats, out: Floats) -> None:
    for i in range(len(out)):
        drawn, center = amounts[i], (centers[i, 0], centers[i, 1])
        shift = np.rint(drawn[1] * sizes[i, 1]), np.rint(drawn[2] * sizes[i, 0])
        for at, number in enumerate(affine(center, drawn[0], shift, drawn[3], drawn[4:])):
            out[i, at] = number
