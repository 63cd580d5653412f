"""A version's manifest: its tree, and where each tensor's blocks lie."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from batchwell.store.checkpoints import tree
from batchwell.store.checkpoints.grammar import check_node
from batchwell.store.checkpoints.tensors import BLOCK_BYTES, Block, Stored, Tensor, is_shape
from batchwell.store.format.packs import PACK_NAME, PackWriter, Span
from batchwell.store.format.parsing import expect, expect_counts, expect_texts, parsing_root
from batchwell.store.storage import Storage

_HASH = re.compile("[0-9a-f]{32}")
_BLOCKS = "blocks that fill their tensor, and lie within their packs"


class Manifest(NamedTuple):
    state: tree.Node
    tensors: Sequence[Stored]
    packs: Mapping[str, int]
    """For each pack in use, where its last block ends, whichever version that belongs to."""
    notes: Mapping[str, str]
    """The metadata of the safetensors file that it came from."""

    @classmethod
    def read(cls, storage: Storage, root: Mapping[str, Any]) -> "Manifest":
        with parsing_root(storage):
            span = Span.from_json(root["manifest"])
            expect_counts(root["count"])
        with span.being_parsed(storage):
            head, _, text = bytes(span.read(storage)).partition(b"\n")
            fields = json.loads(head)
            packs, notes = fields["packs"], fields["notes"]
            # No stored name may reach outside the store.
            expect(all(map(PACK_NAME.fullmatch, packs)), "names of packs")
            expect_counts(*packs.values())
            expect_texts(*notes.values())
            names = dict(enumerate(packs))
            tensors = [_stored(names, packs, *row) for row in fields["tensors"]]
            state = tree.loads(text, dict(enumerate(tensors)).__getitem__)
            check_node(state)
        return cls(state, tensors, packs, notes)


def write_manifest(
    writer: PackWriter,
    state: tree.Node,
    blocks: Mapping[Any, Sequence[Block]],
    pack_sizes: Mapping[str, int],
    notes: Mapping[str, str],
) -> Span:
    """`blocks` are by the tensors of `state`."""
    numbers: dict[Tensor, int] = {tensor: number for number, tensor in enumerate(blocks)}
    packs: dict[str, int] = {}
    rows = [
        [
            *(tensor.dtype, tensor.shape, tensor.framework, tensor.traits),
            [(packs.setdefault(pack, len(packs)), *rest) for pack, *rest in own],
        ]
        for tensor, own in blocks.items()
    ]
    head = {"packs": {pack: pack_sizes[pack] for pack in packs}, "tensors": rows, "notes": notes}
    text = json.dumps(head, separators=(",", ":")) + "\n" + tree.dumps(state, numbers.__getitem__)
    return writer.add(text.encode())


def _stored(
    names: Mapping[int, str],
    ends: Mapping[str, int],
    dtype: str,
    shape: list[int],
    framework: str,
    traits: Any,
    rows: Any,
) -> Stored:
    """A tensor whose size is that of blocks which lie within their packs' `ends`."""
    expect(is_shape(shape) and type(traits) is dict, "a shape and traits")
    expect_texts(framework, traits.get("key", ""))
    blocks = [Block(names[pack], *rest) for pack, *rest in rows]
    tensor = Stored(dtype, tuple(shape), framework, blocks, traits=traits)
    left = tensor.size_bytes
    for block in blocks:
        expect_counts(block.offset, block.size)
        expect(0 < block.size == min(left, BLOCK_BYTES), _BLOCKS)
        expect(block.offset + block.size <= ends[block.pack], _BLOCKS)
        expect(_HASH.fullmatch(block.hash), "a hash")
        left -= block.size
    expect(not left, _BLOCKS)
    return tensor
