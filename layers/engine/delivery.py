"""All that a framework's adapter tells the engine."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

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

    channels_first: ClassVar[bool] = False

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
    if output not in batch:
        raise ColumnError(
            f"output names {output!r}, which the batch lacks. {suggest(output, batch)}"
        )
    return batch[output]


def names_in(output: Output) -> list[str]:
    """The columns that `output` names, once each."""
    if output is None or isinstance(output, str):
        return [output] if output else []
    inner = output.values() if isinstance(output, Mapping) else output
    return list(dict.fromkeys(name for part in inner for name in names_in(part)))
