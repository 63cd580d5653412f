"""Packs: the objects under data/. Chunks and pages share them, so a small commit is one file."""

import json
import re
import secrets
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

from batchwell.store.cells import Buffer
from batchwell.store.errors import CorruptDataError, StorageError
from batchwell.store.format.blocks import checksum, compress, expand
from batchwell.store.format.parsing import expect_counts, expect_texts, parsing
from batchwell.store.storage import Storage

PACK_BYTES = 8 << 20
UPLOADS = 3
ALIGNMENT = 64
BELIEVED_BYTES = 32 << 20
"""A read allocates its size up front, so a larger one first asks whether the pack is that long."""
PACK_NAME = re.compile(r"data/[0-9a-f]{32}")


class Span(NamedTuple):
    """Where one block lies in a pack, and how to check and expand it."""

    pack: str
    offset: int
    stored_bytes: int
    expanded_bytes: int
    checksum: int

    @classmethod
    def from_json(cls, fields: Sequence[Any]) -> "Span":
        span = cls(*fields)
        expect_texts(span.pack)
        expect_counts(span.offset, span.stored_bytes, span.expanded_bytes)
        expect_counts(span.checksum, end=1 << 64)
        return span

    def read(self, storage: Storage) -> bytes | memoryview:
        if not PACK_NAME.fullmatch(self.pack):  # No stored name may reach outside the dataset.
            raise CorruptDataError(f"{storage.location} refers to {self.pack!r}, which is no pack.")
        last_byte = self.offset + self.stored_bytes - 1
        if self.stored_bytes > BELIEVED_BYTES and not storage.require(self.pack, last_byte, 1):
            raise damaged(storage, self.pack, self.offset)
        stored = storage.require(self.pack, self.offset, self.stored_bytes)
        data = expand(stored, self.checksum, self.expanded_bytes)
        if data is None:
            raise damaged(storage, self.pack, self.offset)
        return data

    def read_json(self, storage: Storage) -> Any:
        with self.being_parsed(storage):
            return json.loads(bytes(self.read(storage)))

    def being_parsed(self, storage: Storage) -> parsing:
        return parsing(f"The block at byte {self.offset} of {storage.location}/{self.pack}")


def rounded_up(size: int) -> int:
    return size + -size % ALIGNMENT


def damaged(storage: Storage, pack: str, offset: int) -> CorruptDataError:
    storage.forget(pack)
    return CorruptDataError(
        f"{storage.location}/{pack} is damaged in the block at byte {offset}. "
        "Restore it from a backup."
    )


class PackWriter:
    """Fills packs, and stores the full ones in the background while the next is made."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._pool = ThreadPoolExecutor(UPLOADS, "batchwell-upload")
        self._uploads: deque[Future[None]] = deque()
        self.names: list[str] = []
        self._stored: set[str] = set()
        self._pieces: list[Buffer] = []
        self._size = 0

    def add(self, described: bytes, before: Sequence[Buffer] = ()) -> Span:
        """Adds the block `described`, right after the pieces `before`, and says where it lies."""
        stored = compress(described)
        offset = self._append(before, stored)
        if self._size >= PACK_BYTES:
            self._upload()
        return Span(self.names[-1], offset, len(stored), len(described), checksum(stored))

    def add_raw(self, data: Buffer, pack_bytes: int) -> tuple[str, int]:
        """Adds `data` as it is, aligned, to a pack of at most `pack_bytes`. Gives pack and offset.

        It is not copied, so it must stay unchanged until `flush`.
        """
        if self._pieces and rounded_up(self._size) + len(data) > pack_bytes:
            self._upload()
        offset = self._append([bytes(rounded_up(self._size) - self._size)], data)
        return self.names[-1], offset

    def add_json(self, value: object) -> Span:
        return self.add(json.dumps(value, separators=(",", ":")).encode())

    def adopt(self, names: Sequence[str]) -> None:
        """Answers for packs that other processes have stored, as if this writer had."""
        self.names[:0] = names  # The last name is that of the pack which is being filled.
        self._stored.update(names)

    def flush(self) -> None:
        """Returns once all that was added is durable."""
        if self._pieces:
            self._create(*self._seal())
        while self._uploads:
            self._uploads.popleft().result()
        if self._stored != set(self.names):  # Its caller went on after an error.
            raise StorageError(f"Some data could not be stored in {self._storage.location}.")

    def close(self, *, discard: bool) -> None:
        """Ends the threads. With `discard`, also removes every pack that this writer stored."""
        self._pool.shutdown(cancel_futures=True)
        self._pieces.clear()
        for name in self.names if discard else ():
            with suppress(StorageError):  # No version names it, so at worst it wastes space.
                self._storage.delete(name)

    def _append(self, before: Sequence[Buffer], piece: Buffer) -> int:
        if not self._pieces:
            self.names.append(f"data/{secrets.token_hex(16)}")
        offset = self._size + sum(map(len, before))
        self._pieces += [*before, piece]
        self._size = offset + len(piece)
        return offset

    def _upload(self) -> None:
        if len(self._uploads) == UPLOADS:
            self._uploads.popleft().result()
        self._uploads.append(self._pool.submit(self._create, *self._seal()))

    def _seal(self) -> tuple[str, list[Buffer]]:
        pieces, self._pieces, self._size = self._pieces, [], 0
        return self.names[-1], pieces

    def _create(self, name: str, pieces: list[Buffer]) -> None:
        if not self._storage.create(name, pieces):
            raise StorageError(f"{self._storage.location}/{name} exists, though its name is new.")
        self._stored.add(name)
