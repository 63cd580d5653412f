"""What one write has stored for one column. Nothing is visible until a commit names it."""

from dataclasses import replace

import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.format.chunks import ChunkWriter
from batchwell.store.format.idmap import UNSET
from batchwell.store.format.packs import PackWriter
from batchwell.store.format.steps import Steps
from batchwell.store.format.stored_column import StoredColumn, in_order
from batchwell.store.writing.encoding import Encoded


class Staged:
    """Edits and new rows are kept apart, since new rows get their ids only as they land."""

    def __init__(self, column: StoredColumn, packs: PackWriter) -> None:
        self.column, self.type, self._packs = column, column.type, packs
        self._edits, self._appends = ChunkWriter(self.type, packs), ChunkWriter(self.type, packs)
        self._edited: list[Ints] = []
        self._appended: list[list[int]] = []

    @property
    def has_new_rows(self) -> bool:
        return bool(self._appended)

    def edit(self, ids: Ints, encoded: Encoded) -> None:
        self._edits.add(*encoded)
        self._edited.append(ids)

    def append(self, first_row: int, encoded: Encoded) -> None:
        """`first_row` counts the rows of this write. Those that it skips are null."""
        self._appends.add(*encoded)
        if self._appended and self._appended[-1][1] == first_row:
            self._appended[-1][1] += encoded.rows
        else:
            self._appended.append([first_row, first_row + encoded.rows])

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

    def finish(self) -> None:
        """Hands all that is left to the packs."""
        self._edits.finish()
        self._appends.finish()
