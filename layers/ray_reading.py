"""A view as a Ray datasource."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from ray.data import Datasource, ReadTask
from ray.data.block import BlockMetadata
from ray.data.extensions import ArrowVariableShapedTensorArray

from batchwell.store.cells import Ints, starts_of
from batchwell.store.columns import Image, Schema
from batchwell.store.selection import Selection
from batchwell.store.snapshot import Snapshot
from batchwell.store.source import Source, naming_the_row
from batchwell.store.tables.arrow import schema_of, to_batch
from batchwell.store.tables.arrow_types import pa
from batchwell.store.tables.steps import steps

DECODED_GROWTH = 10
"""About how many times its file's size a photograph takes as pixels."""


class ViewDatasource(Datasource):  # type: ignore[misc]
    def __init__(self, source: Source, schema: Schema, *, decode: bool) -> None:
        super().__init__()
        self._source, self._names = source, list(schema)
        self._images = [n for n, kind in schema.items() if decode and isinstance(kind, Image)]
        self._sizes = {name: source.row_bytes(name) for name in schema if name != "_id"}
        extra = sum(self._sizes[name] * (DECODED_GROWTH - 1) for name in self._images)
        self._row_bytes = sum(self._sizes.values()) + extra + 8 * ("_id" in schema)

    def get_name(self) -> str:
        return "Batchwell"

    def estimate_inmemory_data_size(self) -> int:
        return len(self._source) * self._row_bytes

    def get_read_tasks(self, parallelism: int, *_: object, **__: object) -> list[Any]:
        source, tasks = self._source, []
        cuts = np.arange(max(parallelism, 1)) * len(source) // max(parallelism, 1)
        if self._sizes and len(source):
            cuts = _at_chunks(source, max(self._sizes, key=self._sizes.__getitem__), cuts)
        for start, end in pairwise(np.unique([0, *cuts, len(source)]).tolist()):
            # A task is sent its own rows' numbers, and not the whole view's.
            if isinstance(source, Selection):
                rows = partial(Selection, source.base, source.rows[start:end])
            else:
                rows = partial(_stretch, source, start, end)
            size = (end - start) * self._row_bytes
            about = BlockMetadata(end - start, size, exec_stats=None, input_files=None)
            tasks.append(ReadTask(partial(_blocks, rows, self._names, self._images), about))
        return tasks


def _at_chunks(source: Source, name: str, cuts: Ints) -> Ints:
    """Moves each cut back to the start of its chunk, so that no two tasks read the same one."""
    base, rows = (source.base, source.rows) if isinstance(source, Selection) else (source, None)
    if not isinstance(base, Snapshot) or (rows is not None and (np.diff(rows) < 0).any()):
        return cuts
    column, at = base.root.columns[name], cuts if rows is None else rows[cuts]
    starts = starts_of(np.array([chunk.cells for chunk in column.run.chunks(base.storage)], int))
    cells = np.maximum(column.places.steps.moved(ids := base.ids(at)), 0)
    # Edits and deletions can leave a cut inside a chunk, which only costs a second read of it.
    firsts = base.rows_of_ids(
        np.asarray(ids - cells + starts[starts.searchsorted(cells, "right") - 1])
    )
    at = np.where(firsts < 0, at, firsts)
    return at if rows is None else rows.searchsorted(at)


def _stretch(source: Source, start: int, end: int) -> Selection:
    return Selection(source, np.arange(start, end))


def _blocks(
    select: Callable[[], Source], names: Sequence[str], images: Sequence[str]
) -> Iterator["pa.Table"]:
    source = select()
    plain = schema_of(source, [name for name in names if name not in images] or ["_id"])
    for rows in steps(source, names, growth=DECODED_GROWTH if images else 1):
        block = pa.Table.from_batches([to_batch(source, plain, rows)])
        for name in images:
            pixels = naming_the_row(source, name, partial(_pixels, source, name), rows)
            block = block.append_column(name, ArrowVariableShapedTensorArray.from_numpy(pixels))
        yield block.select(names)


def _pixels(source: Source, name: str, rows: Ints) -> list[Any]:
    from batchwell.store.images.pillow import to_8_bit

    images = map(to_8_bit, source.schema[name].decode(source.cells(name, rows)))
    return [np.dstack([one] * 3) if one.ndim == 2 else np.ascontiguousarray(one) for one in images]
