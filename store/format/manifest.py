"""Manifests: which chunks make up a column. A run lists pages, and a page lists chunks."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from batchwell.store.format.packs import PackWriter, Span
from batchwell.store.format.parsing import expect, expect_counts
from batchwell.store.storage import Storage

TAIL_CHUNKS = 8
PAGE_CHUNKS = 1024
_MAX_PAGE_CHUNKS, _MAX_CHUNK_CELLS = 1024, 1 << 16
"""The format's limits, whatever sizes this writer chooses."""
_TABLE_BYTES_PER_BLOCK = 16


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
    def from_json(cls, fields: Sequence[Any], *, of_page: bool = False) -> "Ref":
        """A reader sizes its arrays by these counts, before it has read what they count."""
        span, cells, chunks, blocks, value_bytes, nulls, bounds = fields
        expect_counts(cells, chunks, blocks, value_bytes, nulls)
        span = Span.from_json(span)
        if of_page:
            expect(0 < chunks <= _MAX_PAGE_CHUNKS, f"a page of 1 to {_MAX_PAGE_CHUNKS} chunks")
        else:
            listed = span.expanded_bytes >= blocks * _TABLE_BYTES_PER_BLOCK
            expect(chunks == 1 and listed, "one chunk, whose table lists its blocks")
        fits = chunks <= blocks <= cells <= chunks * _MAX_CHUNK_CELLS and nulls <= cells
        expect(fits, "counts of cells, blocks and nulls that fit its chunks")
        if bounds is not None:
            low, high = bounds
            expect(type(low) is type(high) in (int, float, bool) and low <= high, "two bounds")
        return cls(span, cells, chunks, blocks, value_bytes, nulls, bounds)


def totals(refs: Sequence[Ref]) -> Totals:
    return Totals(*map(sum, zip((0,) * 5, *(ref[1:-1] for ref in refs), strict=True)))


def read_page(storage: Storage, page: Ref) -> list[Ref]:
    with page.span.being_parsed(storage):
        chunks = [Ref.from_json(fields) for fields in page.span.read_json(storage)]
        expect(totals(chunks) == totals([page]), "a page with the totals that its root states")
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
        pages = [Ref.from_json(page, of_page=True) for page in fields["pages"]]
        return cls(pages, [Ref.from_json(chunk) for chunk in fields["tail"]])
