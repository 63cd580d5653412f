"""A layer's `param_str`: read as a literal, never run, and checked."""

import ast
import inspect
import math
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias, TypeVar

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from batchwell.layers.transforms import affine, blur, colour, erasing, geometry, policies
from batchwell.layers.transforms.base import MAX_SIDE, Transform
from batchwell.store.errors import OptionError, one_of, suggest
from batchwell.store.images.limits import MAX_PIXELS, TOO_LARGE
from batchwell.store.query.syntax import MAX_CHARACTERS, python_tree

T = TypeVar("T")


def _listed(value: object) -> object:
    return list(value) if isinstance(value, list | tuple) else [value]


def _checked_location(text: str) -> str:
    """Refuses what no file could be called. Whether there is one is for its reader to say."""
    try:
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            if "://" not in text:
                Path(text).expanduser().stat()
    except OSError as error:
        raise ValueError(error.strerror) from None
    except RuntimeError:
        raise ValueError("there is no such user") from None
    return text


_FLOAT32_MAX = float(np.finfo(np.float32).max)

Several: TypeAlias = Annotated[list[T], BeforeValidator(_listed), Field(min_length=1)]
"""One value, or a list of them."""
Count: TypeAlias = Annotated[int, Field(gt=0)]
Side: TypeAlias = Annotated[int, Field(ge=0, le=MAX_SIDE)]
Float32: TypeAlias = Annotated[float, Field(ge=-_FLOAT32_MAX, le=_FLOAT32_MAX)]
Location: TypeAlias = Annotated[str, AfterValidator(_checked_location)]

MAX_BATCH_SIZE = 1 << 24
"""A layer's batches wrap around its rows, so nothing else bounds their size."""

_JSON = {"true": True, "false": False, "null": None}
_TRANSFORMS = {
    name: kind
    for module in (geometry, affine, colour, blur, erasing, policies)
    for name, kind in vars(module).items()
    if inspect.isclass(kind) and issubclass(kind, Transform)
    if kind is not Transform and not inspect.isabstract(kind)
}


class Options(BaseModel):
    """docs/caffe.md describes each. As in Caffe, a size of 0 is no size."""

    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False)

    batch_size: Annotated[int, Field(gt=0, le=MAX_BATCH_SIZE)]

    label_file: Location | None = None
    data_root: Location | None = None
    image_shape: Several[Annotated[Side, Field(gt=0)]] | None = None

    source: Several[Location] | None = None
    root_folder: Location | None = None
    version: Several[int | str | None] | None = None
    view: str | None = None
    where: str | None = None
    columns: Several[str] | None = None

    new_height: Side = 0
    new_width: Side = 0
    is_color: bool | None = None
    crop_size: Side = 0
    mirror: bool = False
    mean_value: Several[Float32] | None = None
    mean_file: Location | None = None
    scale: Float32 | None = None
    inputs: Several[str] | None = None
    channel_order: Literal["BGR", "RGB"] | None = None

    transforms: Annotated[list[Any], BeforeValidator(_listed)] = []
    shuffle: bool | None = None
    seed: int = 0
    preload: Any = None
    queue_size: Count | None = None
    threads: Count | None = None
    start_step: Annotated[int, Field(ge=0)] = 0
    iter_size: Count = 1

    @classmethod
    def parse(cls, param_str: str) -> Self:
        return cls.of(**_literal(param_str))

    @classmethod
    def of(cls, /, **given: object) -> Self:
        for key in given:
            if key not in cls.model_fields:
                raise OptionError(f"There is no option {key!r}. {suggest(key, cls.model_fields)}")
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise OptionError(" ".join(map(_sentence, error.errors()))) from None

    def built_transforms(self) -> list[Transform]:
        return list(map(_transform, self.transforms))

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if (self.source is None) == (self.label_file is None):
            raise OptionError("Give source, or else label_file with image_shape.")
        if self.source is None:
            self._refuse(
                ["root_folder", "version", "view", "new_height", "new_width", "is_color"], "source"
            )
            if (
                not self.image_shape
                or len(self.image_shape) != 3
                or self.image_shape[0] not in (1, 3)
            ):
                raise OptionError(
                    f"image_shape is [1 or 3, height, width], not {self.image_shape}."
                )
        else:
            self._refuse(["data_root", "image_shape"], "label_file")
        if bool(self.new_height) != bool(self.new_width):
            raise OptionError("Give both new_height and new_width, or neither.")
        size = (self.image_shape or [])[1:] or [self.new_height, self.new_width]
        if math.prod(size) > MAX_PIXELS:
            raise OptionError(f"Images cannot be resized to {size}. {TOO_LARGE}")
        if self.mean_file is not None and self.mean_value is not None:
            raise OptionError("Give mean_file or mean_value, not both.")
        return self

    def _refuse(self, keys: list[str], needed: str) -> None:
        for key in keys:
            if getattr(self, key) != type(self).model_fields[key].default:
                raise OptionError(f"{key} goes with {needed}, which is not given.")


class _JsonNames(ast.NodeTransformer):
    """Prototxts and `json.dumps` write `true`, so that is a constant here too."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_JSON[node.id]) if node.id in _JSON else node


def _literal(param_str: str) -> dict[str, Any]:
    example = "{'source': 'train_lmdb', 'batch_size': 64}"
    if len(param_str) > MAX_CHARACTERS:
        raise OptionError(
            f"param_str has {len(param_str):,} characters, and the limit is {MAX_CHARACTERS:,}. "
            "To choose many rows, save a view and give its name."
        )
    try:
        tree = python_tree("param_str", param_str.strip())
    except SyntaxError:
        tree = None
    if not isinstance(tree, ast.Dict):
        raise OptionError(f"param_str is a dict such as {example}, not {param_str!r:.300}.")
    pairs = []
    for key, value in zip(tree.keys, tree.values, strict=True):
        if not (isinstance(key, ast.Constant) and isinstance(key.value, str)):
            raise OptionError(f"The keys in param_str need quotes, as in {example}.")
        constants = (node.value for node in ast.walk(value) if isinstance(node, ast.Constant))
        if any(isinstance(number, int) and number >= 2**64 for number in constants):
            raise OptionError(f"{key.value} has a whole number past the limit of 64 bits.")
        try:
            pairs.append((key.value, ast.literal_eval(_JsonNames().visit(value))))
        except (ValueError, TypeError):
            raise OptionError(
                f"{key.value} must be a plain value, not {ast.unparse(value)}. Nothing is computed "
                "here, and text needs quotes."
            ) from None
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            raise OptionError(f"{name} is given {count} times. Several values go in one list.")
    return dict(pairs)


def _sentence(error: Any) -> str:
    if not error["loc"]:
        return str(error["ctx"]["error"])
    if error["type"] == "missing":
        return f"{error['loc'][0]} is required."
    return f"{error['loc'][0]} cannot be {error['input']!r:.300}. {error['msg']}."


def _transform(spec: object) -> Transform:
    """The transform written as `'Name'`, `{'Name': first_argument}` or `{'Name': {keywords}}`."""
    spec = {spec: {}} if isinstance(spec, str) else spec
    if not isinstance(spec, Mapping) or len(spec) != 1:
        raise OptionError(
            f"A transform is like 'RandomFlip' or {{'Resize': {{'size': 256}}}}, not {spec!r}."
        )
    [(name, given)] = spec.items()
    one_of("A transform", name, _TRANSFORMS)
    signature = inspect.signature(_TRANSFORMS[name])
    args, keywords = ([], given) if isinstance(given, Mapping) else ([given], {})
    for key in keywords:
        if key not in signature.parameters:
            raise OptionError(f"{name} has no option {key!r}. {suggest(key, signature.parameters)}")
    try:
        return _TRANSFORMS[name](*args, **keywords)
    except TypeError as error:
        raise OptionError(f"{name} cannot take {given!r}: {error}.") from None
