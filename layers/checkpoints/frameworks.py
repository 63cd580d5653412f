"""Finds the module for a value's framework. None is imported unless its arrays are in use."""

import sys
from functools import cache
from importlib import import_module
from typing import Any, Protocol, cast

from batchwell.store.cells import Bytes
from batchwell.store.checkpoints.tensors import Live, Stored

NAMES = ["numpy", "torch", "jax"]
"""The frameworks that a tensor can load as."""

_CLASSES = [
    ("numpy", "ndarray"),
    ("torch", "Tensor"),
    ("jax", "Array"),
    ("jax", "ShapeDtypeStruct"),
    ("keras", "Variable"),
    ("tensorflow", "Variable"),
    ("tensorflow", "Tensor"),
]


class Framework(Protocol):
    """What each module here has. Only NAMES have `make`, and torch and jax `all_gather`."""

    def describe(self, value: Any, *, target: bool) -> Live:
        """Refuses a value that cannot be saved, or as a `target` loaded into."""

    def make(self, tensor: Stored, data: Bytes, dtype: str, device: Any) -> Any:
        """An array of `dtype`, which may keep `data`."""

    def fill(self, target: Any, tensor: Stored, data: Bytes) -> Any:
        """`target` with the tensor's values, or where that cannot change, an array like it."""

    def all_gather(self, row: Bytes) -> Bytes:
        """Each rank's `row`, all of one length."""


_owners: dict[type, Framework] = {}


@cache
def named(name: str) -> Framework:
    module = "keras" if name == "tensorflow" else name
    return cast(Framework, import_module(f"batchwell.layers.checkpoints.{module}"))


def owner(value: object) -> Framework | None:
    if (found := _owners.get(type(value))) is None:
        for name, kind in _CLASSES:
            if isinstance(value, getattr(sys.modules.get(name), kind, ())):
                return _owners.setdefault(type(value), named(name))
    return found


def describe(value: object, *, target: bool = False) -> Live | None:
    """None for what is no tensor."""
    framework = owner(value)
    return framework.describe(value, target=target) if framework else None
