"""Columns of bounding boxes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from batchwell.store.cells import Blobs, Ints, Records, allocate, starts_of
from batchwell.store.columns.array import Array, exactly
from batchwell.store.columns.base import ColumnType, Values, as_numpy, is_array, wrong_kind
from batchwell.store.columns.label import Label
from batchwell.store.errors import DataError, OptionError, suggest, whole

_FACTS = np.dtype([("size", "<u4"), ("count", "<u4")])


@dataclass(frozen=True, repr=False)
class Boxes(ColumnType[Blobs]):
    """Any number of boxes a row, as a dict of arrays: "boxes", "labels", and each of `fields`.

    A 2D box is (x1, y1, x2, y2) in pixels, and a 3D one is (x, y, z, length, width, height, yaw)
    about its centre. Both are float32. `names` and `grow` are as in `Label`. `fields` gives the
    dtypes of more numbers that each box has, such as {"score": "float32"}.
    """

    names: Sequence[str] = ()
    dimensions: int = field(default=2, kw_only=True)
    fields: Mapping[str, DTypeLike] | None = field(default=None, kw_only=True)
    grow: bool | None = field(default=None, kw_only=True, repr=False)

    attributes: ClassVar = ("count",)

    def __post_init__(self) -> None:
        super().__post_init__()
        fields = {} if self.fields is None else self.fields
        if not isinstance(fields, Mapping) or not all(isinstance(n, str) and n for n in fields):
            raise OptionError(f'fields is a dict such as {{"score": "float32"}}, not {fields!r}.')
        if taken := fields.keys() & {"boxes", "labels"}:
            raise OptionError(f"Every row has {min(taken)!r} already, so leave it out of fields.")
        # Sorted, so that the stored order does not hang on how a dict or its JSON was written.
        self._set(fields={name: Array(fields[name]).dtype for name in sorted(fields)} or None)
        self._set(dimensions=whole("dimensions", self.dimensions, 2, 3))
        self._set(names=self.label.names, grow=self.label.grow)

    @cached_property
    def label(self) -> Label:
        """The type of one box's class."""
        return Label(self.names, grow=self.grow)

    @cached_property
    def box(self) -> np.dtype[Any]:
        """One box as it is stored. A cell is some of these, end to end."""
        place = ("boxes", "<f4", (4 if self.dimensions == 2 else 7,))
        return np.dtype([place, ("labels", "<i8"), *(self.fields or {}).items()])

    @property
    def record(self) -> np.dtype[Any]:
        return _FACTS

    @property
    def rows_per_step(self) -> int:
        return 256

    def attribute(self, name: str, facts: Records) -> Ints:
        """One of `attributes`, for each row."""
        return facts[name].astype(np.int64)

    def classes_of(self, cells: Blobs) -> tuple[Ints, Ints]:
        """For each box, its row among `cells`, and its class."""
        rows = np.arange(len(cells)).repeat(cells.facts["count"])
        return rows, self.unpack(cells)["labels"].copy()

    def unpack(self, cells: Blobs) -> Records:
        """The boxes of all rows, end to end in a new array of `box`."""
        return np.frombuffer(cells.end_to_end().copy(), self.box)

    def pack(self, boxes: Records, counts: Ints) -> Blobs:
        """The cells of rows that take `counts` of `boxes` each, in turn."""
        facts, data = np.empty(len(counts), _FACTS), allocate(boxes.nbytes)
        facts["count"], facts["size"] = counts, counts * self.box.itemsize
        data[: boxes.nbytes], data[boxes.nbytes :] = boxes.view(np.uint8), 0
        return Blobs(data, starts_of(facts["size"])[:-1], facts)

    def places(self, given: object) -> NDArray[np.float32]:
        """A row's "boxes" as a new array, once they are known to be boxes."""
        boxes, width = exactly(given, np.float32), self.box["boxes"].shape[0]
        if boxes.shape[1:] != (width,) and boxes.shape != (0,):
            raise DataError(f'Expected "boxes" of shape (N, {width}), not {boxes.shape}.')
        boxes = boxes.reshape(-1, width)
        if (bad := ~np.isfinite(boxes).all(1)).any():
            raise DataError(f"A box holds finite numbers, not {boxes[bad][0].tolist()}.")
        if self.dimensions == 3 and (bad := (boxes[:, 3:6] < 0).any(1)).any():
            raise DataError(f"The box {boxes[bad][0].tolist()} has a negative size.")
        if self.dimensions == 2 and (bad := (boxes[:, 2:] < boxes[:, :2]).any(1)).any():
            raise DataError(
                f"The box {boxes[bad][0].tolist()} ends before it starts. "
                "A box is (x1, y1, x2, y2), not (x, y, width, height)."
            )
        return boxes

    def encode(self, values: Values) -> Blobs:
        cells = self._blobs([self._row(value).tobytes() for value in values])
        cells.facts["count"] = cells.facts["size"] // self.box.itemsize
        return cells

    def decode(self, cells: Blobs) -> list[dict[str, Any]]:
        boxes = self.unpack(cells)
        arrays = [(key, boxes[key].copy()) for key in self._keys]
        bounds = pairwise(starts_of(cells.facts["count"]).tolist())
        return [{key: array[start:end] for key, array in arrays} for start, end in bounds]

    def detached(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: self.detached(item) for key, item in value.items()}
        return super().detached(value)

    def originals(self, cells: Blobs) -> Values:
        return [row | {"labels": self.label.originals(row["labels"])} for row in self.decode(cells)]

    def widened(self, values: Values) -> Self:
        if not self.grow:
            return self
        given = (row.get("labels") for row in values if isinstance(row, Mapping))
        labels = [label for row in given if _is_several(row) for label in _listed(row)]
        # Rows without boxes do not yet say whether the classes have names.
        return self._with(self.label.widened(labels)) if labels else self

    def united(self, other: ColumnType[Any]) -> Self | None:
        if not isinstance(other, Boxes) or other.box != self.box:
            return None
        label = self.label.united(other.label)
        return None if label is None else self._with(label)

    def reads(self, other: ColumnType[Any]) -> bool:
        return isinstance(other, Boxes) and other.box == self.box and self.label.reads(other.label)

    @property
    def _keys(self) -> Sequence[str]:
        return self.box.names or ()

    def _with(self, label: Label) -> Self:
        return self if label == self.label else replace(self, names=label.names, grow=label.grow)

    def _row(self, row: object) -> Records:
        if not isinstance(row, Mapping) or "boxes" not in row:
            raise wrong_kind(f"a dict with the keys {', '.join(self._keys)}", row)
        if unknown := [key for key in row if key not in self._keys]:
            hint = suggest(unknown[0], self._keys)
            raise DataError(f"The column has no field {unknown[0]!r}. {hint}")
        places = self.places(row["boxes"])
        boxes = np.empty(len(places), self.box)
        boxes["boxes"] = places
        for key in self._keys[1:]:
            try:
                boxes[key] = self._field(key, row.get(key, ()), len(boxes))
            except DataError as error:
                raise error.within(f"In {key!r}") from error.__cause__
        return boxes

    def _field(self, key: str, values: Any, count: int) -> NDArray[Any]:
        if not _is_several(values):
            raise wrong_kind("a value for each box", values)
        if key == "labels":
            numbers = self.label.encode(as_numpy(values) if is_array(values) else values)
        else:
            numbers = exactly(values, self.box[key])
        if numbers.shape != (count,):
            raise DataError(f"Expected a value for each of {count} boxes, not {numbers.shape}.")
        return numbers


def _is_several(values: object) -> bool:
    return isinstance(values, list | tuple | range) or (is_array(values) and np.iterable(values))


def _listed(values: Any) -> Any:
    return values.tolist() if hasattr(values, "tolist") else values
