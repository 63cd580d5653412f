"""numpy's arrays in a checkpoint."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwell.store.cells import Bytes
from batchwell.store.checkpoints.tensors import Live, Stored
from batchwell.store.checkpoints.tree import numpy_dtype, unsupported
from batchwell.store.errors import DataError


def describe(value: NDArray[Any], *, target: bool) -> Live:
    if type(value) not in (np.ndarray, np.memmap):  # Such as a masked array, which holds more.
        raise unsupported(value)
    if target and not value.flags.writeable:
        raise DataError("This array is read-only.")
    copies = not (value.flags.c_contiguous and value.dtype.isnative)
    place = value.ctypes.data if value.size else id(value)
    identity = place, value.shape, value.strides, value.dtype
    return Live(value.dtype.name, value.shape, "numpy", partial(bytes_of, value), copies, identity)


def bytes_of(value: Any) -> Bytes:
    array = np.asarray(value)
    return np.ascontiguousarray(array, array.dtype.newbyteorder("=")).reshape(-1).view(np.uint8)


def make(tensor: Stored, data: Bytes, dtype: str, device: Any = None) -> NDArray[Any]:
    array = data.view(numpy_dtype(tensor.dtype)).reshape(tensor.shape)
    return array.astype(numpy_dtype(dtype), copy=False)


def fill(target: NDArray[Any], tensor: Stored, data: Bytes) -> NDArray[Any]:
    np.copyto(target, make(tensor, data, tensor.dtype), "unsafe")
    return target
