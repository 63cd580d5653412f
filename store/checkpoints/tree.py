"""A state as a tree of nodes: JSON with a `Tensor` at some leaves. See docs/checkpoints.md."""

import json
import math
from base64 import b64decode, b64encode
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from batchwell.store.checkpoints.tensors import DTYPES, Live, Tensor
from batchwell.store.errors import DataError, Error

Node: TypeAlias = Any
Describe: TypeAlias = Callable[[Any], Live | None]
"""Gives None for what is no tensor."""

MAX_DEPTH = 100
DICTS: dict[str, Any] = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}
SETS: dict[str, Any] = {"set": set, "frozenset": frozenset}
PLAIN = (type(None), bool, int, float, complex, str, bytes, *SETS.values())


@dataclass(frozen=True)
class PerRank:
    """Marks a part of a state that each rank has of its own, such as its random state."""

    value: Any


def is_named_tuple(value: object) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")


def unsupported(value: object) -> DataError:
    kind = type(value)
    advice = "Give tensors, arrays and plain values, in dicts, lists and tuples."
    if hasattr(kind, "state_dict"):
        advice = "Give its state_dict()."
    return DataError(f"A checkpoint cannot hold a {kind.__module__}.{kind.__qualname__}. {advice}")


class Encoder:
    """Turns a state into nodes, which share nothing with it but the tensors' memory."""

    def __init__(self, describe: Describe) -> None:
        self._describe = describe
        self._tensors: dict[Hashable, Live] = {}
        self.per_rank: dict[str, list[Node]] = {}
        """By path, the list in each `PerRank`'s node. So far it holds only this rank's value."""

    def encode(self, value: Any, path: str = "state", depth: int = 0) -> Node:
        kind, depth = type(value), depth + 1
        if depth > MAX_DEPTH:
            raise DataError(f"{path:.80}... is over {MAX_DEPTH} levels deep, or holds itself.")
        if kind in DICTS.values():
            return self._dict(value, path, depth)
        if kind in (list, tuple) or is_named_tuple(value):
            items = [self.encode(item, f"{path}[{i}]", depth) for i, item in enumerate(value)]
            if kind in (list, tuple):
                return items if kind is list else {"tuple": items}
            return {"tuple": items, "name": kind.__name__, "fields": list(value._fields)}
        if kind in SETS.values():
            return {kind.__name__: [self._key(item, path, depth) for item in value]}
        if kind is PerRank:
            return self._per_rank(value.value, path, depth)
        try:
            return self._leaf(value)
        except Error as error:
            raise error.within(path) from None

    def _dict(self, value: Any, path: str, depth: int) -> Node:
        pairs = [
            [self._key(key, path, depth), self.encode(item, f"{path}[{key!r}]", depth)]
            for key, item in value.items()
        ]
        node = {"dict": pairs, "type": type(value).__name__}
        if type(value) is OrderedDict and hasattr(value, "_metadata"):
            node["metadata"] = self._key(value._metadata, f"{path}._metadata", depth)
        return node

    def _key(self, key: Any, path: str, depth: int) -> Node:
        """Like `encode`, where no tensor may be."""
        if type(key) is str:
            return key
        return Encoder(lambda _: None).encode(key, f"A key in {path}", depth)

    def _per_rank(self, value: Any, path: str, depth: int) -> Node:
        before = len(self.per_rank)
        values = [self.encode(value, path, depth)]
        if len(self.per_rank) > before:
            raise DataError(f"{path} is a PerRank with another inside it. Keep only the outer one.")
        self.per_rank[path] = values
        return {"ranks": values}

    def _leaf(self, value: Any) -> Node:
        if type(value) in PLAIN:
            return encode_plain(value)
        if isinstance(value, np.generic) and value.dtype.name in DTYPES:
            return {"scalar": value.tobytes().hex(), "dtype": value.dtype.name}
        if (tensor := self._describe(value)) is None:
            raise unsupported(value)
        return self._tensors.setdefault(tensor.identity, tensor)


def encode_plain(value: bool | int | float | complex | str | bytes | None) -> Node:
    if isinstance(value, int) and abs(value) > 2**53:
        return {"int": hex(value)}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if isinstance(value, complex):
        return {"complex": [encode_plain(value.real), encode_plain(value.imag)]}
    if isinstance(value, bytes):
        return {"bytes": b64encode(value).decode()}
    return value


def decode_plain(node: Node) -> Any:
    """The value of a node that has no children."""
    match node:
        case {"int": text}:
            return int(text, 16)
        case {"float": text}:
            return float(text)
        case {"complex": parts}:
            return complex(*(float(decode_plain(part)) for part in parts))
        case {"bytes": text}:
            return b64decode(text)
        case {"scalar": text, "dtype": dtype}:
            return np.frombuffer(bytes.fromhex(text), numpy_dtype(dtype))[0]
    return node


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name == "bfloat16" or name.startswith("float8"):
        try:
            import ml_dtypes  # noqa: F401 (it teaches numpy these names)
        except ModuleNotFoundError:
            raise DataError(f"numpy has no {name} until you run: pip install ml_dtypes") from None
    return np.dtype(name)


def dumps(node: Node, write: Callable[[Any], object]) -> str:
    """JSON text, in which a tensor is {"tensor": write(tensor)}."""
    return json.dumps(node, separators=(",", ":"), default=lambda t: {"tensor": write(t)})


def loads(text: bytes, read: Callable[[Any], Tensor]) -> Node:
    return json.loads(text, object_hook=lambda o: read(o["tensor"]) if "tensor" in o else o)
