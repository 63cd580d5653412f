"""Which blocks of which packs some versions need, so that a pack can be checked as it passes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from xxhash import xxh3_128_hexdigest

from batchwell.store import snapshot
from batchwell.store.checkpoints import history as checkpoints
from batchwell.store.checkpoints.manifest import Manifest
from batchwell.store.errors import CorruptDataError, StorageError
from batchwell.store.format.blocks import checksum, expand
from batchwell.store.format.chunks import BLOCK
from batchwell.store.format.log import Entry
from batchwell.store.format.manifest import read_page
from batchwell.store.format.packs import PACK_NAME, Span, damaged
from batchwell.store.format.root import Root
from batchwell.store.storage import Storage


class _Spanned(NamedTuple):
    """A `Span`. If it is a chunk's table, that many `blocks` of values lie before it."""

    pack: str
    offset: int
    size: int
    expanded_bytes: int
    checksum: int
    blocks: int = 0

    def damage_in(self, pack: memoryview) -> int | None:
        size = self.expanded_bytes if self.blocks else self.size  # Only a table need be expanded.
        if (table := expand(pack[self.offset :][: self.size], self.checksum, size)) is None:
            return self.offset
        at = self.offset
        for _, size, expected in np.frombuffer(table, BLOCK, self.blocks)[::-1].tolist():
            if checksum(pack[(at := at - size) :][:size]) != expected:
                return int(at)
        return None


class _Hashed(NamedTuple):
    """A block of a tensor."""

    pack: str
    offset: int
    size: int
    digest: str

    def damage_in(self, pack: memoryview) -> int | None:
        sound = xxh3_128_hexdigest(pack[self.offset :][: self.size]) == self.digest
        return None if sound else self.offset


_Part: TypeAlias = _Spanned | _Hashed


class Needs:
    """Many threads may add to it at once."""

    def __init__(self, storage: Storage, kind: str) -> None:
        if kind not in _PARTS:
            raise StorageError(f"{storage.location} is a {kind}, which needs a newer batchwell.")
        self._storage, self._parts_of = storage, _PARTS[kind]
        self._seen_pages: set[Span] = set()
        self.packs: dict[str, set[_Part]] = {}

    def add_version(self, entry: Entry) -> None:
        if entry.root:
            self._add(self._parts_of(self._storage, entry.root, self._seen_pages))

    def add_lists(self, entry: Entry, last: Entry) -> None:
        """Adds what lies outside the roots: a list that `gc` made, and the rows of saved views."""
        views = last.state.views.values() if entry.version == last.version else ()
        self._add(_Spanned(*one["span"]) for one in [entry.sweep, *views] if one)

    def size(self, pack: str) -> int:
        """The least that the pack can measure."""
        return max(part.offset + part.size for part in self.packs[pack])

    def read(self, pack: str) -> bytes:
        """The whole pack, in which all that is needed has passed its checksum."""
        if (data := self._storage.read(pack)) is None:
            raise self._storage.missing(pack)
        for part in self.packs[pack]:
            if (offset := part.damage_in(memoryview(data))) is not None:
                raise damaged(self._storage, pack, offset)
        return data

    def _add(self, parts: Iterable[_Part]) -> None:
        for part in parts:
            if not PACK_NAME.fullmatch(part.pack):  # No stored name may reach outside the store.
                raise CorruptDataError(
                    f"{self._storage.location} refers to {part.pack!r}, which is no pack."
                )
            self.packs.setdefault(part.pack, set()).add(part)


def _of_dataset(storage: Storage, fields: Mapping[str, Any], seen: set[Span]) -> Iterator[_Part]:
    root = Root.from_json(storage, fields)
    yield from (_Spanned(*span) for span in root.present.levels)
    for column in root.columns.values():
        yield from (_Spanned(*span) for span in column.spans())
        chunks = list(column.run.tail)
        for page in column.run.pages:
            if page.span not in seen:
                seen.add(page.span)  # At once, or the threads on the next versions would read it.
                chunks += read_page(storage, page)
                yield _Spanned(*page.span)
        yield from (_Spanned(*chunk.span, chunk.blocks) for chunk in chunks)


def _of_checkpoint(storage: Storage, root: Mapping[str, Any], _: set[Span]) -> Iterator[_Part]:
    yield _Spanned(*root["manifest"])
    for tensor in Manifest.read(storage, root).tensors:
        yield from (_Hashed(*block) for block in tensor.blocks)


_PARTS: dict[str, Callable[[Storage, Mapping[str, Any], set[Span]], Iterable[_Part]]] = {
    snapshot.KIND: _of_dataset,
    checkpoints.KIND: _of_checkpoint,
}
"""For each kind of store, something like `gc.Reach`, with the means to check the values too."""
