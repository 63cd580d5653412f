"""Any object with `__len__` and `__getitem__`, such as a PyTorch dataset, as a source."""

import copy
import threading
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from batchwell.store.cells import Blobs, Cells, Flags, Ints
from batchwell.store.checked import users_code
from batchwell.store.columns import Array, ColumnType, Image, Json, Label, Schema
from batchwell.store.columns.base import Values
from batchwell.store.errors import DataError, OptionError
from batchwell.store.images import cell
from batchwell.store.nulls import without_nulls
from batchwell.store.source import Source, naming_the_row, outline
from batchwell.store.sources.frames import from_dict
from batchwell.store.sources.item_columns import Fields, fields_of, keys_of, known_keys, values_of
from batchwell.store.tables.table import Kind, Wanted
from batchwell.store.threads import ProcessLock

FIRST_ITEMS = 16
HELD_ROWS, HELD_BYTES = 1024, 64 << 20
"""A read that is past both is a scan of one column, and keeps no other."""


def from_items(items: Any, wanted: Wanted) -> Source:
    if isinstance(items, bytes | bytearray) or not all(
        hasattr(type(items), method) for method in ("__len__", "__getitem__")
    ):
        raise OptionError(
            "A source is a path, a view, a data frame, an Arrow table or stream, a dict of "
            f"columns, or an object with __len__ and __getitem__, not {type(items).__name__}."
        )
    if not len(items):
        raise OptionError(f"This {type(items).__name__} has no items to take the columns from.")
    if _is_plain_image_folder(items):
        samples = [(Path(path), label) for path, label in items.samples]
        return _listed(samples, _with_classes(items, wanted))
    if type(items) in (list, tuple):
        return _listed(items, wanted)
    return Items(items, wanted)


def _listed(items: Any, wanted: Wanted) -> Source:
    """These lie in memory, so all of them decide the types."""
    fields = list(map(fields_of, items))
    known = known_keys(fields)
    keys = keys_of(fields[0], known, wanted)
    rows = [values_of(one, keys, known, row) for row, one in enumerate(fields)]
    columns = {name: [row[name] for row in rows] for name in keys}
    return from_dict(columns, Wanted(None, _of(wanted, keys)))


def _of(wanted: Wanted, names: Iterable[str]) -> Schema:
    return {name: kind for name, kind in (wanted.schema or {}).items() if name in names}


def _is_plain_image_folder(items: Any) -> bool:
    """Whether its items are just its files, decoded. Then the files themselves are better."""
    named = f"{type(items).__module__}.{type(items).__name__}"
    return (
        named == "torchvision.datasets.folder.ImageFolder"
        and (items.transform, items.target_transform) == (None, None)
        and getattr(items.loader, "__module__", "") == type(items).__module__
    )


def _with_classes(items: Any, wanted: Wanted) -> Wanted:
    """torchvision's datasets name the numbers that come second in their items."""
    names: Any = getattr(items, "classes", None)
    usable = isinstance(names, list) and names and all(isinstance(name, str) for name in names)
    if not usable or len(set(names)) < len(names) or getattr(items, "target_transform", None):
        return wanted
    label = "label" if wanted.columns is None else [*wanted.columns, "", ""][1]
    return Wanted(wanted.columns, {label: Label(names, grow=True), **(wanted.schema or {})})


class _Visit(threading.local):
    """The items that a thread is going through, a column at a time."""

    def __init__(self) -> None:
        self.items: dict[int, dict[str, Any]] = {}
        self.columns: Iterable[str] = ()
        self.opener: tuple[str, int] | None = None
        """The question that it began with. When that comes again, so does a new epoch."""


class Items(Source):
    """Fetches one item at a time, and each once for all of its columns, since it may be random."""

    def __init__(self, items: Any, wanted: Wanted) -> None:
        self._items, self._length, self._name = items, len(items), type(items).__name__
        self._lock, self._visit = ProcessLock(), _Visit()
        first = self._first_items()
        self._known = known_keys(list(first.values()))
        self._picks = 0 not in self._known and wanted.columns is not None
        self._keys = keys_of(next(iter(first.values())), self._known, wanted)
        rows = [values_of(one, self._keys, self._known, row) for row, one in first.items()]
        columns = {name: [row[name] for row in rows] for name in self._keys}
        self._given = _of(wanted, columns)
        untyped = {name: values for name, values in columns.items() if name not in self._given}
        found = dict(from_dict(untyped, Wanted()).schema) if untyped else {}
        for name, kind in (_with_classes(items, Wanted(wanted.columns)).schema or {}).items():
            if 0 in self._known and found.get(name) == Array("int64"):
                found[name] = kind
        self.schema = {name: self._given.get(name) or found[name] for name in columns}
        self._sizes = {name: max(map(_size_of, values)) for name, values in columns.items()}
        self.schema = self._widened(columns)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_lock": None, "_visit": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=ProcessLock(), _visit=_Visit())

    def __len__(self) -> int:
        return self._length

    @property
    def identity(self) -> str:
        return outline(self._items, self.schema)

    def read(self, column: str, rows: Ints) -> Values:
        return self._values("read", column, rows)

    def nulls(self, column: str, rows: Ints) -> Flags | None:
        return without_nulls(self._values("nulls", column, rows))[1]

    def cells(self, column: str, rows: Ints) -> Cells:
        return naming_the_row(self, column, partial(self._cells, column), rows)

    def row_bytes(self, column: str) -> int:
        """As large as a whole item, since that is what a read holds."""
        return sum(self._sizes.values())

    def describe(self, row: int) -> str:
        return f"row {row}"

    def _cells(self, column: str, rows: Ints) -> Cells:
        kind, values = self.schema[column], self.read(column, rows)
        if kind == Image() and all(map(_is_8_bit, values)):  # A PNG would only be decoded again.
            planes = [np.atleast_3d(image).transpose(2, 0, 1) for image in values]
            facts = np.array([cell.bare_facts(one.shape) for one in planes], cell.FACTS)
            return Blobs.of([one.tobytes() for one in planes], facts)
        try:
            cells: Cells = kind.encode_for_loading(values)
        except DataError as error:
            if column in self._given:
                raise
            hint = f"The first items made it {kind}. Give another type in schema."
            raise DataError(f"{error} {hint}") from error.__cause__
        return cells

    def _values(self, verb: str, column: str, rows: Ints) -> list[Any]:
        visit, wanted = self._visit, rows.tolist()
        question = verb, list(self.schema).index(column)
        held = visit.items if column in visit.columns and question != visit.opener else {}
        if not held.keys() >= set(wanted):
            held = held if held.keys() <= set(wanted) else {}
            is_scan = len(rows) > max(HELD_ROWS, HELD_BYTES // (self.row_bytes(column) + 1))
            names = [column] if is_scan else list(self.schema)
            held = held if set(names) <= set(visit.columns) else {}
            fetched = {
                row: held.get(row) or self._fetch(row, names) for row in dict.fromkeys(wanted)
            }
            visit.items, visit.columns, visit.opener = fetched, names, question
        elif visit.opener and question[1] < visit.opener[1]:
            visit.opener = None  # A reader of whole rows is on its way to the opener's column.
        return [visit.items[row][column] for row in wanted]

    def _fetch(self, row: int, names: Iterable[str]) -> dict[str, Any]:
        # The copy is made under the lock too, since the next call may refill the same buffer.
        with self._lock, users_code(f"Item {row} of {self._name}"):
            fields = fields_of(self._items[row])
            values = values_of(fields, self._keys, fields if self._picks else self._known, row)
            return {name: _detached(self.schema[name], values[name]) for name in names}

    def _first_items(self) -> dict[int, Fields]:
        """A bad one is left for the reader of its row, which may skip it."""
        first, errors = dict[int, Fields](), []
        for row in range(min(FIRST_ITEMS, len(self))):
            try:
                with users_code(f"Item {row} of {self._name}"):
                    first[row] = dict(fields_of(self._items[row]))
            except DataError as error:
                errors.append(error)
        if not first:
            raise errors[0]
        return first

    def _widened(self, first: Mapping[str, list[Any]]) -> Schema:
        """Class names that `schema` leaves open cost a pass over all the items."""
        schema = dict(self.schema)
        for name, kind in self._given.items():
            if type(kind).widened is not ColumnType.widened:
                schema[name] = kind.widened(without_nulls(first[name])[0])
                if getattr(schema[name], "grow", False):
                    values = [self._fetch(row, [name])[name] for row in range(len(self))]
                    schema[name] = kind.widened(without_nulls(values)[0])
        return schema


def _detached(kind: Kind, value: Any) -> Any:
    return copy.deepcopy(value) if value is None or isinstance(kind, Json) else kind.detached(value)


def _is_8_bit(image: Any) -> bool:
    is_array = isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.size > 0
    return is_array and image.ndim > 1 and image.shape[2:] in [(), (3,)]


def _size_of(value: Any) -> int:
    if hasattr(value, "getbands"):
        return int(value.width * value.height * len(value.getbands()))
    if isinstance(value, Path):
        return 100_000
    return len(value) if isinstance(value, str | bytes) else int(getattr(value, "nbytes", 8))
