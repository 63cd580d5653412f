"""Takes a part from the source, through the transforms, into its batch."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwell.layers.engine.delivery import Delivery
from batchwell.layers.engine.draft import Draft
from batchwell.layers.engine.part import Part
from batchwell.layers.engine.preload import Preload
from batchwell.layers.engine.recipe import Recipe
from batchwell.layers.engine.steps import Move, Step
from batchwell.layers.transforms.export import as_arrays, export
from batchwell.layers.transforms.render import Rendering
from batchwell.store.cells import Blobs, Ints
from batchwell.store.errors import CorruptDataError, DataError
from batchwell.store.images.planes import sizes_of
from batchwell.store.source import Source


class Maker:
    """Has no state of its own, so all producers share one."""

    def __init__(
        self, source: Source, recipe: Recipe, preload: Preload | None, delivery: Delivery
    ) -> None:
        self._source, self._recipe, self._preload = source, recipe, preload
        self._channels_first = delivery.channels_first
        self._fixed_steps, self._random_steps = recipe.split_at_chance()
        late = [name for name in recipe.normalize if name not in recipe.lists]
        self.scalings = {
            name: recipe.normalize[name].scaling(recipe.channels[name])
            for name in (late if delivery.gpu is not None else ())
        }
        self._normalize = {n: t for n, t in recipe.normalize.items() if n not in self.scalings}

    def row_bytes(self) -> int:
        """About how much memory one sample takes on its way."""
        stored = sum(8 if n == "_id" else self._source.row_bytes(n) for n in self._recipe.columns)
        return stored + 3 * self._recipe.pixels * len(self._recipe.channels) + 1

    def make(self, part: Part, draft: Draft) -> None:
        for piece, steps in self._loaded(part):
            if len(piece):
                for name, cells in piece.columns.items():
                    if name != "_id" and name not in self._recipe.images:
                        piece.columns[name] = self._source.schema[name].decode(cells)  # type: ignore[assignment]
                self._finish(piece, steps, draft)

    def _finish(self, part: Part, steps: Sequence[Step], draft: Draft) -> None:
        last = steps[-1] if steps else None
        if not (isinstance(last, Move) and self._renders_into_batch(last)):
            self._write(_run(steps, part), draft, {})
        elif len(part := _run(steps[:-1], part)):
            part, renderings = last.prepare(part)
            self._write(part, draft, renderings)

    def _renders_into_batch(self, move: Move) -> bool:
        """Whether the batch wants just the planes that `move` makes, which saves a copy."""
        recipe = self._recipe
        return list(move.columns) == list(recipe.channels) and all(
            self._channels_first
            and recipe.channels[name] == 3
            and name not in {*self._normalize, *recipe.lists}
            for name in move.columns
        )

    def _loaded(self, part: Part) -> Iterator[tuple[Part, Sequence[Step]]]:
        """Pieces of the part with their columns filled, each with the steps that it has left."""
        preload = self._preload
        if preload and (held := preload.holds(part.rows)).any():
            ready = part if held.all() else part.take(held.nonzero()[0])
            rest = None if ready is part else part.take((~held).nonzero()[0])
            ready.columns = preload.take(ready.rows)
            yield ready, self._random_steps
            if rest is None:
                return
            part = rest
        part = self._read(part)
        part.stopwatch.lap("read")
        for piece in part.pieces(self._recipe.images) if len(part) else ():
            if preload is None or preload.is_full:
                yield piece, self._recipe.steps
            elif len(piece := _run(self._fixed_steps, piece)):
                preload.keep(piece.rows, piece.columns)
                yield piece, self._random_steps

    def _read(self, part: Part) -> Part:
        for name in self._recipe.columns:
            try:
                part.columns[name] = self._cells(name, part)
            except (DataError, CorruptDataError):
                for i in range(len(part)):  # One at a time, to find the rows at fault.
                    try:
                        self._cells(name, part.take(np.array([i])))
                    except (DataError, CorruptDataError) as error:
                        part.reject(name, i, error)
                part = part.accepted()
                if not len(part):
                    break
                part.columns[name] = self._cells(name, part)
        return part

    def _cells(self, name: str, part: Part) -> Any:
        return self._source.ids(part.rows) if name == "_id" else self._source.cells(name, part.rows)

    def _write(self, part: Part, draft: Draft, renderings: Mapping[str, Rendering]) -> None:
        for name, values in part.columns.items():
            if len(part) and (
                isinstance(values, Blobs) or name in self._normalize or name in self.scalings
            ):
                part.columns[name] = part.planes(name)
        if not len(part := part.accepted()):
            return
        draft.expect(list(part.columns))
        for name, values in part.columns.items():
            if name in renderings:
                out = self._images(name, renderings[name].sizes, part, draft)
                renderings[name].to_batch(part.planes(name), part.scratch, out, part.slots)
                part.stopwatch.lap("transform")
            elif isinstance(values, Blobs):
                self._write_planes(name, values, part, draft)
            elif name in self._recipe.channels:
                self._write_values(name, [self._laid_out(name, v) for v in values], part, draft)
            else:
                self._write_values(name, values, part, draft)
        part.stopwatch.lap("write")

    def _write_planes(self, name: str, images: Blobs, part: Part, draft: Draft) -> None:
        channels, normalize = self._recipe.channels[name], self._normalize.get(name)
        if name in self._recipe.lists:
            arrays = as_arrays(images, channels, self._channels_first, normalize)
            draft.put_list(name, part.slots, arrays)
        else:
            out = self._images(name, sizes_of(images), part, draft)
            export(images, out, part.slots, self._channels_first, normalize)

    def _images(self, name: str, sizes: Ints, part: Part, draft: Draft) -> NDArray[Any]:
        """The batch's array for images of these sizes, which must all be the same."""
        channels, dtype = (
            self._recipe.channels[name],
            np.float32 if name in self._normalize else np.uint8,
        )
        for i in (0, int((sizes != sizes[0]).argmax()) // 2):
            size = sizes[i].tolist()
            shape = (channels, *size) if self._channels_first else (*size, channels)
            out = draft.array(name, int(part.rows[i]), shape, dtype)
        return out

    def _write_values(self, name: str, values: Any, part: Part, draft: Draft) -> None:
        if name in self._recipe.lists or (isinstance(values, list) and not _is_numeric(values[0])):
            draft.put_list(name, part.slots, values)
        elif isinstance(values, np.ndarray):
            draft.array(name, int(part.rows[0]), values.shape[1:], values.dtype)[part.slots] = (
                values
            )
        else:
            for slot, row, value in zip(
                part.slots.tolist(), part.rows.tolist(), values, strict=True
            ):
                array = np.asarray(value)
                draft.array(name, row, array.shape, array.dtype)[slot] = array

    def _laid_out(self, name: str, image: Any) -> Any:
        """An image that a function returned, in the framework's layout."""
        array = np.asarray(image)
        if array.ndim not in (2, 3) or np.atleast_3d(array).shape[2] > 4:
            raise DataError(
                f"A function gave {name!r} the shape {array.shape}, and images are (H, W, C) here. "
                "Adapters lay them out for their framework. Put anything else under a new key."
            )
        array = np.atleast_3d(array)
        return np.ascontiguousarray(array.transpose(2, 0, 1)) if self._channels_first else array


def _run(steps: Sequence[Step], part: Part) -> Part:
    for step in steps:
        if len(part):
            part = step(part)
    part.stopwatch.lap("transform")
    return part


def _is_numeric(value: Any) -> bool:
    numeric = isinstance(value, int | float | list | tuple) or hasattr(value, "__array__")
    return numeric and np.asarray(value).dtype.kind in "biufc"
