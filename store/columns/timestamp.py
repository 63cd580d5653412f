"""Columns of moments in time."""

import re
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwell.store.cells import Ints
from batchwell.store.columns.base import ColumnType, Values, wrong_kind
from batchwell.store.errors import DataError, one_of


@dataclass(frozen=True, repr=False)
class Timestamp(ColumnType[Ints]):
    """A moment, written as a datetime, a datetime64 or ISO 8601 text, and read as a datetime64.

    It is kept in UTC, and one without a zone is taken to be in UTC. A moment finer than `unit`, or
    past its range, is refused. Nanoseconds reach from the year 1678 to 2262.
    """

    unit: str = "ns"

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("unit", self.unit, ["s", "ms", "us", "ns"])

    @property
    def varies(self) -> bool:
        return False

    @property
    def record(self) -> np.dtype[Any]:
        return np.dtype("<i8")

    @property
    def rows_per_step(self) -> int:
        return 1 << 16

    def encode(self, values: Values) -> Ints:
        if isinstance(values, np.ndarray) and values.dtype.kind == "M" and values.ndim == 1:
            return self._counts(values)
        return np.array([self._counts(np.array(moment(value))) for value in values], np.int64)

    def decode(self, cells: Ints) -> NDArray[np.datetime64]:
        return cells.view(f"M8[{self.unit}]")

    def decode_for_loading(self, cells: Ints) -> Ints:
        return cells

    def _counts(self, moments: NDArray[np.datetime64]) -> Ints:
        if np.isnat(moments).any():
            raise DataError("NaT is no moment. Write None for a null.")
        converted = moments.astype(f"M8[{self.unit}]")
        if (changed := converted.astype(moments.dtype) != moments).any():
            raise DataError(f"{moments[changed].flat[0]} does not fit the unit {self.unit!r}.")
        return converted.view(np.int64)


def moment(value: object) -> np.datetime64:
    """`value` in UTC, at its own precision."""
    if isinstance(value, str):
        return _parsed(value)
    if isinstance(value, np.datetime64):
        return value
    if hasattr(value, "to_datetime64"):  # pandas keeps nanoseconds, which datetime would drop.
        return np.datetime64(value.to_datetime64())
    if isinstance(value, datetime) and (offset := value.utcoffset()) is not None:
        return np.datetime64(value.replace(tzinfo=None)) - np.timedelta64(offset)
    if isinstance(value, date):
        return np.datetime64(value)
    raise wrong_kind("a datetime, a datetime64 or ISO 8601 text", value)


def _parsed(text: str) -> np.datetime64:
    try:
        parsed = moment(datetime.fromisoformat(text))
    except ValueError:
        raise wrong_kind("a moment such as '2024-05-01T12:00:00Z'", text) from None
    finer = re.search(r"[.,]\d{6}(\d+)", text)  # datetime stops at microseconds.
    if not finer or not int(finer[1]):
        return parsed
    if int(finer[1][3:] or 0) or parsed.astype("M8[ns]").astype(parsed.dtype) != parsed:
        raise DataError(f"{text} does not fit the unit 'ns'.")
    return parsed + np.timedelta64(int(finer[1][:3].ljust(3, "0")), "ns")
