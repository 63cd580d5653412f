"""Which blocks of the previous version a new one may refer to, rather than write again."""

import logging
from collections import Counter
from contextlib import suppress

from xxhash import xxh3_128_hexdigest

from batchwell.store.checkpoints.manifest import Manifest
from batchwell.store.checkpoints.reading import MAX_THREADS
from batchwell.store.checkpoints.tensors import Block
from batchwell.store.errors import CorruptDataError, StorageError
from batchwell.store.format.log import Entry
from batchwell.store.storage import Storage
from batchwell.store.storage.runtime import run_each

SCRUB_SAVES = 16
"""Each save reads back a share of what it reuses, so that this many saves check all of it."""

_log = logging.getLogger("batchwell")


class Reusable:
    """Safe across threads."""

    def __init__(self, storage: Storage, previous: Entry | None, *, check_all: bool) -> None:
        self._storage, self._check_all = storage.uncached(), check_all
        self._blocks: dict[str, Block] = {}
        self.pack_sizes: dict[str, int] = {}
        if previous and previous.root:
            with suppress(CorruptDataError, StorageError):  # Then all is written anew.
                manifest = Manifest.read(storage, previous.root)
                self._turn = previous.root["count"] % SCRUB_SAVES
                self._offer(manifest)

    def find(self, digest: str) -> Block | None:
        if (block := self._blocks.get(digest)) is None:
            return None
        is_due = self._check_all or int(digest, 16) % SCRUB_SAVES == self._turn
        if is_due and xxh3_128_hexdigest(self._read(*block[:3])) != digest:
            self._warn(block.pack)
            self._check_all = True  # Damage seldom comes alone.
            return None
        return block

    def _offer(self, manifest: Manifest) -> None:
        blocks = {block for tensor in manifest.tensors for block in tensor.blocks}
        used = Counter[str]()
        for block in blocks:
            used[block.pack] += block.size
        sizes = self.pack_sizes = dict(manifest.packs)
        # One unchanged tensor keeps its whole pack alive. Once that wastes more than the version
        # weighs, what is left in the emptiest packs is written again, so that they can go.
        if sum(sizes.values()) > 2 * used.total():
            sizes = {pack: size for pack, size in sizes.items() if 2 * used[pack] >= size}
        whole: set[str] = set()

        def probe(pack: str) -> None:
            if self._read(pack, sizes[pack] - 1, 1):
                whole.add(pack)
            else:
                self._warn(pack)

        run_each(probe, list(sizes), MAX_THREADS if self._storage.is_remote else 1)
        self._blocks = {block.hash: block for block in blocks if block.pack in whole}

    def _read(self, pack: str, offset: int, size: int) -> bytes:
        with suppress(StorageError):  # A bad sector under an old version must not stop a new one.
            return self._storage.require(pack, offset, size)
        return b""

    def _warn(self, pack: str) -> None:
        _log.warning(
            "%s/%s is damaged or missing. This save does not depend on that, but older versions "
            "may. Run verify.",
            self._storage.location,
            pack,
        )
