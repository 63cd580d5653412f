"""What one write has stored for one column. Nothing is visible until a commit names it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.format.chunks import ChunkWriter
from batchwell.store.format.idmap import UNSET
from batchwell.store.format.manifest import Ref, totals
from batchwell.store.format.packs import PackWriter
from batchwell.store.format.steps import Steps
from batchwell.store.format.stored_column import StoredColumn, in_order
from batchwell.store.writing.encoding import Encoded


class Chunks(NamedTuple):
    """Some rows of one column, which another process has stored."""

    refs: Sequence[Ref]

    @property
    def rows(self) -> int:
        return totals(self.refs).cells


Piece: TypeAlias = Encoded | Chunks


class _Gatherer(ChunkWriter):
    def put(self, piece: Piece) -> None:
        if isinstance(piece, Encoded):
            self.add(*piece)
        else:
            self.finish()
            self._chunks += piece.refs


class Staged:
    """Edits and new rows are kept apart, since new rows get their ids only as they land."""

    def __init__(self, column: StoredColumn, packs: PackWriter) -> None:
        self.column, self.type, self._packs = column, column.type, packs
        self._edits, self._appends = _Gatherer(self.type, packs), _Gatherer(self.type, packs)
        self._edited: list[Ints] = []
        self._appended: list[list[int]] = []

    @property
    def has_new_rows(self) -> bool:
        return bool(self._appended)

    def edit(self, ids: Ints, piece: Piece) -> None:
        self._edits.put(piece)
        self._edited.append(ids)

    def append(self, first_row: int, piece: Piece) -> None:
        """`first_row` counts the rows of this write. Those that it skips are null."""
        self._appends.put(piece)
        if self._appended and self._appended[-1][1] == first_row:
            self._appended[-1][1] += piece.rows
        else:
            self._appended.append([first_row, first_row + piece.rows])

    def edited(self, stamp: int) -> StoredColumn:
        """The column with its edits, and without the new rows."""
        column = self.column.retyped(self.type)
        if not self._edited:
            return column
        ids = np.concatenate(self._edited)
        places = Steps.of_ids(ids, np.arange(len(ids)) - ids, UNSET)
        column = column.with_chunks(self._edits.finish(), places)
        return replace(column, stamps=column.stamps.with_values(places != UNSET, stamp))

    def appended_to(self, column: StoredColumn, first_id: int) -> StoredColumn:
        """`column`, whose type takes them, with the new rows."""
        ids = Steps.of_ranges(*(np.array(self._appended).T + first_id))
        chunks, places = self._appends.finish(), in_order(ids)
        if not column.type.reads(self.type):  # Another writer gave our labels' numbers away.
            self._packs.flush()
            ours = StoredColumn.new(column.storage, self.type).with_chunks(chunks, places)
            chunks = ours.rewritten(ids.members(), column.type, self._packs)
        return column.with_chunks(chunks, places)

    def finish(self) -> Chunks:
        """Hands all that is left to the packs, and gives the new rows' chunks."""
        self._edits.finish()
        return Chunks(self._appends.finish())
