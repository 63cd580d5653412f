"""Writes finished samples into their batch, in the form that a delivery asks for."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from batchwell.layers.draws import Keys
from batchwell.layers.engine.contents import Contents, Forms
from batchwell.layers.engine.delivery import Batch, Delivery, copied
from batchwell.layers.engine.draft import Draft
from batchwell.layers.engine.followers import MaskColumn
from batchwell.layers.engine.padding import Take
from batchwell.layers.engine.part import Part
from batchwell.layers.engine.recipe import Recipe
from batchwell.layers.engine.steps import Move
from batchwell.layers.transforms.export import Export
from batchwell.layers.transforms.render import Rendering
from batchwell.store.cells import Blobs, Ints
from batchwell.store.errors import DataError, OptionError
from batchwell.store.images.planes import sizes_of


class Layout:
    """Has no state that changes, so all producers share one."""

    def __init__(
        self, contents: Contents, recipe: Recipe, forms: Forms, delivery: Delivery
    ) -> None:
        self._recipe, self._channels_first = recipe, delivery.channels_first
        self._followers, self._uneven = contents.followers, forms.uneven
        self.scalings, self.padded = {}, dict(forms.padded)
        self._mixer, self._mixed = recipe.mixer, dict[str, Export]()
        self._exports: dict[str, Export] = {}
        for name, channels in recipe.channels.items():
            plain = Export(channels, self._channels_first)
            export = recipe.normalized.get(name, plain)
            if export.normalize:
                export = replace(
                    export, channels_first=self._channels_first, precision=delivery.precision
                )
            if self._mixer and name in self._mixer.columns:
                self._mixed[name], export = export, Export(channels, channels_first=True)
            # Padding and erasing come after Normalize, so then the device cannot be left to do it.
            is_last = name not in forms.uneven and not export.erasings
            if export.normalize and is_last and delivery.gpu is not None:
                self.scalings[name], export = export.normalize.scaling(channels), plain
            self._exports[name] = export
            if name in self.padded and self._channels_first:
                axes = (0, 2, 3) if name in recipe.clips else (1, 2)
                self.padded[name] = replace(self.padded[name], axes=axes)
        if self._mixer and (uneven := forms.uneven & {*self._mixed, self._mixer.labels}):
            raise OptionError(
                f"{self._mixer.transform} needs {min(uneven)!r} stacked, not ragged or padded."
            )

    def mixed(self, batch: Batch, keys: Keys, cuts: list[int], take: Take) -> Batch:
        """A job's finished rows after any MixUp or CutMix. `cuts` divide them into batches."""
        return self._mixer.mix(batch, keys, cuts, self._mixed, take) if self._mixer else batch

    def takes_planes_of(self, move: Move) -> bool:
        """Whether the batch's images are just the planes that `move` makes, so it renders there."""
        planes = dict.fromkeys(move.images, Export(3, channels_first=True))
        return planes == self._exports and self._uneven.isdisjoint(move.images)

    def write(self, part: Part, draft: Draft, renderings: Mapping[str, Rendering]) -> None:
        """`renderings` are the geometry that some columns have yet to get."""
        if self._mixer and len(part):
            self._mixer.check(part)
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
            shapes = self._exports[name].shapes(part.planes(name), rendering.sizes)
            out = _array(draft, name, part.slots, shapes, np.uint8)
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
        elif isinstance(values, Blobs) or name in self._recipe.normalized or name in self._mixed:
            values, export = part.planes(name), self._exports[name]
            if name in self._uneven:
                values = (export.held if name in self.padded else export.arrays)(values, part.keys)
        elif self._recipe.has_functions:
            if name in self._recipe.channels:
                values = [self._laid_out(name, image, name in part.clips) for image in values]
            if name in self._uneven:  # A function may return a view, or a constant.
                values = copied(values)
        for i, value in enumerate(values if name in self.padded else ()):
            try:
                self.padded[name].check(value)
            except DataError as error:
                part.reject(name, i, error)
        return values

    def _write_column(self, part: Part, name: str, draft: Draft) -> None:
        values, slots, follower = part.columns[name], part.slots, self._followers.get(name)
        if isinstance(values, Blobs) and isinstance(follower, MaskColumn):
            out = _array(draft, name, slots, sizes_of(values), follower.kind.dtype)
            follower.export(part, out, slots * out[0].size)
        elif isinstance(values, Blobs):
            export = self._exports[name]
            out = _array(draft, name, slots, export.shapes(values), export.dtype)
            export.write(values, part.keys, out, slots)
        elif isinstance(values, np.ndarray) and name not in self._uneven:
            first, end = int(slots[0]), int(slots[-1]) + 1  # They ascend, mostly without gaps.
            out = draft.array(name, first, values.shape[1:], values.dtype)
            out[slice(first, end) if end - first == len(slots) else slots] = values
        else:
            draft.put(name, slots, values)

    def _laid_out(self, name: str, image: Any, is_clip: bool) -> NDArray[Any]:
        """An image or a clip that a function returned, in the framework's layout."""
        given = np.asarray(image)
        array = given[..., None] if given.ndim == 2 + is_clip else given
        if array.ndim != 3 + is_clip or array.shape[-1] > 4:
            rule = "clips are (T, H, W, C)" if is_clip else "images are (H, W, C)"
            raise DataError(
                f"A function gave {name!r} the shape {given.shape}, and {rule} here. "
                "Adapters lay them out for their framework. Put anything else under a new key."
            )
        return np.moveaxis(array, -1, -3) if self._channels_first else array


def _array(draft: Draft, name: str, slots: Ints, shapes: Ints, dtype: DTypeLike) -> NDArray[Any]:
    """The batch's array for samples of these shapes, which must all be the same."""
    first_to_differ = int((shapes != shapes[0]).argmax()) // shapes.shape[1]
    for i in sorted({0, first_to_differ}):
        out = draft.array(name, int(slots[i]), tuple(shapes[i].tolist()), dtype)
    return out
