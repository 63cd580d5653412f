"""One layer's endless batches, as Caffe's tops hold them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from batchwell.layers.caffe.inputs import Rows, open_rows
from batchwell.layers.caffe.options import Options
from batchwell.layers.caffe.transformer import CropAndMirror, Floats, Scaling, moved
from batchwell.layers.draws import Keys
from batchwell.layers.engine.delivery import Delivery
from batchwell.layers.loader import Loader
from batchwell.layers.transforms.base import Transform
from batchwell.layers.transforms.colour import Grayscale, Normalize
from batchwell.store.columns import Array, Image, Label, Schema, column_of
from batchwell.store.errors import DataError, OptionError, one_of
from batchwell.store.sources.datum import read_mean_file

Shape: TypeAlias = tuple[int, ...]

_UNSCALED = Scaling(np.zeros((1, 1, 1), np.float32), 1.0)


@dataclass(frozen=True)
class Layer:
    """What Caffe knows about a layer, besides its options."""

    tops: int
    bottoms: int = 0
    train: bool = False
    preloads: bool = False
    shard: Sequence[int] = (0, 1)
    """The solver's rank, and the number of solvers."""


@dataclass(frozen=True)
class ChannelsFirst(Delivery):
    channels_first = True


class Feed:
    """Images stay 8-bit while they queue. They become floats as `write_next` puts them in place."""

    def __init__(self, options: Options, layer: Layer) -> None:
        rows = open_rows(options)
        schema = rows.source.schema
        # `label_file` comes from the Python layers that people copy, and brings their defaults.
        self._like_python_layer = options.label_file is not None
        self._columns = _top_columns(options, rows, layer)
        self._images = [n for n in self._columns if isinstance(schema.get(n), Image)]
        self._bgr = (
            options.channel_order or ("RGB" if self._like_python_layer else "BGR")
        ) == "BGR"
        self._inputs = self._input_columns(options, schema)
        self._scaling = self._scaling_of(options)
        self._crop = CropAndMirror(
            options.crop_size, layer.train, options.mirror, self._scaling.size
        )
        self._moves = bool(options.crop_size or options.mirror or self._scaling.size)
        transforms, self._crop_number = self._transforms(options, rows)
        shuffles = self._like_python_layer and layer.train and not layer.preloads
        loader = Loader(
            rows.source,
            options.batch_size,
            columns=self._columns,
            transforms=transforms,
            shuffle=shuffles if options.shuffle is None else options.shuffle,
            seed=options.seed,
            shard=(layer.shard[0], layer.shard[1]) if layer.train else (0, 1),
            last="endless",
            preload=layer.preloads if options.preload is None else options.preload,
            threads=options.threads,
            queue_size=options.queue_size,
        )
        self._step = options.start_step * options.iter_size if layer.train else 0
        loader.load_state_dict(loader.state_dict(steps=self._step))
        self._setup, self._batches = loader.setup, loader.deliver(ChannelsFirst())

    def write_next(self, allocate: Callable[[list[Shape]], list[Floats]]) -> None:
        """Writes the next batch into the arrays that `allocate` gives for the tops' shapes."""
        batch = next(self._batches)
        arrays = [self._shaped(name, batch[name]) for name in self._columns]
        outs = allocate([array.shape for array in arrays])
        for name, array, out in zip(self._columns, arrays, outs, strict=True):
            reverse = self._bgr and name in self._images
            if name in self._inputs:
                size = self._scaling.size
                plan = self._crop.replay(size, self._keys(), self._crop_number) if size else None
                self._scaling.write(array, reverse, plan, out)
            elif name in self._images:
                _UNSCALED.write(array, reverse, None, out)
            else:
                out[...] = array
        self._step += 1

    def _shaped(self, name: str, array: NDArray[Any] | list[Any]) -> NDArray[Any]:
        if isinstance(array, list):  # A ragged column, which a net takes a row at a time.
            if len(shapes := {value.shape for value in array}) > 1:
                raise DataError(
                    f"A batch of column {name!r} has the shapes {sorted(shapes)}. Use batch_size 1."
                )
            array = np.stack(array)
        if self._moves and name in self._inputs and name not in self._images:
            try:
                plan = self._crop.replay(array.shape[2:], self._keys(), self._crop_number)
            except DataError as error:
                raise error.within(f"Cannot load column {name!r}") from None
            return moved(array, plan)
        return array[:, None] if self._like_python_layer and array.ndim == 1 else array

    def _keys(self) -> Keys:
        """The keys that this step's samples were cropped and mirrored by."""
        schedule = self._setup.schedule
        start = self._step * schedule.step_rows
        return self._setup.order.at(0, schedule.positions(start, schedule.step_end(start)))[1]

    def _input_columns(self, options: Options, schema: Schema) -> list[str]:
        """The columns that take the mean and the scale. In Caffe that is the first top."""
        scales = options.mean_value or options.mean_file or options.scale is not None
        if not (scales or options.crop_size or options.mirror):
            return self._images if self._like_python_layer else []
        if options.inputs is None and scales and len(set(self._images)) > 1:
            raise OptionError(
                f"The tops have the images {self._images}. Name in inputs those that take the mean "
                "and the scale."
            )
        for name in (inputs := options.inputs or self._images[:1] or self._columns[:1]):
            one_of("inputs", name, self._columns)
            if name not in self._images and len(getattr(schema.get(name), "shape", ())) != 3:
                raise OptionError(
                    "crop_size, mirror, a mean and scale need images or (C, H, W) arrays, and "
                    f"column {name!r} is {schema.get(name)}."
                )
        return inputs

    def _scaling_of(self, options: Options) -> Scaling:
        mean = np.array(options.mean_value or 0, np.float32).reshape(-1, 1, 1)
        if options.mean_file is not None:
            mean = read_mean_file(options.mean_file)[:: 1 if self._bgr else -1]
        if options.scale is not None:
            return Scaling(mean, float(np.float32(options.scale)))  # Caffe reads it as a float.
        normalizes = any(isinstance(one, Normalize) for one in options.built_transforms())
        return Scaling(mean, 1 / 255 if self._like_python_layer and not normalizes else 1.0)

    def _transforms(self, options: Options, rows: Rows) -> tuple[list[Transform], int]:
        """The loader's list, and the crop's place in it. Only `Normalize` must follow the crop."""
        given = options.built_transforms()
        last = [given.pop()] if given and isinstance(given[-1], Normalize) else []
        crop = [replace(self._crop, on=self._images)] if self._moves and self._images else []
        gray = [name for name in self._images if name in rows.gray_columns]
        return [*given, *crop, *([Grayscale(on=gray)] if gray else []), *last], len(given)


def _top_columns(options: Options, rows: Rows, layer: Layer) -> list[str]:
    """A column for each top. Caffe does not tell a Python layer the names of its tops."""
    if layer.bottoms:
        raise OptionError(f"A data layer takes no bottom, and this one has {layer.bottoms}.")
    schema, columns = rows.source.schema, options.columns or rows.usual_columns
    if not options.columns and len(options.source or ()) < 2:
        columns = columns[: layer.tops or None]  # A native layer may leave its label out too.
    if len(columns) != layer.tops:
        raise OptionError(
            f"The number of tops is {layer.tops}, and the columns are {columns}. Give columns one "
            f"name for each top, from {list(schema)}."
        )
    for name in columns:
        kind = Array() if name == "_id" else column_of(schema, name)
        if not (isinstance(kind, Image | Array | Label)):
            raise OptionError(f"A top holds numbers, and column {name!r} is {kind}.")
    return columns
