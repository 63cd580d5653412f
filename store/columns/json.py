"""Columns of JSON values."""

import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchwell.store.cells import Blobs
from batchwell.store.columns.base import ColumnType, Values, wrong_kind
from batchwell.store.errors import CorruptDataError, DataError

MAX_DEPTH = 100
MAX_DIGITS = 4300
"""Python neither writes nor reads a longer integer."""
_TOO_LARGE = 10**MAX_DIGITS


@dataclass(frozen=True, repr=False)
class Json(ColumnType[Blobs]):
    """Dicts with text keys, lists, text, finite numbers and bools, nested up to 100 deep.

    Tuples and numpy's arrays come back as lists.
    """

    @property
    def rows_per_step(self) -> int:
        return 256

    def encode(self, values: Values) -> Blobs:
        texts = (json.dumps(_plain(value, MAX_DEPTH), separators=(",", ":")) for value in values)
        return self._blobs([text.encode() for text in texts])

    def decode(self, cells: Blobs) -> list[Any]:
        try:
            return [json.loads(bytes(view)) for view in cells.views()]
        except (ValueError, RecursionError) as error:
            raise CorruptDataError(
                f"A stored Json value does not parse: {error}. Restore it from a backup."
            ) from error

    def detached(self, value: Any) -> Any:
        return _plain(value, MAX_DEPTH)


def _plain(value: object, depth: int) -> Any:
    """A copy of `value` that JSON gives back unchanged."""
    if depth < 0:
        raise DataError(f"The value nests deeper than the limit of {MAX_DEPTH} levels.")
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufUO":
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item, depth - 1) for item in value]
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):  # JSON would turn it into text.
                raise wrong_kind("text as a key", key)
        return {key: _plain(item, depth - 1) for key, item in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        raise DataError(f"JSON has no {value}.")
    if isinstance(value, int) and abs(value) >= _TOO_LARGE:
        raise DataError(f"An integer is past the limit of {MAX_DIGITS:,} digits. Write it as text.")
    if value is None or isinstance(value, str | int | float):
        return value
    raise wrong_kind("a dict, list, text, number or bool", value)
