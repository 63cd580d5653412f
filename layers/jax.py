"""JAX: batches as device arrays, on one device or spread over many."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwell.layers.engine.delivery import (
    Batch,
    Delivery,
    Output,
    Scalings,
    map_values,
    names_in,
    narrowed,
    pick,
)
from batchwell.layers.loader import Loader, require_loader
from batchwell.layers.schedule import Schedule
from batchwell.store.columns.array import exactly
from batchwell.store.errors import DataError, MissingExtraError, OptionError

try:
    import jax
    from jax.sharding import NamedSharding, Sharding, SingleDeviceSharding
except ModuleNotFoundError as error:
    raise MissingExtraError.of("jax") from error

__all__ = ["Batches", "batches"]


def batches(loader: Loader, *, sharding: Any = None, output: Output = None) -> "Batches":
    """The loader's batches as `jax.Array`s that are already on the device, with images as NHWC.

    `sharding` is a device, or a `NamedSharding` such as `NamedSharding(mesh, P("data"))`. If its
    mesh spans processes, each one's batch is its part of a global array. With `output`, such as
    `("image", "label")`, batches are tuples instead of dicts.
    """
    require_loader(loader)
    if isinstance(sharding, jax.Device):
        sharding = SingleDeviceSharding(sharding)
    if not isinstance(sharding, NamedSharding | SingleDeviceSharding | None):
        raise OptionError(f"sharding is a device or a NamedSharding, not {sharding!r}.")
    return Batches(loader, sharding, output)


class Batches:
    """One pass is one epoch of the loader, whose `set_epoch` and state it shares."""

    def __init__(self, loader: Loader, sharding: Sharding | None, output: Output) -> None:
        self.loader, self._sharding, self._output = loader, sharding, output
        self.set_epoch = loader.set_epoch
        self.state_dict, self.load_state_dict = loader.state_dict, loader.load_state_dict
        self._check()

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        self._check()  # A state from another batch size leaves another tail.
        # JAX's settings can be a thread's own, so the consumer's are read here for the producers.
        placed = self._sharding or jax.device_put(np.int32(0)).sharding
        device = min(placed.addressable_devices, key=lambda device: device.id)
        names = tuple(names_in(self._output))
        delivery = _Arrays(device, self._sharding, jax.enable_x64.value, names)
        return (pick(batch, self._output) for batch in self.loader.deliver(delivery))

    def _check(self) -> None:
        if isinstance(self._sharding, NamedSharding):
            for position in (0, self.loader.state_dict()["position"]):
                _check_division(self._sharding, self.loader.setup.schedule, position)


def _check_division(sharding: NamedSharding, schedule: Schedule, position: int) -> None:
    """Refuses, on every rank alike, an epoch with a batch that the devices cannot share evenly."""
    shape = (sharding.num_devices,) * max(len(sharding.spec), 1)
    pieces = sharding.num_devices // sharding.shard_shape(shape)[0]
    indices = sharding.addressable_devices_indices_map(shape).values()
    here = len({index[0].start for index in indices if index})
    if not sharding.is_fully_addressable and pieces != here * schedule.ranks:
        raise OptionError(
            f"sharding takes its rows from {pieces // here} ranks, and the loader shares them "
            f"among {schedule.ranks}. Set the loader's shard= to match."
        )
    if schedule.batch_size % here:
        raise OptionError(f"batch_size {schedule.batch_size} does not divide over {here} devices.")
    for rows in schedule.tail(position) if pieces > 1 else ():
        if rows % (here * schedule.ranks):
            raise OptionError(
                f"The epoch ends with a step of {rows} rows, which does not divide over "
                f'{here * schedule.ranks} devices. Use last="pad", "wrap" or "drop".'
            )


@dataclass(frozen=True)
class _Arrays(Delivery):
    device: Any
    sharding: Sharding | None
    x64: bool
    names: tuple[str, ...]
    """The columns and fields to send, if not all of them."""

    @property
    def gpu(self) -> int | None:
        is_cuda = "cuda" in self.device.client.platform_version
        return int(self.device.local_hardware_id) if is_cuda else None

    def send(self, batch: Batch) -> Batch:
        with jax.enable_x64(self.x64), jax.default_device(self.device):
            sent = {n: self._put(n, column) for n, column in narrowed(batch, self.names).items()}
        # `batch` keeps its buffers out of the pool until the copies have read them.
        jax.block_until_ready(sent)  # type: ignore[no-untyped-call]
        return sent

    def receiver(self, scalings: Scalings) -> Callable[[Batch], Batch]:
        factors = {name: jax.device_put(s) for name, s in scalings.items() if self._wants(name)}
        return lambda batch: (
            batch | {n: _normalize(batch[n], s) for n, s in factors.items() if n in batch}
        )

    def _wants(self, name: str) -> bool:
        return name in self.names or not self.names

    def _put(self, name: str, column: Any) -> Any:
        if isinstance(column, list):
            return map_values(partial(_put_value, name), np.ndarray | np.generic, column)
        if isinstance(column, dict):
            return {key: self._put(f"{name}.{key}", array) for key, array in column.items()}
        array = _canonical(name, column)
        if self.sharding is None:
            return jax.device_put(array)  # Uncommitted, so that `jit` may move it.
        try:
            return jax.make_array_from_process_local_data(self.sharding, array)  # type: ignore[no-untyped-call]
        except ValueError as error:
            raise OptionError(f"sharding does not fit column {name!r}: {error}") from error


def _put_value(name: str, value: Any) -> Any:
    """A ragged column has no first axis to spread, so its arrays go to one device."""
    is_number = value.dtype.kind in "biufc"
    return jax.device_put(_canonical(name, np.asarray(value))) if is_number else value


def _canonical(name: str, array: NDArray[Any]) -> NDArray[Any]:
    """`array` in the dtype that JAX will give it. Left to itself, JAX wraps what does not fit."""
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    try:
        return array if dtype == array.dtype else exactly(array, dtype)
    except DataError as error:
        raise DataError(
            f"Column {name!r}: {error} JAX keeps 64 bits only after "
            'jax.config.update("jax_enable_x64", True). Or leave it out with output=.'
        ) from None


def _normalize(images: jax.Array, scaling: jax.Array) -> jax.Array:
    if images.is_fully_addressable:
        return _scale(images, scaling)  # type: ignore[no-any-return]
    # Piece by piece, since one process may peek at a batch while the others run nothing.
    pieces = [_scale(shard.data, scaling) for shard in images.addressable_shards]
    return jax.make_array_from_single_device_arrays(images.shape, images.sharding, pieces)


@jax.jit
def _scale(images: jax.Array, scaling: jax.Array) -> jax.Array:
    # As constants, XLA could fold these two into a multiply-add, which rounds differently.
    return (images.astype(np.float32) - scaling[0]) * scaling[1]
