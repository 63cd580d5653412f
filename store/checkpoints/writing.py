"""Hashes tensors on all cores, and packs the blocks that the store does not have yet."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_128_hexdigest

from batchwell.store.cells import Bytes
from batchwell.store.checkpoints.manifest import write_manifest
from batchwell.store.checkpoints.sharing import Reusable
from batchwell.store.checkpoints.tensors import BLOCK_BYTES, Block, Live, grouped
from batchwell.store.checkpoints.tree import Node
from batchwell.store.format.packs import Span
from batchwell.store.history.landing import Landing
from batchwell.store.threads import map_in_order


class _Limits(NamedTuple):
    pack_bytes: int
    spare_bytes: int
    """How far the copies that a save holds at once may outweigh its largest tensor."""


_LOCAL = _Limits(32 << 20, 32 << 20)
_REMOTE = _Limits(12 << 20, 4 << 20)
"""Each of four uploads holds a copy of its pack."""
_REPEAT_BYTES = 64 << 10
"""A smaller block that a version has twice is stored twice, which keeps its neighbours one read."""


class _Piece(NamedTuple):
    tensor: Live
    data: Bytes


class TensorWriter:
    """Writes one version's tensors and manifest."""

    def __init__(self, landing: Landing, reusable: Reusable) -> None:
        self._packs, self._reusable = landing.packs, reusable
        self._limits = _REMOTE if landing.storage.is_remote else _LOCAL
        self._pack_sizes = dict(reusable.pack_sizes)
        self._blocks: dict[Live, list[Block]] = {}
        self._written: dict[str, Block] = {}
        self.added_bytes = 0
        self.shares = False
        """Whether the version refers to blocks of the previous one."""

    def write(self, state: Node, tensors: Sequence[Live], notes: Mapping[str, str]) -> Span:
        self._blocks = {tensor: [] for tensor in tensors}
        room = max((tensor.size_bytes for tensor in tensors), default=0) + self._limits.spare_bytes
        for wave in grouped(tensors, lambda tensor: tensor.size_bytes * tensor.copies, room):
            self._packs.flush()  # That frees the copies of the wave before.
            self._write_wave(wave)
        return write_manifest(self._packs, state, self._blocks, self._pack_sizes, notes)

    def _write_wave(self, wave: list[Live]) -> None:
        batches = grouped(_pieces(wave), lambda piece: len(piece.data), BLOCK_BYTES)
        with closing(map_in_order(self._look_up, batches)) as results:
            for batch in results:
                for (tensor, data), digest, block in batch:
                    self.shares |= block is not None
                    block = block or self._written.get(digest) or self._add(data, digest)
                    self._blocks[tensor].append(block)

    def _look_up(self, batch: list[_Piece]) -> list[tuple[_Piece, str, Block | None]]:
        digests = [xxh3_128_hexdigest(piece.data.data) for piece in batch]
        return list(zip(batch, digests, map(self._reusable.find, digests), strict=True))

    def _add(self, data: Bytes, digest: str) -> Block:
        block = Block(*self._packs.add_raw(data, self._limits.pack_bytes), len(data), digest)
        self._pack_sizes[block.pack] = block.offset + block.size
        self.added_bytes += block.size
        if block.size >= _REPEAT_BYTES:
            self._written[digest] = block
        return block


def _pieces(tensors: Sequence[Live]) -> Iterator[_Piece]:
    for tensor in tensors:
        yield from (_Piece(tensor, data) for data in _cut(tensor.read()))


def _cut(data: Bytes) -> list[Bytes]:
    return [data[at : at + BLOCK_BYTES] for at in range(0, len(data), BLOCK_BYTES)]


def capture(tensors: Sequence[Live]) -> None:
    """Makes `tensors` read from copies, so that the caller may go on to change its own."""
    # One allocation gets huge pages, which makes the copying several times as fast.
    arena = np.empty(sum(tensor.size_bytes for tensor in tensors if not tensor.copies), np.uint8)
    moves: list[tuple[Bytes, Bytes]] = []
    for tensor in tensors:
        data = tensor.read()
        if not tensor.copies:
            source, data, arena = data, arena[: len(data)], arena[len(data) :]
            moves += zip(_cut(data), _cut(source), strict=True)
        tensor.read, tensor.copies = data.view, False

    def move(batch: list[tuple[Bytes, Bytes]]) -> None:
        for copy, source in batch:
            copy[:] = source

    list(map_in_order(move, grouped(moves, lambda pair: len(pair[0]), BLOCK_BYTES)))
