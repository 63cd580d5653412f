"""What a merge could not settle, and the error that lists it."""

import reprlib
from itertools import islice

import numpy as np

from batchwell.store.cells import Ints
from batchwell.store.columns.base import FileType
from batchwell.store.errors import ConflictError
from batchwell.store.format.steps import Steps
from batchwell.store.format.stored_column import StoredColumn

SHOWN = 10


class Conflicts:
    def __init__(self) -> None:
        self._columns: list[tuple[str, str]] = []
        self._cells: list[tuple[str, Ints, StoredColumn | None, StoredColumn | None]] = []

    def add_column(self, name: str, problem: str) -> None:
        self._columns.append((name, problem))

    def add_cells(
        self, name: str, ids: Steps, ours: StoredColumn | None, theirs: StoredColumn | None
    ) -> None:
        """A side that deleted the rows is None."""
        self._cells.append((name, ids.members(), ours, theirs))

    def check(self, lead: str, sides: tuple[str, str], advice: str) -> None:
        """Raises if there is any conflict. `sides` say where ours and theirs are."""
        count = len(self._columns) + sum(len(ids) for _, ids, *_ in self._cells)
        if not count:
            return
        cells = (
            f"Column {name!r} of the row with id {id} is "
            f"{_shown(ours, id)} {sides[0]}, and {_shown(theirs, id)} {sides[1]}"
            for name, ids, ours, theirs in self._cells
            for id in ids[:SHOWN].tolist()
        )
        lines = [*(problem for _, problem in self._columns), *islice(cells, SHOWN)][:SHOWN]
        lines += [f"There are {count - SHOWN:,} more"] * (count > SHOWN)
        error = ConflictError(f"{lead} {'. '.join(lines)}. Nothing was written. {advice}")
        error.columns = [name for name, _ in self._columns if name]
        error.cells = {}
        for name, ids, *_ in self._cells:
            error.cells[name] = np.union1d(error.cells.get(name, ids), ids).tolist()
        raise error


def _shown(column: StoredColumn | None, id: int) -> str:
    if column is None:
        return "deleted"
    if column.nulls(ids := np.array([id]))[0]:
        return "null"
    if isinstance(column.type, FileType):
        return "a new file"
    [value] = column.type.originals(column.cells(ids, column.type))
    is_numbers = isinstance(value, np.ndarray | np.generic) and value.dtype.kind != "M"
    return reprlib.repr(value.tolist() if is_numbers else value)
