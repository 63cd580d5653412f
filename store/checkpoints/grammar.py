"""Checks that stored JSON is a tree that `Encoder` could have made, so that nothing else need."""

from batchwell.store.checkpoints.tensors import DTYPES, Tensor
from batchwell.store.checkpoints.tree import DICTS, MAX_DEPTH, Node, decode_plain
from batchwell.store.format.parsing import expect, expect_texts

_ATOMS = {type(None), bool, int, float, str}
_CHANGING = ("list", "dict", "set", "tensor")
"""The kinds that cannot be in a key."""


def check_node(node: Node, banned: tuple[str, ...] = (), depth: int = 1) -> None:
    """For use within `parsing`. No part of `node` may be of a `banned` kind."""
    if type(node) in _ATOMS:
        return
    expect(depth <= MAX_DEPTH, f"at most {MAX_DEPTH} levels")
    kind, parts = _kind_and_parts(node)
    expect(kind not in banned, f"no {kind} here")
    for more_banned, children in parts:
        for child in children:
            check_node(child, more_banned or banned, depth + 1)


def _kind_and_parts(node: Node) -> tuple[str, list[tuple[tuple[str, ...], list[Node]]]]:
    """Each part is some children, and the kinds that they cannot be or hold."""
    match node:
        case Tensor():
            return "tensor", []
        case list():
            return "list", [((), node)]
        case {"dict": list(pairs), "type": kind, **rest} if kind in DICTS:
            expect(all(type(pair) is list and len(pair) == 2 for pair in pairs), "pairs")
            expect(not rest or (kind, *rest) == ("OrderedDict", "metadata"), "a dict's fields")
            keys, values = [key for key, _ in pairs], [value for _, value in pairs]
            return "dict", [(_CHANGING, keys), ((), values), (("tensor",), [*rest.values()])]
        case {"tuple": list(items), "name": name, "fields": list(fields)} if len(node) == 3:
            expect_texts(name, *fields)
            expect(name.isprintable() and len(fields) == len(items), "a named tuple")
            return "tuple", [((), items)]
        case {"scalar": text, "dtype": dtype} if len(node) == 2:
            expect(len(bytes.fromhex(text)) == DTYPES[dtype].size_bytes, f"one {dtype}")
            return "scalar", []
    [(kind, content)] = node.items()
    if kind in ("tuple", "ranks", "set", "frozenset") and type(content) is list:
        return kind, [(_CHANGING if kind.endswith("set") else (), content)]
    expect(kind in ("int", "float", "complex", "bytes"), "a node")
    decode_plain(node)
    return kind, []
