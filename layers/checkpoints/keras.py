"""Keras's and TensorFlow's variables in a checkpoint. They load as the numpy arrays they take."""

from dataclasses import replace
from typing import Any

from batchwell.layers.checkpoints import frameworks, numpy
from batchwell.store.cells import Bytes
from batchwell.store.checkpoints.tensors import Live, Stored
from batchwell.store.errors import DataError


def describe(value: Any, *, target: bool) -> Live:
    if target and not hasattr(value, "assign"):
        raise DataError("A TensorFlow tensor cannot be written to. Give a variable.")
    if isinstance(value.dtype, str):  # Keras's own, around a variable of its backend.
        backend = frameworks.owner(inner := value.value)
        assert backend is not None
        tensor = backend.describe(inner, target=target)
        return replace(tensor, framework="numpy", identity=id(value), traits={})

    def read() -> Bytes:
        return numpy.bytes_of(value.numpy())

    return Live(value.dtype.name, tuple(value.shape), "numpy", read, True, id(value))


def fill(target: Any, tensor: Stored, data: Bytes) -> Any:
    target.assign(numpy.make(tensor, data, getattr(target.dtype, "name", target.dtype)))
    return target
