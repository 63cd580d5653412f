"""Writes finished samples into their batch, in the form that a delivery asks for."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwell.layers.engine.delivery import Delivery
from batchwell.layers.engine.draft import Draft
from batchwell.layers.engine.part import Part
from batchwell.layers.engine.recipe import Recipe
from batchwell.layers.engine.steps import Move
from batchwell.layers.transforms.export import as_arrays, export
from batchwell.layers.transforms.render import Rendering
from batchwell.store.cells import Blobs, Ints
from batchwell.store.errors import DataError
from batchwell.store.images.planes import sizes_of


class Layout:
    """Has no state that changes, so all producers share one."""

    def __init__(self, recipe: Recipe, delivery: Delivery) -> None:
        self._recipe, self._channels_first = recipe, delivery.channels_first
        self.scalings = {
            name: normalize.scaling(recipe.channels[name])
            for name, normalize in recipe.normalize.items()
            if delivery.gpu is not None and name not in recipe.lists
        }
        self._normalize = {n: t for n, t in recipe.normalize.items() if n not in self.scalings}

    def takes_planes_of(self, move: Move) -> bool:
        """Whether the batch is just the planes that `move` makes, so that it can render there."""
        return (
            self._channels_first
            and dict.fromkeys(move.columns, 3) == self._recipe.channels
            and not self._normalize
            and self._recipe.lists.isdisjoint(move.columns)
        )

    def write(self, part: Part, draft: Draft, renderings: Mapping[str, Rendering]) -> None:
        """`renderings` are the geometry that some columns have yet to get."""
        for name, values in part.columns.items() if len(part) else ():
            if isinstance(values, Blobs) or name in self._recipe.normalize:
                part.columns[name] = part.planes(name)
        if not len(part := part.accepted()):
            return
        draft.expect(part.slots, part.rows, list(part.columns))
        for name, rendering in renderings.items():
            out = self._images(name, rendering.sizes, part.slots, draft)
            rendering.to_batch(part.planes(name), part.scratch, out, part.slots)
        part.stopwatch.lap("transform")
        for name, values in part.columns.items():
            if name not in renderings:
                self._write_column(name, values, part.slots, draft)
        part.stopwatch.lap("write")

    def _write_column(self, name: str, values: Any, slots: Ints, draft: Draft) -> None:
        is_list, normalize = name in self._recipe.lists, self._normalize.get(name)
        if isinstance(values, Blobs) and is_list:
            channels = self._recipe.channels[name]
            draft.put(name, slots, as_arrays(values, channels, self._channels_first, normalize))
        elif isinstance(values, Blobs):
            out = self._images(name, sizes_of(values), slots, draft)
            export(values, out, slots, self._channels_first, normalize)
        elif isinstance(values, np.ndarray) and not is_list:
            draft.array(name, int(slots[0]), values.shape[1:], values.dtype)[slots] = values
        else:
            if name in self._recipe.channels:
                values = [self._laid_out(name, image) for image in values]
            if is_list and self._recipe.has_functions:  # It may return a view, or a constant.
                values = [v.copy() if isinstance(v, np.ndarray) else v for v in values]
            draft.put(name, slots, values)

    def _images(self, name: str, sizes: Ints, slots: Ints, draft: Draft) -> NDArray[Any]:
        """The batch's array for images of these sizes, which must all be the same."""
        channels = self._recipe.channels[name]
        dtype = np.float32 if name in self._normalize else np.uint8
        first_to_differ = int((sizes != sizes[0]).argmax()) // 2
        for i in (0, first_to_differ):
            size = sizes[i].tolist()
            shape = (channels, *size) if self._channels_first else (*size, channels)
            out = draft.array(name, int(slots[i]), shape, dtype)
        return out

    def _laid_out(self, name: str, image: Any) -> NDArray[Any]:
        """An image that a function returned, in the framework's layout."""
        array = np.asarray(image)
        if array.ndim not in (2, 3) or np.atleast_3d(array).shape[2] > 4:
            raise DataError(
                f"A function gave {name!r} the shape {array.shape}, and images are (H, W, C) here. "
                "Adapters lay them out for their framework. Put anything else under a new key."
            )
        array = np.atleast_3d(array)
        return array.transpose(2, 0, 1) if self._channels_first else array
