"""What all built-in transforms share, and how their options are checked."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, ClassVar

from batchwell.store.errors import OptionError, one_of, whole

MAX_SIDE = 1 << 15
_OTHER_NAMES = {"nearest-exact": "nearest", 0: "nearest", 2: "bilinear", 3: "bicubic"}
"""Interpolations, as the values of torchvision's and Pillow's enums."""


@dataclass(frozen=True)
class Transform:
    """Applies to every image column, or only to the columns named in `on`."""

    on: str | Sequence[str] | None = field(default=None, kw_only=True, repr=False)

    is_random: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.on is None:
            return
        names = self._listed("on")
        if not names or not all(isinstance(name, str) for name in names):
            raise OptionError(f"{self._option('on')} names one or more columns, not {self.on!r}.")
        self._set(on=tuple(names))

    def _set(self, **fields: object) -> None:
        """Normalises fields in `__post_init__`, where the frozen class forbids assignment."""
        vars(self).update(fields)

    def _option(self, name: str) -> str:
        return f"{type(self).__name__}'s {name}"

    def _flag(self, name: str) -> None:
        if (value := getattr(self, name)) not in (True, False):
            raise OptionError(f"{self._option(name)} is True or False, not {value!r}.")

    def _interpolation(self, choices: Sequence[str]) -> None:
        given = vars(self)["interpolation"]
        name = getattr(given, "value", given)
        name = _OTHER_NAMES.get(name, name) if type(name) in (int, str) else name
        one_of(self._option("interpolation"), name, choices)
        self._set(interpolation=name)

    def _fill(self) -> Any:
        """The option as (red, green, blue)."""
        return (self._wholes("fill", [1, 3], 0, 255) * 3)[:3]

    def _wholes(self, name: str, lengths: Sequence[int], low: int, high: int = MAX_SIDE) -> Any:
        """The option as a tuple of whole numbers. One number stands for a tuple of one."""
        values = self._items(name, lengths)
        return tuple(whole(self._option(name), value, low, high) for value in values)

    def _numbers(
        self, name: str, lengths: Sequence[int], low: float, high: float = math.inf
    ) -> Any:
        """The option as a tuple of finite floats."""
        values = self._items(name, lengths)
        for value in values:
            is_number = isinstance(value, Real) and not isinstance(value, bool)
            if not (is_number and _is_finite(value) and low <= float(value) <= high):
                limits = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
                raise OptionError(f"{self._option(name)} takes numbers {limits}, not {value!r}.")
        return tuple(map(float, values))

    def _range(self, name: str, low: float, high: float = math.inf) -> Any:
        """The option as (least, most)."""
        least, most = self._numbers(name, [2], low, high)
        if least > most:
            raise OptionError(f"{self._option(name)} is (least, most), not {(least, most)}.")
        return least, most

    def _items(self, name: str, lengths: Sequence[int]) -> list[Any]:
        values = self._listed(name)
        if len(values) not in lengths:
            counts = " or ".join(map(str, lengths))
            raise OptionError(f"{self._option(name)} takes {counts} numbers, not {values}.")
        return values

    def _listed(self, name: str) -> list[Any]:
        """The option's items, be it a sequence, an array, a tensor or a single value."""
        given = getattr(self, name)
        given = given.tolist() if hasattr(given, "tolist") else given
        is_several = isinstance(given, Sequence) and not isinstance(given, str | bytes)
        return list(given) if is_several else [given]


def _is_finite(number: Any) -> bool:
    """`math.isfinite` raises for an integer past the largest float."""
    return abs(number) < 2**1023 if isinstance(number, int) else math.isfinite(number)
