"""The LMDB of Datums that Caffe's Data layer reads, made as `convert_imageset` makes it."""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from batchwell.store.cells import Blobs, Ints
from batchwell.store.columns import Array, Image, Label, Schema, Text, column_of
from batchwell.store.columns.array import exactly
from batchwell.store.errors import DataError, OptionError, whole
from batchwell.store.export.caffe_images import Look
from batchwell.store.export.lmdb_writer import MAX_KEY_BYTES, Item, write_lmdb
from batchwell.store.progress import Advance
from batchwell.store.source import Source
from batchwell.store.sources.datum import Datum
from batchwell.store.threads import map_in_order

STEP_ROWS, STEP_BYTES = 64, 128 << 10
"""Small, since a file may decode to a hundred times its size."""


class _Record(NamedTuple):
    key: bytes
    message: bytes
    shape: tuple[int, ...]
    label: int


@dataclass(frozen=True, kw_only=True)
class CaffeLmdb:
    """`column` and `label_column` are needed only where the choice is not clear."""

    column: str | None = None
    label_column: str | None = None
    resize: tuple[int, int] | None = None
    gray: bool = False
    encoded: bool = False
    shuffle: bool = False
    seed: int = 0

    one_file: ClassVar[bool] = False
    suffixes: ClassVar[tuple[str, ...]] = (".lmdb", "_lmdb")

    def write(self, source: Source, folder: Path, advance: Advance) -> list[str]:
        look = Look(self.resize, self.gray, self.encoded)
        maker = _Maker(source, self.column, self.label_column, look)
        rng = np.random.default_rng(whole("seed", self.seed, 0))
        order = rng.permutation(len(source)) if self.shuffle else np.arange(len(source))
        size = maker.rows_per_step()
        steps = ((at, order[at : at + size]) for at in range(0, len(order), size))
        shapes, labels = set[tuple[int, ...]](), np.empty(len(order), np.int64)

        def items(made: Iterable[list[_Record]]) -> Iterator[Item]:
            done = 0
            for records in made:
                shapes.update(record.shape for record in records if len(shapes) < 2)
                labels[done : done + len(records)] = [record.label for record in records]
                yield from (record[:2] for record in records)
                done += len(records)
                advance(len(records))

        with closing(map_in_order(lambda step: maker.records(*step), steps)) as made:
            write_lmdb(folder, items(made))
        return list(_warnings(shapes, labels, has_labels=maker.label_column is not None))


class _Maker:
    """Turns rows into records, from any thread."""

    def __init__(self, source: Source, column: str | None, label: str | None, look: Look) -> None:
        self._source, self._look, schema = source, look, source.schema
        if (column := _chosen(schema, "column", column, ("image", "data"), Image)) is None:
            raise OptionError("There is no column of images. Name an Array in column (--column).")
        self._column, self._type = column, schema[column]
        self.label_column = _chosen(schema, "label_column", label, ("label",), Label)
        self._name = next((n for n in ("path", "key") if isinstance(schema.get(n), Text)), None)
        if not isinstance(self._type, Image):
            if not isinstance(self._type, Array) or len(self._type.shape) > 3:
                problem = "a Datum holds an image, or numbers in up to 3 dimensions"
                raise OptionError(f"Column {column!r} is {self._type}, and {problem}.")
            if look != Look():
                raise OptionError(f"resize, gray and encoded are for images, not for {column!r}.")
        match schema[self.label_column] if self.label_column else None:
            case None | Label():
                pass
            case Array(shape=shape) if set(shape) <= {1}:
                pass
            case other:
                problem = "a Datum's label is one whole number"
                raise OptionError(f"Column {self.label_column!r} is {other}, and {problem}.")

    def rows_per_step(self) -> int:
        return min(STEP_BYTES // (self._source.row_bytes(self._column) + 1) + 1, STEP_ROWS)

    def records(self, first: int, rows: Ints) -> list[_Record]:
        """The records of `rows`, numbered from `first`."""
        try:
            self._refuse_nulls(rows)
            values, labels = self._values(rows), self._labels(rows)
            return [
                _Record(key, Datum(value, label).serialize(), shape, label)
                for key, (value, shape), label in zip(
                    self._keys(first, rows), values, labels, strict=True
                )
            ]
        except DataError as error:
            if len(rows) == 1:
                place = f"Cannot export {self._source.describe(int(rows[0]))}"
                raise error.within(place) from error.__cause__
        return [self.records(first + at, rows[at : at + 1])[0] for at in range(len(rows))]

    def _refuse_nulls(self, rows: Ints) -> None:
        for name in filter(None, (self._column, self.label_column)):
            if self._source.nulls(name, rows) is not None:
                raise DataError(
                    f"Column {name!r} is null, which a Datum cannot hold. Filter out such rows."
                )

    def _values(self, rows: Ints) -> Iterator[tuple[bytes | NDArray[Any], tuple[int, ...]]]:
        cells = self._source.cells(self._column, rows)
        if isinstance(self._type, Image):
            images = cast(Blobs, cells)
            return map(self._look.apply, images.views(), images.facts)
        return ((array, array.shape) for array in map(_as_planes, self._type.decode(cells)))

    def _labels(self, rows: Ints) -> list[int]:
        if self.label_column is None:
            return [0] * len(rows)
        labels: list[int] = (
            exactly(self._source.cells(self.label_column, rows), np.int32).ravel().tolist()
        )
        return labels

    def _keys(self, first: int, rows: Ints) -> Iterator[bytes]:
        digits = max(8, len(str(len(self._source) - 1)))  # All alike, since keys sort as text.
        names = self._source.read(self._name, rows) if self._name else [""] * len(rows)
        for number, name in enumerate((name or "" for name in names), first):
            path = re.sub(r"^[0-9]{8,}(_|$)", "", name) if self._name == "key" else name
            key = f"{number:0{digits}}_{path}" if path else f"{number:0{digits}}"
            yield key.encode(errors="backslashreplace")[:MAX_KEY_BYTES]


def _chosen(
    schema: Schema, option: str, given: str | None, usual: tuple[str, ...], kind: type
) -> str | None:
    """The column that was asked for, or one of the usual name, or the only one of its kind."""
    if given is not None:
        column_of(schema, given)
        return given
    of_kind = [name for name, column in schema.items() if isinstance(column, kind)]
    names = [name for name in usual if name in schema][:1] or of_kind
    if len(names) > 1:
        raise OptionError(
            f"A Datum has room for one of the columns {', '.join(names)}. "
            f"Choose it with {option} (--{option.replace('_', '-')})."
        )
    return names[0] if names else None


def _as_planes(array: NDArray[Any]) -> NDArray[Any]:
    """(C, H, W), where a vector runs along the channels, as Caffe's features do."""
    if not array.size:
        raise DataError("A Datum cannot be empty.")
    return array.reshape(-1, *(array.shape[-2:] if array.ndim > 1 else (1, 1)))


def _warnings(shapes: set[tuple[int, ...]], labels: Ints, *, has_labels: bool) -> Iterator[str]:
    if len(shapes) > 1:
        first, second = sorted(shapes)[:2]
        yield (
            f"The Datums differ in shape, as in {first} and {second}, so Caffe needs a crop_size "
            "that fits them all. resize (--resize) gives images one size."
        )
    if not has_labels:
        yield "There is no column of labels, so every label is 0."
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    changes_by_chance = len(labels) * (1 - shares @ shares)
    if 10 * np.count_nonzero(np.diff(labels)) < changes_by_chance:
        yield (
            "The rows come in long runs of one label, and Caffe reads them in order. "
            "For training, set shuffle (--shuffle)."
        )
