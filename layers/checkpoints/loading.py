"""Loads a tree of nodes as a framework's arrays, or into the caller's own."""

from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import numpy as np

from batchwell.layers.checkpoints import frameworks
from batchwell.store.checkpoints.reading import read_tensors
from batchwell.store.checkpoints.rebuilding import Builder, guides, mismatch
from batchwell.store.checkpoints.tensors import FLOATS, Stored
from batchwell.store.checkpoints.tree import Node
from batchwell.store.errors import CorruptDataError, Error, OptionError, StorageError, one_of
from batchwell.store.storage import Storage


class Load:
    """One call of `Checkpoints.load`. Its first pass checks everything, and changes nothing."""

    def __init__(self, into: Any, framework: str | None, dtype: Any, device: Any) -> None:
        if framework is not None:
            one_of("framework", framework, frameworks.NAMES)
        if framework == "numpy" and device is not None:
            raise OptionError("numpy's arrays have no device. Leave device out.")
        if into is not None and not guides(into):
            raise OptionError(f"into holds no tensor to load into: {into!r:.100}")
        self._into, self._framework, self._device = into, framework, device
        self._dtype = None if dtype is None else _float_name(dtype)
        self._names: dict[Stored, str] = {}
        self._targets: dict[Stored, dict[int, Any]] = {}
        """Where each tensor goes, by id. The target None stands for a new array."""
        self._tied: dict[Hashable, Stored] = {}
        self._loaded: dict[tuple[Stored, int], Any] = {}

    def run(self, storage: Storage, node: Node, name: str, rank: int) -> Any:
        Builder(rank, self._plan).build(node, self._into, name)
        try:
            for tensor, data in read_tensors(storage, self._names):
                for key, target in self._targets[tensor].items():
                    self._loaded[tensor, key] = self._convert(tensor, data, target)
                del data
        except (CorruptDataError, StorageError) as error:
            if self._into is None or not self._loaded:
                raise
            raise type(error)(f"{error} Some tensors of into were loaded, and some not.") from None
        builder = Builder(rank, lambda tensor, target, _: self._loaded[tensor, id(target)])
        return builder.build(node, self._into, name)

    def _plan(self, tensor: Stored, target: Any, name: str) -> None:
        self._names.setdefault(tensor, name)
        self._targets.setdefault(tensor, {})[id(target)] = target
        if target is None:
            one_of(
                f"The framework of {name}", self._framework or tensor.framework, frameworks.NAMES
            )
            return
        try:
            given = frameworks.describe(target, target=True)
        except Error as error:
            raise error.within(f"into, at {name}") from None
        if given is None:
            raise mismatch(name, "a tensor", f"a {type(target).__name__}")
        if given.framework == "jax" and ("key" in given.traits) != ("key" in tensor.traits):
            kinds = ("a PRNG key" if "key" in t.traits else "an array" for t in (tensor, given))
            raise mismatch(name, *kinds)
        if given.shape != tensor.shape:
            raise mismatch(name, f"the shape {tensor.shape}", f"the shape {given.shape}")
        if given.dtype not in (tensor.dtype, self._dtype_of(tensor)):
            advice = " (give dtype to convert it)" * ({given.dtype, tensor.dtype} <= {*FLOATS})
            raise mismatch(name, tensor.dtype, given.dtype + advice)
        twin = self._tied.setdefault(given.identity, tensor)
        # JAX's arrays are replaced, so one of them can stand for many.
        if given.framework != "jax" and _hashes(twin) != _hashes(tensor):
            raise mismatch(name, f"other values than at {self._names[twin]}", "the two tied")

    def _dtype_of(self, tensor: Stored) -> str:
        return self._dtype if self._dtype and tensor.dtype in FLOATS else tensor.dtype

    def _convert(self, tensor: Stored, data: Any, target: Any) -> Any:
        try:
            if target is not None and (framework := frameworks.owner(target)):
                return framework.fill(target, tensor, data)
            framework = frameworks.named(self._framework or tensor.framework)
            return framework.make(tensor, data, self._dtype_of(tensor), self._device)
        except Error as error:
            raise error.within(self._names[tensor]) from None


def _float_name(dtype: Any) -> str:
    name = str(getattr(dtype, "name", dtype)).removeprefix("torch.")
    with suppress(TypeError, ValueError):
        name = np.dtype(dtype).name
    one_of("dtype", name, FLOATS)
    return name


def _hashes(tensor: Stored) -> list[str]:
    return [block.hash for block in tensor.blocks]
