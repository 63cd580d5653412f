"""JAX's arrays and keys in a checkpoint, and its jobs of several processes."""

from functools import partial
from typing import Any

import numpy as np

from batchwell.layers.checkpoints import numpy
from batchwell.store.cells import Bytes
from batchwell.store.checkpoints.tensors import Live, Stored
from batchwell.store.checkpoints.tree import unsupported
from batchwell.store.errors import DataError, MissingExtraError, OptionError

try:
    import jax
except ModuleNotFoundError as error:
    raise MissingExtraError.of("jax") from error


def describe(value: Any, *, target: bool) -> Live:
    plain, traits = value, dict[str, Any]()
    if not target:
        _check(value)
    if _is_key(value):
        plain = jax.eval_shape(jax.random.key_data, value) if target else jax.random.key_data(value)
        traits = {"key": "" if target else str(jax.random.key_impl(value))}
    elif value.weak_type and not value.shape:
        traits = {"weak": True}  # It decides the dtype of what is computed from it.
    copies = not target and any(device.platform != "cpu" for device in plain.devices())
    # The value itself is held, since its id stands for it.
    read = partial(_bytes_of, value, copies)
    return Live(plain.dtype.name, plain.shape, "jax", read, copies, id(value), traits=traits)


def _is_key(value: Any) -> bool:
    return bool(jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key))


def _check(value: Any) -> None:
    if isinstance(value, jax.ShapeDtypeStruct | jax.core.Tracer):
        raise unsupported(value)
    if value.is_deleted():
        raise DataError("This array was deleted, or donated to a computation.")
    if not value.is_fully_replicated:
        raise DataError(
            "This array is sharded, and a checkpoint holds no sharded tensor. Gather it first, "
            "as with jax.device_get."
        )


def _bytes_of(value: Any, copies: bool) -> Bytes:
    if _is_key(value):
        value = jax.random.key_data(value)
    local = value.addressable_data(0)
    # An array keeps the host's copy of itself for as long as it lives, so a stand-in is fetched.
    return numpy.bytes_of(local.copy() if copies else local)


def make(tensor: Stored, data: Bytes, dtype: str, device: Any) -> Any:
    host: Any = numpy.make(tensor, data, dtype)
    if (narrow := jax.dtypes.canonicalize_dtype(host.dtype)) != host.dtype:
        wide, host = host, host.astype(narrow)
        if not np.array_equal(host, wide, equal_nan=True):
            raise DataError(
                f"JAX would change these {dtype} values to fit {narrow}. Turn jax_enable_x64 on, "
                "or for floats, give dtype."
            )
    if tensor.traits.get("weak") and jax.dtypes.result_type(host.item()) == host.dtype:
        host = host.item()
    if "key" in tensor.traits:
        host = jax.random.wrap_key_data(host, impl=tensor.traits["key"])
    return jax.device_put(host, _placement(device))


def _placement(device: Any) -> Any:
    if device is None or isinstance(device, jax.Device | jax.sharding.Sharding):
        return device
    try:
        platform, _, index = device.partition(":")
        return jax.local_devices(backend=platform)[int(index or 0)]
    except (AttributeError, IndexError, RuntimeError, ValueError) as error:
        raise OptionError(f"JAX has no device {device!r}.") from error


def fill(target: Any, tensor: Stored, data: Bytes) -> Any:
    # An array that was never placed must stay free to follow the others in a computation.
    place = target.sharding if getattr(target, "committed", True) else None
    return make(tensor, data, tensor.dtype if _is_key(target) else target.dtype.name, place)


def all_gather(row: Bytes) -> Bytes:
    from jax.experimental.multihost_utils import process_allgather

    return np.asarray(process_allgather(row))
