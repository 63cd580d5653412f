"""COCO's detection JSON, with the folder of its images."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from batchwell.store.cells import Blobs, Ints, Records
from batchwell.store.columns import Array, Boxes, ColumnType, Label, Text
from batchwell.store.columns.base import Values
from batchwell.store.columns.strings import read_file
from batchwell.store.errors import DataError, suggest
from batchwell.store.images import pillow
from batchwell.store.sources.image_files import ImageFiles
from batchwell.store.sources.label_file import LabelFile, read_lines
from batchwell.store.sources.orientation import orientation_of
from batchwell.store.sources.spelling import class_name, integer

Id: TypeAlias = Annotated[int, Field(gt=-(2**63), lt=2**63)]
Side: TypeAlias = Annotated[int, Field(gt=0, lt=2**32)]
Number: TypeAlias = Annotated[float, Field(allow_inf_nan=False, gt=-1e18, lt=1e18)]
Extent: TypeAlias = Annotated[float, Field(allow_inf_nan=False, ge=0, lt=1e18)]

_FIELDS = {"id": "int64", "category_id": "int64", "iscrowd": "uint8", "area": "float32"}


@dataclass(slots=True)
class _Image:
    id: Id | str
    file_name: str
    height: Side | None = None
    width: Side | None = None


@dataclass(slots=True)
class _Annotation:
    id: Id
    image_id: Id | str
    category_id: Id
    bbox: tuple[Number, Number, Extent, Extent]
    iscrowd: bool = False
    area: Number | None = None
    score: Number | None = None


@dataclass(slots=True)
class _Category:
    id: Id
    name: str


@dataclass(slots=True)
class _Document:
    images: list[_Image]
    categories: list[_Category]
    annotations: Sequence[_Annotation] = ()


class Coco(ImageFiles):
    """The columns `image`, `boxes`, `image_id` and `path`, with a row for each listed image.

    Classes are numbered from 0 in the order of their ids, unless `fixed` gives another.
    """

    def __init__(self, file: Path, root: Path, fixed: Label | None = None) -> None:
        document = _parsed(file)
        images, self._file = document.images, file
        paths = _Paths(file, root, range(len(images)), [image.file_name for image in images], None)
        try:
            kind, cells = _boxes(document, fixed)
        except DataError as error:
            raise error.within(str(file)) from None
        super().__init__(
            paths.root, {"image_id": _image_ids(images), "path": (Text(), paths.paths)}
        )
        self._cells["boxes"] = cells
        self.schema = {"image": self.schema["image"], "boxes": kind, **self.schema}
        self._sizes = np.array([(image.height or 0, image.width or 0) for image in images])

    def read(self, column: str, rows: Ints) -> Values:
        values = super().read(column, rows)
        return list(map(self._checked_file, rows, values)) if column == "image" else values

    def _checked_file(self, row: int, path: str) -> bytes:
        """Boxes that were drawn on an image of another size would land in the wrong places."""
        file, stated = read_file(path), self._sizes[row]
        try:
            turned = orientation_of(file) > 4
            size = pillow.stored_size(file)
            if turned:
                size = pillow.examine(file, verify=False, keep_pixels=0)[0]
        except DataError as error:
            raise error.within(path) from error.__cause__
        if ((stated == size) | (stated == 0)).all():
            return file
        problem = (
            f"{path} is {size[1]} wide and {size[0]} high, and {self._file.name} says "
            f"{stated[1] or size[1]} and {stated[0] or size[0]}."
        )
        if turned and (stated[::-1] == size).all():
            problem += (
                " Its EXIF orientation turns it, and its boxes were drawn without that turn. "
                "Remove the orientation tag from the file."
            )
        raise DataError(problem)


class _Paths(LabelFile):
    def _bad_row(self, row: int, problem: str) -> DataError:
        return DataError(f"{self.file}: images[{row}]: {problem}")


def _parsed(file: Path) -> _Document:
    try:
        return TypeAdapter(_Document).validate_json("".join(read_lines(file)))
    except ValidationError as error:
        first = error.errors(include_url=False, include_input=False)[0]
    place = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in first["loc"][:4])
    cause = f"{place.removeprefix('.')}: {first['msg']}" if place else first["msg"]
    raise DataError(f"{file} is not COCO detection JSON. {cause}.")


def _image_ids(images: Sequence[_Image]) -> tuple[ColumnType[Any], Values]:
    """Integers, unless that would change one, such as "007"."""
    ids = [str(image.id) for image in images]
    numbers = [number for number in map(integer, ids) if number is not None]
    if list(map(str, numbers)) == ids:
        return Array("int64"), numbers
    return Text(), ids


def _boxes(document: _Document, fixed: Label | None) -> tuple[Boxes, Blobs]:
    annotations = document.annotations
    rows = _places(annotations, "image_id", "images", [image.id for image in document.images])
    categories = sorted(document.categories, key=lambda category: category.id)
    classes = _places(annotations, "category_id", "categories", [c.id for c in categories])
    names = _class_names(categories)
    if fixed is not None:
        classes = _renumbered(classes, names, fixed)
    has_scores = bool(annotations) and all(a.score is not None for a in annotations)
    fields = _FIELDS | {"score": "float32"} if has_scores else _FIELDS
    kind = Boxes(fixed.names if fixed else names, fields=fields, grow=fixed is None)
    boxes = _records(annotations, kind)
    boxes["labels"] = classes
    counts = np.bincount(rows, minlength=len(document.images))
    return kind, kind.pack(boxes.take(rows.argsort(kind="stable")), counts)


def _records(annotations: Sequence[_Annotation], kind: Boxes) -> Records:
    boxes = np.empty(len(annotations), kind.box)
    corners, extents = np.hsplit(np.array([a.bbox for a in annotations]).reshape(-1, 4), 2)
    boxes["boxes"] = np.hstack([corners, corners + extents])
    for name in kind.fields or ():
        boxes[name] = [getattr(annotation, name) for annotation in annotations]
    boxes["area"] = np.where(np.isnan(boxes["area"]), extents.prod(1), boxes["area"])
    return boxes


def _places(
    annotations: Sequence[_Annotation], key: str, listed: str, ids: Sequence[int | str]
) -> Ints:
    """Where in `ids` each annotation's `key` is. Tools write 7 in one list and "7" in another."""
    places = {str(id): place for place, id in enumerate(ids)}
    if len(places) < len(ids):
        raise DataError(f"Two {listed} have the id {Counter(map(str, ids)).most_common(1)[0][0]}.")
    found = np.array([places.get(str(getattr(a, key)), -1) for a in annotations], np.int64)
    if (found < 0).any():
        at = int(found.argmin())
        raise DataError(
            f"annotations[{at}] (id {annotations[at].id}) has {key} "
            f"{getattr(annotations[at], key)!r}, which is not among the {listed}."
        )
    return found


def _class_names(categories: Sequence[_Category]) -> list[str]:
    """Categories that share a name stay apart, as "crane (3)" and "crane (9)"."""
    names = [class_name(category.name.strip()) for category in categories]
    counts = Counter(names)
    pairs = zip(names, categories, strict=True)
    return [f"{name} ({category.id})" if counts[name] > 1 else name for name, category in pairs]


def _renumbered(classes: Ints, names: Sequence[str], fixed: Label) -> Ints:
    used, which = np.unique(classes, return_inverse=True)
    used_names = [names[number] for number in used.tolist()]
    for name in used_names:
        if name not in fixed.names:
            hint = suggest(name, fixed.names)
            raise DataError(f"The category {name!r} is not one of classes. {hint}")
    return fixed.encode(used_names)[which]
