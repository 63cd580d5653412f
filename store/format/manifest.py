"""Manifests: which chunks make up a version. A root lists pages, and a page lists chunks."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from batchwell.store.columns import Schema, type_from_json
from batchwell.store.errors import CorruptDataError
from batchwell.store.format.packs import PackWriter, Span
from batchwell.store.storage import Storage

TAIL_CHUNKS = 8
PAGE_CHUNKS = 512


class Ref(NamedTuple):
    """A chunk's table or a page, with totals of what lies under it."""

    span: Span
    rows: int
    chunks: int
    blocks: int
    value_bytes: int

    @classmethod
    def from_json(cls, fields: Sequence[Any]) -> "Ref":
        return cls(Span(*fields[0]), *fields[1:])


def totals(refs: Sequence[Ref]) -> tuple[int, ...]:
    """The rows, chunks, blocks and value bytes under `refs`."""
    return tuple(map(sum, zip((0, 0, 0, 0), *(ref[1:] for ref in refs), strict=True)))


def read_page(storage: Storage, page: Ref) -> list[Ref]:
    chunks = [Ref.from_json(fields) for fields in json.loads(bytes(page.span.read(storage)))]
    if totals(chunks) != page[1:]:
        raise CorruptDataError(
            f"A page in {storage.location}/{page.span.pack} disagrees with its manifest."
        )
    return chunks


class Run(NamedTuple):
    """One column's chunks: those in its pages, then the newest few, which the root holds itself."""

    pages: Sequence[Ref] = ()
    tail: Sequence[Ref] = ()

    def extended(self, chunks: Sequence[Ref], storage: Storage, packs: PackWriter) -> "Run":
        """This run with `chunks` at its end. It rewrites at most the last page."""
        pages, tail = list(self.pages), [*self.tail, *chunks]
        if len(tail) <= TAIL_CHUNKS:
            return Run(pages, tail)
        if pages and pages[-1].chunks < PAGE_CHUNKS:
            tail = read_page(storage, pages.pop()) + tail
        for at in range(0, len(tail), PAGE_CHUNKS):
            listed = tail[at : at + PAGE_CHUNKS]
            pages.append(Ref(packs.add(json.dumps(listed).encode()), *totals(listed)))
        return Run(pages)


@dataclass(frozen=True)
class Root:
    """All of one version of a dataset."""

    schema: Schema
    runs: Mapping[str, Run]
    id_ranges: Sequence[tuple[int, int]]
    """The rows' ids in order, as (first id, count)."""
    next_id: int

    @classmethod
    def empty(cls, schema: Schema, next_id: int = 0) -> "Root":
        return cls(schema, dict.fromkeys(schema, Run()), (), next_id)

    @property
    def rows(self) -> int:
        return sum(count for _, count in self.id_ranges)

    def appended(self, schema: Schema, runs: Mapping[str, Run], rows: int) -> "Root":
        """The root after `rows` new rows, which take the next ids."""
        ranges = list(self.id_ranges)
        if ranges and sum(ranges[-1]) == self.next_id:
            ranges[-1] = (ranges[-1][0], ranges[-1][1] + rows)
        elif rows:
            ranges.append((self.next_id, rows))
        return Root(schema, runs, ranges, self.next_id + rows)

    def to_json(self) -> dict[str, Any]:
        columns = [
            {"name": name, "type": column.to_json(), **self.runs[name]._asdict()}
            for name, column in self.schema.items()
        ]
        return {"columns": columns, "ids": self.id_ranges, "next_id": self.next_id}

    @classmethod
    def from_json(cls, root: Mapping[str, Any]) -> "Root":
        schema, runs = {}, {}
        for column in root["columns"]:
            schema[column["name"]] = type_from_json(column["type"])
            levels = ([Ref.from_json(ref) for ref in column[level]] for level in Run._fields)
            runs[column["name"]] = Run(*levels)
        return cls(schema, runs, [tuple(ids) for ids in root["ids"]], root["next_id"])
