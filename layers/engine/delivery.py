"""All that a framework's adapter tells the engine."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from batchwell.layers.engine.pinned import pinned
from batchwell.store.cells import Bytes
from batchwell.store.errors import ColumnError, suggest
from batchwell.store.native.scratch import aligned

Batch: TypeAlias = dict[str, Any]
Output: TypeAlias = "str | Sequence[Output] | Mapping[str, Output] | None"
Scalings: TypeAlias = Mapping[str, Any]
"""For each image column whose `Normalize` is left to the device, its rows `a` and `b`."""


@dataclass(frozen=True)
class Delivery:
    """Hands over numpy batches. Equal deliveries share a running queue."""

    @property
    def channels_first(self) -> bool:
        return False

    @property
    def precision(self) -> str:
        """Of normalised images: "float32", "float16", or "bfloat16" as bits in uint16."""
        return "float32"

    @property
    def gpu(self) -> int | None:
        """The CUDA device that batches go to. Then buffers are pinned, and images stay uint8."""
        return None

    def allocate(self, size: int) -> Bytes:
        """New memory for the pool, which is where batches are written."""
        return aligned(size) if self.gpu is None else pinned(self.gpu, size)

    def send(self, batch: Batch) -> Any:
        """Runs on a producer. It may let go of an array only once any copy of it has ended."""
        return batch

    def receiver(self, scalings: Scalings) -> Callable[[Any], Batch]:
        """The function that finishes what was sent, on the consumer's thread."""
        return lambda batch: batch


def pick(batch: Mapping[str, Any], output: Output) -> Any:
    """The batch in the shape of `output`: a column's name, or tuples and dicts of them."""
    if output is None:
        return batch
    if isinstance(output, Mapping):
        return {key: pick(batch, inner) for key, inner in output.items()}
    if not isinstance(output, str):
        return tuple(pick(batch, inner) for inner in output)
    return batch[output] if output in batch else _field(batch, output)


def _field(batch: Mapping[str, Any], name: str) -> Any:
    """For a name such as "boxes.labels", one key of a dict, or of each dict in a list."""
    head, _, key = name.rpartition(".")
    column = batch.get(head)
    rows: list[Any] = (
        [row for row in column if row is not None] if isinstance(column, list) else [column]
    )
    if not all(isinstance(row, Mapping) for row in rows):
        raise ColumnError(f"output names {name!r}, which the batch lacks. {suggest(name, batch)}")
    for row in rows:
        if key not in row:
            raise ColumnError(f"output names {name!r}, which {head!r} lacks. {suggest(key, row)}")
    if isinstance(column, list):
        return [None if row is None else row[key] for row in column]
    return rows[0][key]


def narrowed(batch: Batch, names: Sequence[str]) -> Batch:
    """Just what `names` name, under those names. With none, it is the whole batch."""
    return {name: pick(batch, name) for name in names} if names else batch


def map_values(function: Callable[[Any], Any], kind: Any, value: Any) -> Any:
    """`value` with `function` applied to all of that kind in it, down its dicts and lists."""
    if isinstance(value, kind):
        return function(value)
    if type(value) is dict:
        return {key: map_values(function, kind, item) for key, item in value.items()}
    if type(value) is list:
        return [item if type(item) is str else map_values(function, kind, item) for item in value]
    return value


def map_numbers(function: Callable[[Any], Any], value: Any) -> Any:
    """`value` with `function` applied to its arrays of numbers. No framework takes the others."""
    return map_values(lambda a: function(a) if a.dtype.kind in "biufc" else a, np.ndarray, value)


def copied(value: Any) -> Any:
    """`value` with dicts, lists and contiguous arrays of its own."""
    return map_values(np.ndarray.copy, np.ndarray, value)


def names_in(output: Output) -> list[str]:
    """The columns that `output` names, once each."""
    if output is None or isinstance(output, str):
        return [output] if output else []
    inner = output.values() if isinstance(output, Mapping) else output
    return list(dict.fromkeys(name for part in inner for name in names_in(part)))
