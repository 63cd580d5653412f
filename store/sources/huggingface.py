"""A Hugging Face dataset as a table, read from its own Arrow buffers so that nothing is decoded."""

import sys
from functools import partial
from typing import Any

import numpy as np

from batchwell.store.cells import Cells, Flags, Ints, starts_of
from batchwell.store.columns.base import FileType, Values
from batchwell.store.errors import OptionError
from batchwell.store.source import Source
from batchwell.store.sources.items import from_items
from batchwell.store.tables.table import Field, Kind, Table, Wanted

_CLASSES = ("Dataset", "DatasetDict", "IterableDataset", "IterableDatasetDict")


def is_huggingface(value: object) -> bool:
    module = sys.modules.get("datasets")  # It may also be the user's own datasets.py.
    is_theirs = hasattr(module, "IterableDatasetDict")
    return is_theirs and isinstance(value, tuple(getattr(module, name) for name in _CLASSES))


def from_huggingface(dataset: Any, wanted: Wanted) -> Source:
    from batchwell.store.tables.arrow_source import ArrowField
    from batchwell.store.tables.arrow_types import declared_types

    _check_one_split(dataset)
    if dataset.format["type"] == "custom":  # Only its items have been through its transform.
        return from_items(dataset, wanted)
    headings, data = dataset.format["columns"], dataset.data
    if dataset.format["output_all_columns"]:
        headings = dataset.column_names
    declared, fields, files = declared_types(dataset.features.arrow_schema), {}, {}
    # What `select`, `filter` and `shuffle` leave. The public way to it copies every value.
    rows = None if dataset._indices is None else dataset._indices.column(0).to_numpy()
    for name, at in wanted.among(headings, "The dataset").items():
        column = data.column(heading := headings[at])
        starts = starts_of(np.array(list(map(len, column.chunks)), np.int64))
        load = partial(_chunk, data, heading)
        field = ArrowField(column.type, declared.get(heading), starts, load, sys.maxsize)
        fields[name] = field if rows is None else _Picked(field, rows.astype(np.int64))
        if getattr(dataset.features[heading], "decode", None) is not None:
            files[name] = field.guess()  # So that its paths may lead anywhere, as they do there.
    given = {name: kind for name, kind in files.items() if isinstance(kind, FileType)}
    return Table(fields, len(dataset), {**given, **(wanted.schema or {})}, title="The dataset")


def _check_one_split(dataset: Any) -> None:
    if isinstance(dataset, dict):
        splits = list(map(str, dataset))
        raise OptionError(
            f"This {type(dataset).__name__} has the splits {', '.join(splits)}. "
            f"Give one of them, as in data[{(splits or ['train'])[0]!r}]."
        )
    if not isinstance(dataset, sys.modules["datasets"].Dataset):
        raise OptionError(
            "An IterableDataset has no length, and cannot be read by row. Load it without "
            "streaming=True, give its Parquet files, or append its batches in ds.write()."
        )


def _chunk(data: Any, heading: str, number: int) -> Any:
    """`data` pickles as the name of its file, where it has one."""
    return data.column(heading).chunk(number)


class _Picked(Field):
    """Some rows of another field."""

    def __init__(self, field: Field, rows: Ints) -> None:
        self._field, self._rows = field, rows

    def guess(self) -> Kind:
        return self._field.guess()

    def nulls(self, rows: Ints) -> Flags | None:
        return self._field.nulls(self._rows[rows])

    def values(self, rows: Ints, kind: Kind) -> Values:
        return self._field.values(self._rows[rows], kind)

    def cells(self, rows: Ints, kind: Kind) -> Cells | None:
        return self._field.cells(self._rows[rows], kind)

    def row_bytes(self) -> int | None:
        return self._field.row_bytes()
