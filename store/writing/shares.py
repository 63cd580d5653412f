"""One commit of rows that many processes store, each a share of them."""

import json
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.columns import ColumnType, Schema, Text, type_from_json
from batchwell.store.errors import DataError, StorageError
from batchwell.store.format.manifest import Ref
from batchwell.store.format.packs import PackWriter
from batchwell.store.format.root import Root
from batchwell.store.format.steps import Steps, spelt_out
from batchwell.store.format.stored_column import StoredColumn, in_order
from batchwell.store.source import Source
from batchwell.store.storage import Storage
from batchwell.store.threads import map_in_order
from batchwell.store.writing.encoding import Encoded
from batchwell.store.writing.sources import add_rows
from batchwell.store.writing.staged import Chunks, Piece
from batchwell.store.writing.writer import Writer


class Share(NamedTuple):
    """What one process has stored. Until a commit names it, it is only unused files."""

    rows: int
    packs: Sequence[str]
    columns: Mapping[str, tuple[ColumnType[Any], Chunks] | None]
    """None for a column that is null in all these rows, which says nothing of its type."""
    ordered: Sequence[str]
    """The columns whose classes came in an order of their own."""
    ids: Ints | None
    """The rows that it is for, or None if they are new."""

    def to_json(self) -> str:
        columns = {n: to and [to[0].to_json(), to[1].refs] for n, to in self.columns.items()}
        runs = None
        if self.ids is not None:
            starts = np.flatnonzero(np.diff(self.ids, prepend=self.ids[0]) != 1)
            runs = [self.ids[starts].tolist(), np.diff(starts, append=self.rows).tolist()]
        return json.dumps([self.rows, self.packs, columns, self.ordered, runs])

    @classmethod
    def from_json(cls, text: str) -> "Share":
        rows, packs, described, ordered, runs = json.loads(text)
        columns = {
            name: to and (type_from_json(to[0]), Chunks(list(map(Ref.from_json, to[1]))))
            for name, to in described.items()
        }
        return cls(rows, packs, columns, ordered, runs and spelt_out(*np.array(runs)))


def store_rows(
    storage: Storage, sources: Sequence[Source]
) -> tuple[list[str], dict[str, tuple[ColumnType[Any], Chunks]]]:
    """The packs and chunks of all their columns. Names are new each time, so a retry is safe."""
    packs, stored = PackWriter(storage), False
    columns: dict[str, tuple[ColumnType[Any], Chunks]] = {}
    try:
        for source in sources:
            writer = Writer(packs, Root.empty(storage, source.schema), None)
            add_rows(source, source.schema, writer, False, lambda _: None)
            columns |= {name: (one.type, one.finish()) for name, one in writer.staged.items()}
        packs.flush()
        stored = True
    finally:
        packs.close(discard=not stored)
    return packs.names, columns


def schema_of(shares: Sequence[Share], given: Schema) -> Schema:
    """The types that one process would have found. `given` is what the shares started from."""
    schema = {}
    ordered = {name for share in shares for name in share.ordered}
    for name in dict.fromkeys(name for share in shares for name in share.columns):
        kind, row = given.get(name), 0
        for share in shares:
            if (stored := share.columns.get(name)) is not None:
                before, kind = kind, stored[0] if kind is None else kind.united(stored[0])
                if kind is None:
                    raise DataError(
                        f"Column {name!r} is {stored[0]} from row {row}, and {before} before it. "
                        "Give its type in schema."
                    )
            row += share.rows
        if name in given and name not in ordered:
            kind = _sorted(kind, given[name])
        schema[name] = kind or Text()
    return schema


def _sorted(kind: Any, start: ColumnType[Any]) -> Any:
    """`kind`, with the classes that it has learnt since `start` in sorted order."""
    known, names = len(getattr(start, "names", ())), getattr(kind, "names", ())
    return replace(kind, names=[*names[:known], *sorted(names[known:])]) if names[known:] else kind


def gather(writer: Writer, storage: Storage, schema: Schema, shares: Sequence[Share]) -> None:
    """Adds the shares to a write, in order."""
    names = [name for share in shares for name in share.packs]
    writer.packs.adopt(names)
    if names and (lost := set(names).difference(storage.names("data/"))):
        raise StorageError(
            f"{storage.location}/{min(lost)}, which a worker stored, is not there. Nothing was "
            "written. All workers must share the location, and gc must leave them time to finish."
        )
    with closing(map_in_order(partial(_pieces, storage, schema), shares)) as all_pieces:
        for share, pieces in zip(shares, all_pieces, strict=True):
            if share.ids is None:
                writer.add(schema, pieces)
            else:
                writer.put(share.ids, schema, pieces)


def discard(storage: Storage, packs: Sequence[str]) -> None:
    for name in packs:
        with suppress(StorageError):  # No version names it, so at worst it wastes space.
            storage.delete(name)


def _pieces(storage: Storage, schema: Schema, share: Share) -> dict[str, Piece]:
    pieces: dict[str, Piece] = {}
    for name, kind in schema.items():
        if (stored := share.columns.get(name)) is None:
            pieces[name] = Encoded(kind.no_cells(), np.ones(share.rows, bool))
        elif kind.reads(stored[0]):
            pieces[name] = stored[1]
        else:  # The share numbered its classes another way.
            rows, places = np.arange(share.rows), in_order(Steps.of_ranges([0], [share.rows]))
            column = StoredColumn.new(storage, stored[0]).with_chunks(stored[1].refs, places)
            nulls = column.nulls(rows)
            pieces[name] = Encoded(column.cells(rows[~nulls], kind), nulls)
    used = {ref.span.pack for one in pieces.values() if isinstance(one, Chunks) for ref in one.refs}
    discard(storage, [name for name in share.packs if name not in used])
    return pieces
