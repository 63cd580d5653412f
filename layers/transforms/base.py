"""What all built-in transforms share, and how their options are checked."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, ClassVar

from batchwell.store.errors import OptionError, whole

MAX_SIDE = 1 << 15


@dataclass(frozen=True)
class Transform:
    """Applies to every image column, or only to the columns named in `on`."""

    on: str | Sequence[str] | None = field(default=None, kw_only=True, repr=False)

    is_random: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.on is not None:
            self._set(on=(self.on,) if isinstance(self.on, str) else tuple(self.on))

    def _set(self, **fields: object) -> None:
        """Normalises fields in `__post_init__`, where the frozen class forbids assignment."""
        vars(self).update(fields)

    def _option(self, name: str) -> str:
        return f"{type(self).__name__}'s {name}"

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
            if not (
                isinstance(value, Real) and math.isfinite(value) and low <= float(value) <= high
            ):
                raise OptionError(f"{self._option(name)} takes {low} to {high}, not {value!r}.")
        return tuple(map(float, values))

    def _range(self, name: str, low: float, high: float = math.inf) -> Any:
        """The option as (least, most)."""
        least, most = self._numbers(name, [2], low, high)
        if least > most:
            raise OptionError(f"{self._option(name)} is (least, most), not {(least, most)}.")
        return least, most

    def _items(self, name: str, lengths: Sequence[int]) -> list[Any]:
        given = getattr(self, name)
        given = given.tolist() if hasattr(given, "tolist") else given
        values = (
            list(given) if isinstance(given, Sequence) and not isinstance(given, str) else [given]
        )
        if len(values) not in lengths:
            counts = " or ".join(map(str, lengths))
            raise OptionError(f"{self._option(name)} takes {counts} numbers, not {given!r}.")
        return values
