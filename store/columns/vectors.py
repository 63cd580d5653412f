"""Columns of vectors: one a row to search by, or a cloud of them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from batchwell.store.cells import Blobs, Cells
from batchwell.store.columns.array import Array
from batchwell.store.columns.base import C, ColumnType, Values
from batchwell.store.errors import DataError, OptionError, whole


@dataclass(frozen=True, repr=False)
class _Vectors(ColumnType[C]):
    """Floats, stored as an `Array` of them is."""

    dimensions: int
    dtype: DTypeLike = "float32"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(dimensions=whole("dimensions", self.dimensions), dtype=Array(self.dtype).dtype)
        if np.dtype(self.dtype).kind != "f":
            raise OptionError(f"{type(self).__name__} holds floats, not {self.dtype}.")

    @cached_property
    def array(self) -> Array:
        return Array(self.dtype, (None, self.dimensions) if self.varies else (self.dimensions,))

    @property
    def record(self) -> np.dtype[Any]:
        return self.array.record

    @property
    def rows_per_step(self) -> int:
        return self.array.rows_per_step

    def encode(self, values: Values) -> Any:
        return self.array.encode(values)

    def decode(self, cells: Cells) -> Values:
        return self.array.decode(cells)


@dataclass(frozen=True, repr=False)
class Embedding(_Vectors[NDArray[Any]]):
    """One vector of finite floats a row, which `search` can find."""

    nonzero: bool = field(default=False, kw_only=True)
    """Whether it refuses a vector of zeros. A cosine index sets this while it is there."""

    compressible = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(nonzero=bool(self.nonzero))

    @property
    def varies(self) -> bool:
        return False

    def encode(self, values: Values) -> Any:
        vectors = super().encode(values)
        if not (finite := np.isfinite(vectors)).all():
            raise DataError(f"An embedding holds finite numbers, not {vectors[~finite][0]}.")
        if self.nonzero and not vectors.any(axis=1).all():
            raise DataError(
                "A vector of zeros has no cosine distance, so it cannot be indexed. Give None for "
                "a null, or call drop_index."
            )
        return vectors

    def reads(self, other: ColumnType[Any]) -> bool:
        return isinstance(other, Embedding) and self.array == other.array

    def united(self, other: ColumnType[Any]) -> Self | None:
        if not (isinstance(other, Embedding) and self.reads(other)):
            return None
        return replace(self, nonzero=self.nonzero or other.nonzero)


@dataclass(frozen=True, repr=False)
class Points(_Vectors[Blobs]):
    """A cloud of any number of points, each x, y, z and then such channels as intensity."""

    dimensions: int = 3
