"""A version's manifest: its tree, and where each tensor's blocks lie."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from batchwell.store.checkpoints import tree
from batchwell.store.checkpoints.tensors import BLOCK_BYTES, Block, Stored, Tensor
from batchwell.store.errors import CorruptDataError
from batchwell.store.format.packs import PACK_NAME, PackWriter, Span
from batchwell.store.storage import Storage


class Manifest(NamedTuple):
    state: tree.Node
    tensors: Sequence[Stored]
    packs: Mapping[str, int]
    """For each pack in use, where its last block ends, whichever version that belongs to."""
    notes: Mapping[str, str]
    """The metadata of the safetensors file that it came from."""

    @classmethod
    def read(cls, storage: Storage, root: Mapping[str, Any]) -> "Manifest":
        head, _, state = bytes(Span(*root["manifest"]).read(storage)).partition(b"\n")
        fields = json.loads(head)
        packs = fields["packs"]
        tensors = [_stored(list(packs), *row) for row in fields["tensors"]]
        # No stored name may reach outside the store, and no size be allocated unchecked.
        if not all(map(PACK_NAME.fullmatch, packs)) or not all(map(_is_sound, tensors)):
            raise CorruptDataError(
                f"{storage.location}/{root['manifest'][0]} has a false manifest."
            )
        return cls(tree.loads(state, tensors.__getitem__), tensors, packs, fields["notes"])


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
    packs: list[str], dtype: str, shape: list[int], framework: str, traits: Any, blocks: Any
) -> Stored:
    blocks = [Block(packs[pack], *rest) for pack, *rest in blocks]
    return Stored(dtype, tuple(shape), framework, blocks, traits=traits)


def _is_sound(tensor: Stored) -> bool:
    sizes = [block.size for block in tensor.blocks]
    fits = all(0 < size <= BLOCK_BYTES for size in sizes)
    return fits and sum(sizes) == tensor.size_bytes
