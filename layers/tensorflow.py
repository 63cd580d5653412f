"""TensorFlow: the loader as a `tf.data.Dataset`, for Keras or a loop of your own."""

import json
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice, takewhile
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from batchwell.layers.engine.delivery import Batch, Delivery, Output, names_in, narrowed, pick
from batchwell.layers.loader import Loader, require_loader
from batchwell.store.columns import Array, Boxes, Json, Points
from batchwell.store.errors import DataError, MissingExtraError
from batchwell.store.media.readers import Reader
from batchwell.store.native.scratch import aligned

try:
    import tensorflow as tf
except ModuleNotFoundError as error:
    raise MissingExtraError.of("tensorflow") from error

__all__ = ["batches"]

Shape: TypeAlias = tuple[int | None, ...]


def batches(loader: Loader, *, output: Output = None) -> Any:
    """A `tf.data.Dataset` of the loader's batches, with images as NHWC. One pass is one epoch.

    Text and JSON are `tf.string`, a ragged column is a `tf.RaggedTensor`, and boxes are a dict of
    them. With `output`, such as `("image", "label")`, batches are the tuples that Keras takes.
    """
    require_loader(loader)
    schedule, kinds = loader.setup.schedule, loader.setup.contents.kinds
    jsons = frozenset(name for name, kind in kinds.items() if isinstance(kind, Json))
    delivery = _Arrays(tuple(names_in(output)), _inner_shapes(loader), jsons)
    rows = None if schedule.last == "keep" else schedule.batch_size
    specs = {
        name: _spec(column, rows, _open_axes(loader, name))
        for name, column in loader.peek(delivery).items()
    }
    # A `map` costs time at every step, so it is there only to put ragged columns together.
    has_ragged = any(map(_is_ragged, specs.values()))
    shape = {name: name for name in specs} if has_ragged else output

    alive = weakref.ref(loader)  # TensorFlow never lets go of a generator's function.
    dataset = tf.data.Dataset.from_generator(
        lambda: (pick(batch, shape) for batch in _epoch(alive, delivery)),
        output_signature=pick(specs, shape),
    )
    dataset = _with_length(dataset, loader)
    if has_ragged:
        dataset = dataset.map(lambda b: pick({name: _assemble(b[name]) for name in specs}, output))
    return dataset.with_options(_options())


def _epoch(alive: Callable[[], Any], delivery: Delivery) -> Iterator[Batch]:
    """One pass, which ends with its last batch, since Keras counts them and asks no further."""
    loader: Loader = alive()
    epoch = loader.deliver(delivery)
    # A loaded state may have nothing left of its epoch, and `repeat` stops at an empty pass.
    first = next(epoch, None) or next(epoch := loader.deliver(delivery))
    last_step = loader.setup.schedule.steps_from(loader.state_dict()["position"])
    for step, batch in enumerate(chain([first], epoch)):
        yield from [batch, *islice(epoch, 1)] if step == last_step else [batch]


def _with_length(dataset: Any, loader: Loader) -> Any:
    """`dataset` with a cardinality, keeping `loader` alive as long as it or an iterator lives.

    `assert_cardinality` would fail on the short pass after a resume. With no cardinality, Keras
    would cut every later epoch to that pass's length. A choice that includes an endless dataset
    counts as endless, even if it always falls on the other, and `take` makes that a number.
    """
    zero = aligned(8).view(np.int64).reshape(()).view(_Anchor)
    zero[()], zero.loader = 0, loader
    zeros = tf.data.Dataset.from_tensors(tf.experimental.dlpack.from_dlpack(zero.__dlpack__()))
    choice = tf.data.Dataset.choose_from_datasets([dataset, dataset.repeat()], zeros.repeat())
    return choice if loader.setup.schedule.last == "endless" else choice.take(len(loader))


class _Anchor(np.ndarray[Any, Any]):
    """A tensor's memory, which iterators hold. They do not hold the Python dataset."""

    loader: Loader


def _options() -> Any:
    options = tf.data.Options()
    # The engine looks ahead already, and batches that tf.data took early would count as used.
    options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.map_parallelization = False
    # Keras makes iterators that it never reads, and each would use up an epoch.
    options.experimental_warm_start = False
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return options


class _Ragged(NamedTuple):
    """A ragged column as plain arrays, which a generator hands over without a copy."""

    values: Any
    lengths: tuple[Any, ...]


@dataclass(frozen=True)
class _Arrays(Delivery):
    """TensorFlow wraps an aligned array as it is, and holds it for as long as the tensor lives."""

    names: tuple[str, ...]
    """The columns and fields to send, if not all of them."""
    inner_shapes: Mapping[str, Shape]
    jsons: frozenset[str]

    def send(self, batch: Batch) -> Batch:
        return {name: self._sent(name, c) for name, c in narrowed(batch, self.names).items()}

    def _sent(self, name: str, column: Any) -> Any:
        if not isinstance(column, list):
            return column
        if name in self.jsons:
            return _flatten(name, [_json_text(name, value) for value in column], ())
        if any(value is None for value in column):
            raise DataError(
                f"Column {name!r} has a null, which a tensor cannot hold. Filter such rows out, "
                "fill them in a function, or leave the column out with output= or columns=."
            )
        if any(isinstance(value, Reader) for value in column):
            raise DataError(
                f"Column {name!r} comes as readers, which a tensor cannot hold. Add a Clip, or "
                "leave the column out with output= or columns=."
            )
        if all(isinstance(row, dict) and row and row.keys() == column[0].keys() for row in column):
            return {k: self._sent(f"{name}.{k}", [row[k] for row in column]) for k in column[0]}
        return _flatten(name, column, self.inner_shapes.get(name, ()))


def _inner_shapes(loader: Loader) -> dict[str, Shape]:
    """The sizes of each column's last axes, as far as its type fixes them."""
    shapes: dict[str, Shape] = {}
    for name, kind in loader.setup.contents.kinds.items():
        if isinstance(kind, Array):
            shapes[name] = tuple(takewhile(bool, reversed(kind.shape)))[::-1]
        elif isinstance(kind, Points):
            shapes[name] = (kind.dimensions,)
        elif isinstance(kind, Boxes):
            shapes[f"{name}.boxes"] = kind.box["boxes"].shape
    shapes |= {name: (1,) for name, clip in loader.setup.contents.clips.items() if clip.mono}
    return shapes | {name: (channels,) for name, channels in loader.setup.recipe.channels.items()}


def _open_axes(loader: Loader, name: str) -> tuple[int, ...]:
    """The axes of a row that are padded to each batch's largest."""
    padded = loader.setup.forms.padded
    padding = padded.get(name) or padded.get(name.rpartition(".")[0])
    return padding.axes if padding and padding.lengths is None else ()


def _json_text(name: str, value: object) -> str:
    try:
        return json.dumps(Json().detached(value))
    except DataError as error:
        raise error.within(f"Column {name!r} comes as JSON text") from None


def _flatten(name: str, values: list[Any], inner: Shape) -> Any:
    if all(isinstance(value, str | bytes) for value in values):
        encoded = [v.encode(errors="surrogatepass") if isinstance(v, str) else v for v in values]
        return np.array(encoded, object)
    arrays = list(map(np.asarray, values))
    if any(a.dtype.kind not in "biufc" or a.ndim != arrays[0].ndim for a in arrays):
        raise DataError(
            f"Column {name!r} is neither text nor arrays with one number of axes, so it cannot "
            "be a tensor. Leave it out with output= or columns=."
        )
    if any(array.shape[array.ndim - len(inner) :] != inner for array in arrays):
        inner = ()  # A function has reshaped it.
    if not (ragged_axes := arrays[0].ndim - len(inner)):
        return np.stack(arrays)
    sizes = np.array([array.shape[:ragged_axes] for array in arrays], np.int64)
    lengths = tuple(sizes[:, axis].repeat(sizes[:, :axis].prod(1)) for axis in range(ragged_axes))
    flat = [array.reshape(n, *inner) for array, n in zip(arrays, sizes.prod(1), strict=True)]
    return _Ragged(np.concatenate(flat), lengths)


def _spec(column: Any, rows: int | None, open_axes: tuple[int, ...] = ()) -> Any:
    if isinstance(column, dict):
        return {key: _spec(inner, rows, open_axes) for key, inner in column.items()}
    if isinstance(column, _Ragged):
        outer, *inner = column.lengths
        lengths = (_spec(outer, rows), *(_spec(lengths, None) for lengths in inner))
        return _Ragged(_spec(column.values, None), lengths)
    shape = (None if axis in open_axes else side for axis, side in enumerate(column.shape[1:]))
    return tf.TensorSpec((rows, *shape), tf.as_dtype(column.dtype))


def _is_ragged(column: Any) -> bool:
    if isinstance(column, dict):
        return any(map(_is_ragged, column.values()))
    return isinstance(column, _Ragged)


def _assemble(column: Any) -> Any:
    if isinstance(column, dict):
        return {key: _assemble(inner) for key, inner in column.items()}
    if isinstance(column, _Ragged):
        return tf.RaggedTensor.from_nested_row_lengths(*column, validate=False)
    return column
