"""Manifests: which chunks make up a column. A run lists pages, and a page lists chunks."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from batchwell.store.errors import CorruptDataError
from batchwell.store.format.packs import PackWriter, Span
from batchwell.store.storage import Storage

TAIL_CHUNKS = 8
PAGE_CHUNKS = 1024


class Totals(NamedTuple):
    cells: int
    chunks: int
    blocks: int
    value_bytes: int
    nulls: int


class Ref(NamedTuple):
    """A chunk's table or a page, with the `Totals` of what lies under it."""

    span: Span
    cells: int
    chunks: int
    blocks: int
    value_bytes: int
    nulls: int
    bounds: Sequence[Any] | None = None
    """A chunk's least and greatest value, if it has one finite number a cell."""

    @classmethod
    def from_json(cls, fields: Sequence[Any]) -> "Ref":
        return cls(Span(*fields[0]), *fields[1:])


def totals(refs: Sequence[Ref]) -> Totals:
    return Totals(*map(sum, zip((0,) * 5, *(ref[1:-1] for ref in refs), strict=True)))


def read_page(storage: Storage, page: Ref) -> list[Ref]:
    chunks = [Ref.from_json(fields) for fields in page.span.read_json(storage)]
    if totals(chunks) != totals([page]):
        raise CorruptDataError(
            f"A page in {storage.location}/{page.span.pack} disagrees with its manifest."
        )
    return chunks


class Run(NamedTuple):
    """One column's chunks: those in its pages, then the newest few, which the root holds itself."""

    pages: Sequence[Ref] = ()
    tail: Sequence[Ref] = ()

    @property
    def totals(self) -> Totals:
        return totals([*self.pages, *self.tail])

    def chunks(self, storage: Storage) -> list[Ref]:
        return [*(chunk for page in self.pages for chunk in read_page(storage, page)), *self.tail]

    def extended(self, chunks: Sequence[Ref]) -> "Run":
        return Run(self.pages, [*self.tail, *chunks])

    def stored(self, storage: Storage, packs: PackWriter) -> "Run":
        """This run with a long tail moved into pages. One is rewritten only once it can double."""
        if len(self.tail) <= TAIL_CHUNKS:
            return self
        pages, tail = list(self.pages), list(self.tail)
        while pages and pages[-1].chunks <= min(len(tail), PAGE_CHUNKS - 1):
            tail = read_page(storage, pages.pop()) + tail
        for at in range(0, len(tail), PAGE_CHUNKS):
            listed = tail[at : at + PAGE_CHUNKS]
            pages.append(Ref(packs.add_json(listed), *totals(listed)))
        return Run(pages)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Run":
        return cls(*([Ref.from_json(ref) for ref in fields[level]] for level in cls._fields))
