"""Turns nodes back into a state, alone or against a template."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from operator import itemgetter
from typing import Any, ClassVar, Self

import numpy as np

from batchwell.store.checkpoints.paths import own_part
from batchwell.store.checkpoints.tensors import Stored
from batchwell.store.checkpoints.tree import (
    DICTS,
    PLAIN,
    SETS,
    Node,
    PerRank,
    decode_plain,
    is_named_tuple,
    unsupported,
)
from batchwell.store.errors import DataError


class Record(tuple[Any, ...]):
    """Stands in for a named tuple's class, which a checkpoint names but never imports."""

    _fields: ClassVar[tuple[str, ...]] = ()

    def __new__(cls, *values: Any) -> Self:
        return super().__new__(cls, values)

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def _replace(self, **changes: Any) -> Self:
        return type(self)(*(self._asdict() | changes).values())

    def __reduce__(self) -> tuple[Any, ...]:
        return _record, (type(self).__name__, self._fields, tuple(self))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self._asdict().items())
        return f"{type(self).__name__}({fields})"


def _record(name: str, fields: tuple[str, ...], values: Iterable[Any]) -> Record:
    return _record_class(name, fields)(*values)


@cache
def _record_class(name: str, fields: tuple[str, ...]) -> type[Record]:
    # `collections.namedtuple` would run the stored names through `eval`.
    getters = {f: property(itemgetter(i)) for i, f in enumerate(fields) if not f.startswith("_")}
    return type(name, (Record,), {**getters, "_fields": fields})


def guides(template: Any) -> bool:
    """Whether a template has any tensor or named tuple. The rest of one loads as it was saved."""
    if isinstance(template, PerRank):
        return guides(template.value)
    if isinstance(template, Mapping):
        return any(map(guides, template.values()))
    if isinstance(template, list | tuple):
        return is_named_tuple(template) or any(map(guides, template))
    return not isinstance(template, (*PLAIN, np.generic))


class Builder:
    """Checks each container against its template. `leaf` is left the tensors."""

    def __init__(self, rank: int, leaf: Callable[[Stored, Any, str], Any]) -> None:
        """`leaf` takes a tensor, its template or None, and its name."""
        self._rank, self._leaf = rank, leaf

    def build(self, node: Node, into: Any, name: str) -> Any:
        if into is None and type(node) in PLAIN:
            return node
        into = into.value if isinstance(into, PerRank) else into
        if (own := own_part(node, self._rank)) is None and node is not None:
            return None
        if into is not None and not guides(into):
            into = None
        if into is not None and hasattr(type(into), "state_dict"):
            raise unsupported(into).within(f"into, at {name or 'its top'}")
        match own:
            case Stored():
                return self._leaf(own, into, name or "state")
            case {"dict": _}:
                return self._dict(own, into, name)
            case list():
                return self._items(own, into, name, range(len(own)))
            case {"tuple": items}:
                return self._tuple(items, own, into, name)
        if into is not None:
            raise mismatch(name, "a plain value", f"a {type(into).__name__}")
        for kind in SETS.keys() & own.keys() if isinstance(own, dict) else ():
            return SETS[kind](self.build(item, None, name) for item in own[kind])
        return decode_plain(own)

    def _dict(self, node: Node, into: Any, name: str) -> Any:
        keys = [self.build(key, None, name) for key, _ in node["dict"]]
        if into is not None and not isinstance(into, Mapping):
            raise mismatch(name, "a dict", f"a {type(into).__name__}")
        if into is not None and (saved := set(keys)) != set(into):
            only_saved = _only([key for key in keys if key not in into])
            raise mismatch(name, only_saved, _only([key for key in into if key not in saved]))
        built = DICTS[node["type"]]()
        for key, (_, child) in zip(keys, node["dict"], strict=True):
            built[key] = self.build(child, None if into is None else into[key], _join(name, key))
        if "metadata" in node:
            built._metadata = self.build(node["metadata"], None, name)
        return built

    def _tuple(self, items: list[Node], node: Node, into: Any, name: str) -> Any:
        fields = tuple(node.get("fields", ()))
        if is_named_tuple(into) and "fields" in node and into._fields != fields:
            raise mismatch(name, f"the fields {fields}", f"the fields {into._fields}")
        values = self._items(items, into, name, fields or range(len(items)))
        if is_named_tuple(into):
            return type(into)(*values)
        return _record(node["name"], fields, values) if "fields" in node else tuple(values)

    def _items(self, items: list[Node], into: Any, name: str, steps: Iterable[Any]) -> list[Any]:
        if into is not None and not isinstance(into, list | tuple):
            raise mismatch(name, "a sequence", f"a {type(into).__name__}")
        if into is not None and len(into) != len(items):
            raise mismatch(name, f"{len(items)} items", f"{len(into)}")
        parts = zip(items, [None] * len(items) if into is None else into, steps, strict=True)
        return [self.build(item, target, _join(name, step)) for item, target, step in parts]


def mismatch(name: str, saved: str, given: str) -> DataError:
    return DataError(
        f"At {name or 'its top'}, the checkpoint has {saved}, and into has {given}. "
        "Nothing was changed."
    )


def _only(keys: list[Any]) -> str:
    more = f" and {len(keys) - 5} more" if len(keys) > 5 else ""
    return f"{', '.join(map(repr, keys[:5]))}{more} of its own" if keys else "no key of its own"


def _join(name: str, step: object) -> str:
    return f"{name}.{step}" if name else str(step)
