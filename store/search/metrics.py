"""What can be searched, and by which distances."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from batchwell.store.columns import Array, Embedding, Schema, column_of
from batchwell.store.errors import DataError, OptionError

Metric: TypeAlias = Literal["cosine", "l2", "dot"]
Floats: TypeAlias = NDArray[Any]

METRICS: tuple[Metric, ...] = ("cosine", "l2", "dot")
COSINE, L2, DOT = range(3)
"""Kernels take a metric's place in `METRICS`."""

LONGEST = 1e18
"""The squared distance of two such vectors still fits float32."""
SHORTEST = 1e-45
"""Any float32 vector but zero is longer."""


def vector_shape(schema: Schema, column: str) -> tuple[int, ...]:
    """The shape of the column's values, if they are vectors."""
    kind = column_of(schema, column)
    if isinstance(kind, Embedding | Array) and kind.record.shape and kind.record.base.kind == "f":
        return kind.record.shape
    raise OptionError(
        f"Column {column!r} is {kind}. Search needs an Embedding, or floats of a fixed shape."
    )


def check_lengths(lengths: Floats, metric: Metric, name: Callable[[int], str]) -> None:
    """Refuses the first vector that has no distance to others. `name` takes its number."""
    fine = (lengths <= LONGEST) & (lengths >= (SHORTEST if metric == "cosine" else 0))
    if fine.all():
        return
    length = lengths[at := int(fine.argmin())]
    if np.isnan(length):
        raise DataError(f"{name(at)} holds a NaN, so it has no distance to anything.")
    if length > LONGEST:
        raise DataError(f"{name(at)} has length {length:.3g}, past the limit of {LONGEST:g}.")
    raise DataError(f"{name(at)} is all zeros, so it has no cosine distance to anything.")
