"""What differs between two versions."""

from dataclasses import dataclass

import numpy as np

from batchwell.store.cells import Blobs, Cells, Flags, Ints
from batchwell.store.format.root import Root
from batchwell.store.format.steps import Steps
from batchwell.store.format.stored_column import StoredColumn


@dataclass(frozen=True, eq=False)
class Diff:
    """Rows are given by id, in order. It is false if nothing differs."""

    added: Ints
    removed: Ints
    changed: dict[str, Ints]
    """For each column that both have, the rows of both whose value differs, if any does."""
    added_columns: list[str]
    dropped_columns: list[str]
    renamed_columns: dict[str, str]
    """From the old name to the new."""

    def __bool__(self) -> bool:
        return any(map(len, vars(self).values()))


def diff(old: Root, new: Root) -> Diff:
    """It reads only cells that were written in between."""
    sources = {name: old.name_of(column.key) for name, column in new.columns.items()}
    for name in new.columns.keys() & old.columns.keys() - set(sources.values()):
        sources[name] = sources[name] or name  # Dropped, and added again.
    both = old.ids & new.ids
    changed = {
        name: differing(old.columns[source], new.columns[name], both).members()
        for name, source in sources.items()
        if source
    }
    return Diff(
        (new.ids & ~old.ids).members(),
        (old.ids & ~new.ids).members(),
        {name: ids for name, ids in changed.items() if len(ids)},
        [name for name, source in sources.items() if not source],
        [name for name in old.columns if name not in sources.values()],
        {source: name for name, source in sources.items() if source and source != name},
    )


def rewritten(a: StoredColumn, b: StoredColumn, ids: Steps) -> Steps:
    """Those of `ids` whose values may differ, as far as can be told without reading them."""
    return ids & (a.stamps.steps != b.stamps.steps) if a.key == b.key else ids


def differing(a: StoredColumn, b: StoredColumn, ids: Steps) -> Steps:
    """Those of `ids` whose values differ. Labels are compared by their text."""
    suspects = rewritten(a, b, ids).members()
    differs = np.ones(len(suspects), bool)
    type = (a.type.united(b.type) or b.type.united(a.type)) if len(suspects) else None
    step = min(a.step, b.step) if a.run.totals.cells and b.run.totals.cells else 1 << 16
    for at in range(0, len(suspects), step):
        some, verdicts = suspects[at : at + step], differs[at : at + step]
        nulls_of_a, nulls_of_b = a.nulls(some), b.nulls(some)
        verdicts[nulls_of_a & nulls_of_b] = False
        if type and (held := ~nulls_of_a & ~nulls_of_b).any():
            verdicts[held] = _unequal(a.cells(some[held], type), b.cells(some[held], type))
    return Steps.of_ids(suspects[differs])


def _unequal(a: Cells, b: Cells) -> Flags:
    """By their bytes, so that a NaN equals itself."""
    if isinstance(a, Blobs) and isinstance(b, Blobs):
        pairs = zip(a.views(), b.views(), strict=True)
        return np.asarray([bytes(x) != bytes(y) for x, y in pairs] | (a.facts != b.facts))
    rows = [np.ascontiguousarray(cells).reshape(len(a), -1).view(np.uint8) for cells in (a, b)]
    return np.asarray((rows[0] != rows[1]).any(1))
