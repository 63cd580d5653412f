"""Names within a tree of nodes: its keys, fields and indices, joined by dots."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from batchwell.store.checkpoints.tensors import Tensor
from batchwell.store.checkpoints.tree import Node, decode_plain
from batchwell.store.errors import NotFoundError, OptionError, suggest


class DatasetVersion(NamedTuple):
    """Data that a run was trained on. `bw.open(location, version)` opens it."""

    location: str
    version: int


def children(node: Node) -> list[tuple[str, Node]]:
    match node:
        case {"dict": pairs}:
            return [(_name_of(key), child) for key, child in pairs]
        case {"tuple": items, "fields": fields}:
            return list(zip(fields, items, strict=True))
        case {"tuple": items} | {"ranks": items} | (list() as items):
            return [(str(index), child) for index, child in enumerate(items)]
    return []


def walk(node: Node, name: str = "") -> Iterator[tuple[str, Node]]:
    """`node` and all under it, by name. A per-rank value's name ends with its rank."""
    yield name, node
    for step, child in children(node):
        yield from walk(child, f"{name}.{step}" if name else step)


def named_tensors(node: Node, name: str = "") -> list[tuple[str, Any]]:
    """A tied tensor comes under each of its names."""
    return [(name or "state", part) for name, part in walk(node, name) if isinstance(part, Tensor)]


def own_part(node: Node, rank: int) -> Node:
    """What a node is to this rank. A rank that had no part in the save has no per-rank values."""
    if isinstance(node, dict) and "ranks" in node:
        return node["ranks"][rank] if rank < len(node["ranks"]) else None
    return node


def select(node: Node, key: str | None, rank: int) -> Node:
    """The part of that name, or else a dict of those whose names go on from it, by the rest."""
    if key is None:
        return node
    if not isinstance(key, str) or not key:
        raise OptionError(f'key is a name such as "model" or "model.fc", not {key!r}.')
    for found in _matches(node, key.removesuffix("."), rank):
        return found
    names = [name for name, _ in walk(node) if name]
    hint = suggest(key, sorted(names, key=lambda name: name.count("."))) if names else ""
    raise NotFoundError(f"There is no key {key!r}. {hint}".strip())


def _matches(node: Node, key: str, rank: int) -> Iterator[Node]:
    if (own := own_part(node, rank)) is None and node is not None:
        yield None
    named = children(own)
    yield from (child for name, child in named if name == key)
    for name, child in named:
        if key.startswith(f"{name}."):
            yield from _matches(child, key[len(name) + 1 :], rank)
    if any(name.startswith(f"{key}.") for name, _ in named):
        yield _under(own, key)


def _under(node: Node, prefix: str) -> Node:
    pairs = [
        [name[len(prefix) + 1 :], child]
        for name, child in children(node)
        if f"{name}.".startswith(f"{prefix}.")
    ]
    part = {"dict": pairs, "type": node.get("type", "dict")}
    match node:
        case {"metadata": {"dict": _} as metadata}:  # PyTorch keys it by module, in the same way.
            part["metadata"] = _under(metadata, prefix)
    return part


def datasets_in(node: Node) -> list[DatasetVersion]:
    """What the loaders' states in a tree say that they read."""
    found = []
    for _, part in walk(node):
        is_dict = isinstance(part, dict) and "dict" in part
        if is_dict and (state := dict(children(part))).keys() >= {"datasets", "epoch", "position"}:
            for _, dataset in children(state["datasets"]):
                match dict(children(dataset)):
                    case {"location": str(location), "version": int(version)}:
                        found.append(DatasetVersion(location, version))
    return list(dict.fromkeys(found))


def _name_of(key: Node) -> str:
    if isinstance(key, str):
        return key
    return ",".join(_name_of(part) for _, part in children(key)) or str(decode_plain(key))
