"""Which blocks of which packs some versions need, so that a pack can be checked as it passes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from batchwell.store.errors import CorruptDataError, StorageError
from batchwell.store.format.blocks import checksum, expand
from batchwell.store.format.chunks import BLOCK
from batchwell.store.format.log import Entry
from batchwell.store.format.manifest import read_page
from batchwell.store.format.packs import PACK_NAME, Span, damaged
from batchwell.store.format.root import Root
from batchwell.store.snapshot import KIND
from batchwell.store.storage import Storage

Part: TypeAlias = tuple[Span, int]
"""A block; and if it is a chunk's table, how many blocks of values lie before it."""
Parts: TypeAlias = Callable[[Storage, Mapping[str, Any], set[Span]], Iterable[Part]]
"""Like `gc.Reach`, with what it takes to check the values too."""


class Needs:
    """Many threads may add to it at once."""

    def __init__(self, storage: Storage, kind: str) -> None:
        if kind not in _KINDS:
            raise StorageError(f"{storage.location} is a {kind}, which needs a newer batchwell.")
        self._storage, self._parts = storage, _KINDS[kind]
        self._seen_pages: set[Span] = set()
        self.packs: dict[str, dict[Span, int]] = {}

    def add_version(self, entry: Entry) -> None:
        if entry.root is not None:
            for part in self._parts(self._storage, entry.root, self._seen_pages):
                self.add(*part)

    def add(self, span: Span, blocks: int = 0) -> None:
        if not PACK_NAME.fullmatch(span.pack):  # No stored name may reach outside the dataset.
            raise CorruptDataError(
                f"{self._storage.location} refers to {span.pack!r}, which is no pack."
            )
        self.packs.setdefault(span.pack, {})[span] = blocks

    def size(self, pack: str) -> int:
        """The least that the pack can measure."""
        return max(span.offset + span.stored_bytes for span in self.packs[pack])

    def read(self, pack: str) -> bytes:
        """The whole pack, in which all that is needed has passed its checksum."""
        if (whole := self._storage.read(pack)) is None:
            raise self._storage.missing(pack)
        data = memoryview(whole)
        for span, count in self.packs[pack].items():
            stored = data[span.offset :][: span.stored_bytes]
            size = span.expanded_bytes if count else span.stored_bytes  # Expands only a table.
            if (table := expand(stored, span.checksum, size)) is None:
                raise damaged(self._storage, pack, span.offset)
            end = span.offset
            for _, stored_bytes, expected in np.frombuffer(table, BLOCK, count)[::-1].tolist():
                if checksum(data[end - stored_bytes : end]) != expected:
                    raise damaged(self._storage, pack, end - stored_bytes)
                end -= stored_bytes
        return whole


def _of_dataset(storage: Storage, fields: Mapping[str, Any], seen: set[Span]) -> Iterator[Part]:
    root = Root.from_json(storage, fields)
    yield from ((span, 0) for span in root.present.levels)
    for column in root.columns.values():
        yield from ((span, 0) for span in column.spans())
        chunks = list(column.run.tail)
        for page in column.run.pages:
            if page.span not in seen:
                seen.add(page.span)  # At once, or the threads on the next versions would read it.
                chunks += read_page(storage, page)
                yield page.span, 0
        yield from ((chunk.span, chunk.blocks) for chunk in chunks)


_KINDS: dict[str, Parts] = {KIND: _of_dataset}
