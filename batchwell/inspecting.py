"""What the command line and the viewer do alike. It imports nothing heavy."""

from typing import TYPE_CHECKING, Any

import batchwell as bw

if TYPE_CHECKING:
    from batchwell.store.history.diff import Diff


def version_name(text: str) -> int | str:
    """What was typed, as `bw.open` takes it: a number, or else a name."""
    return int(text) if text.isdecimal() and len(text) < 100 else text


def vector_of(view: "bw.View", column: str, id: int) -> Any:
    """The query that finds the rows that are like this one."""
    if (vector := view.by_id([id])[column][0]) is None:
        raise bw.DataError(f"Column {column!r} is null in the row with id {id}.")
    return vector


def column_changes(diff: "Diff") -> list[str]:
    return [
        *(f"added column {name}" for name in diff.added_columns),
        *(f"dropped column {name}" for name in diff.dropped_columns),
        *(f"renamed column {old} to {new}" for old, new in diff.renamed_columns.items()),
    ]
