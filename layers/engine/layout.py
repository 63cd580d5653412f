"""Writes finished samples into their batch, in the form that a delivery asks for."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from batchwell.layers.engine.contents import Contents, Forms
from batchwell.layers.engine.delivery import Delivery, copied
from batchwell.layers.engine.draft import Draft, Shape
from batchwell.layers.engine.followers import MaskColumn
from batchwell.layers.engine.part import Part
from batchwell.layers.engine.recipe import Recipe
from batchwell.layers.engine.steps import Move
from batchwell.layers.transforms.export import HeldImage, as_arrays, export
from batchwell.layers.transforms.render import Rendering
from batchwell.store.cells import Blobs, Ints
from batchwell.store.errors import DataError
from batchwell.store.images.planes import sizes_of


class Layout:
    """Has no state that changes, so all producers share one."""

    def __init__(
        self, contents: Contents, recipe: Recipe, forms: Forms, delivery: Delivery
    ) -> None:
        self._recipe, self._channels_first = recipe, delivery.channels_first
        self._followers, self._uneven = contents.followers, forms.uneven
        # Padding is zero after Normalize, so a padded image cannot leave that to the device.
        self.scalings = {
            name: normalize.scaling(recipe.channels[name])
            for name, normalize in recipe.normalize.items()
            if delivery.gpu is not None and name not in forms.uneven
        }
        self._normalize = {n: t for n, t in recipe.normalize.items() if n not in self.scalings}
        self.padded = {
            name: replace(padding, axes=(1, 2))
            if name in recipe.channels and self._channels_first
            else padding
            for name, padding in forms.padded.items()
        }

    def takes_planes_of(self, move: Move) -> bool:
        """Whether the batch's images are just the planes that `move` makes, so it renders there."""
        return (
            self._channels_first
            and dict.fromkeys(move.images, 3) == self._recipe.channels
            and not self._normalize
            and self._uneven.isdisjoint(move.images)
        )

    def write(self, part: Part, draft: Draft, renderings: Mapping[str, Rendering]) -> None:
        """`renderings` are the geometry that some columns have yet to get."""
        for name in part.columns if len(part) else ():
            if name not in part.nulls:
                part.columns[name] = self._ready(part, name)
        if part.rejected and renderings:  # They were planned for all the samples.
            for name, rendering in renderings.items():
                part.columns[name] = rendering.to_scratch(
                    part.planes(name), part.scratch, (self, name)
                )
            renderings = {}
        if not len(part := part.accepted()):
            return
        draft.expect(part.slots, part.rows, list(part.columns))
        for name, rendering in renderings.items():
            out = self._images(name, rendering.sizes, part.slots, draft)
            rendering.to_batch(part.planes(name), part.scratch, out, part.slots)
        part.stopwatch.lap("transform")
        for name in part.columns:
            if name not in renderings:
                self._write_column(part, name, draft)
        part.stopwatch.lap("write")

    def _ready(self, part: Part, name: str) -> Any:
        """The column once it has had its last chance to reject a sample."""
        values: Any = part.columns[name]
        follower = self._followers.get(name)
        if follower and isinstance(values, Blobs):
            values = follower.values(part) if name in self._uneven else values
        elif isinstance(values, Blobs) or name in self._recipe.normalize:
            values = part.planes(name)
            values = self._listed(name, values) if name in self._uneven else values
        elif self._recipe.has_functions:
            if name in self._recipe.channels:
                values = [self._laid_out(name, image) for image in values]
            if name in self._uneven:  # A function may return a view, or a constant.
                values = copied(values)
        for i, value in enumerate(values if name in self.padded else ()):
            try:
                self.padded[name].check(value)
            except DataError as error:
                part.reject(name, i, error)
        return values

    def _listed(self, name: str, images: Blobs) -> list[Any]:
        channels = self._recipe.channels[name]
        manner = self._channels_first, self._normalize.get(name)
        if name not in self.padded:
            return as_arrays(images, channels, *manner)
        return [HeldImage(planar, *manner) for planar in as_arrays(images, channels, True, None)]

    def _write_column(self, part: Part, name: str, draft: Draft) -> None:
        values, slots, follower = part.columns[name], part.slots, self._followers.get(name)
        if isinstance(values, Blobs) and isinstance(follower, MaskColumn):
            out = _array(draft, name, slots, sizes_of(values), follower.kind.dtype)
            follower.export(part, out, slots * out[0].size)
        elif isinstance(values, Blobs):
            out = self._images(name, sizes_of(values), slots, draft)
            export(values, out, slots, self._channels_first, self._normalize.get(name))
        elif isinstance(values, np.ndarray) and name not in self._uneven:
            draft.array(name, int(slots[0]), values.shape[1:], values.dtype)[slots] = values
        else:
            draft.put(name, slots, values)

    def _images(self, name: str, sizes: Ints, slots: Ints, draft: Draft) -> NDArray[Any]:
        channels = (self._recipe.channels[name],)
        around = (channels, ()) if self._channels_first else ((), channels)
        dtype = np.float32 if name in self._normalize else np.uint8
        return _array(draft, name, slots, sizes, dtype, *around)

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


def _array(
    draft: Draft,
    name: str,
    slots: Ints,
    sizes: Ints,
    dtype: DTypeLike,
    before: Shape = (),
    after: Shape = (),
) -> NDArray[Any]:
    """The batch's array for pictures of these sizes, which must all be the same."""
    first_to_differ = int((sizes != sizes[0]).argmax()) // 2
    for i in sorted({0, first_to_differ}):
        out = draft.array(name, int(slots[i]), (*before, *sizes[i].tolist(), *after), dtype)
    return out
