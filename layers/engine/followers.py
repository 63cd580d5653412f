"""Columns that follow the geometry of their sample's images. Colour leaves them alone."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchwell.layers.engine.part import Column, Part, whole_windows
from batchwell.layers.transforms import boxes
from batchwell.layers.transforms.plan import NEAREST, Plan
from batchwell.layers.transforms.render import Rendering
from batchwell.layers.transforms.warp import Warp
from batchwell.store.cells import Blobs, Ints, starts_of
from batchwell.store.columns import Boxes, Mask
from batchwell.store.columns.base import as_numpy, wrong_kind
from batchwell.store.errors import DataError
from batchwell.store.images import mask_planes, planes


@dataclass(frozen=True)
class MaskColumn:
    """In a part it is stored cells at first, then planes, or arrays after a plain function."""

    name: str
    kind: Mask
    fill: int

    def sizes(self, part: Part) -> Ints:
        """Each mask's height and width. Some may be rejected."""
        masks = part.columns[self.name]
        if not isinstance(masks, Blobs):
            arrays = [self._checked(part, i, mask) for i, mask in enumerate(masks)]
            masks = part.columns[self.name] = planes.from_arrays(arrays)
        return planes.sizes_of(masks)

    def moved(self, part: Part, plan: Plan, place: object) -> Blobs:
        """The planes that `plan` gives, in the part's scratch under `place`."""
        low, high = self.fill & 0xFF, self.fill >> 8
        plan.fill = (low, low, low) if self.kind.dtype == "uint8" else (low, high, high)
        plan.interpolation = NEAREST
        plan.warp = plan.warp and Warp(plan.warp.matrices, False, plan.fill)
        rendering = Rendering(plan)
        return rendering.to_scratch(self._planes(part, rendering.windows), part.scratch, place)

    def export(self, part: Part, out: NDArray[Any], starts: Ints) -> None:
        """Writes mask i to `out.flat[starts[i]:]`."""
        mask_planes.export(self._planes(part, whole_windows(self.sizes(part))), out, starts)

    def values(self, part: Part) -> list[Any]:
        """Each mask as an array of its own."""
        sizes = self.sizes(part)
        starts = starts_of(sizes.prod(1))
        out = np.empty(starts[-1], self.kind.dtype)
        self.export(part, out, starts)
        places = zip(pairwise(starts.tolist()), sizes.tolist(), strict=True)
        return [out[start:end].reshape(size) for (start, end), size in places]

    def _planes(self, part: Part, windows: Ints) -> Blobs:
        masks = part.columns[self.name]
        assert isinstance(masks, Blobs)
        if not planes.are_decoded(masks):
            part.stopwatch.lap("transform")
            masks = mask_planes.decode(
                masks, self.kind.dtype, windows[:, 0], part.scratch, self.name
            )
            part.stopwatch.lap("decode")
        return masks

    def _checked(self, part: Part, i: int, mask: object) -> NDArray[np.uint8]:
        try:
            return mask_planes.as_channels(self.kind.checked(mask))
        except DataError as error:
            part.reject(self.name, i, error)
            return mask_planes.as_channels(np.zeros((1, 1), self.kind.dtype))


@dataclass(frozen=True)
class BoxesColumn:
    """In a part it is stored cells, or dicts of any arrays after a plain function."""

    name: str
    kind: Boxes

    def moved(self, part: Part, plans: Iterable[Plan]) -> Column:
        """The boxes that are left after `plans`. Some samples may be rejected."""
        cells = part.columns[self.name]
        if not isinstance(cells, Blobs):
            return self._moved_dicts(part, cells, plans)
        records, starts = self.kind.unpack(cells), starts_of(cells.facts["count"])
        corners = records["boxes"].copy()
        left = boxes.move(corners, starts, plans)
        records["boxes"] = corners
        return self.kind.pack(records.compress(left), np.diff(starts_of(left)[starts]))

    def values(self, part: Part) -> list[Any]:
        """Each sample's dict of arrays."""
        cells = part.columns[self.name]
        assert isinstance(cells, Blobs)
        return self.kind.decode(cells)

    def _moved_dicts(self, part: Part, given: Iterable[Any], plans: Iterable[Plan]) -> list[Any]:
        rows: list[Any] = []
        for i, row in enumerate(given):
            try:
                rows.append(None if row is None else self._checked(row))
            except DataError as error:
                part.reject(self.name, i, error)
                rows.append(None)
        places = [np.empty((0, 4), np.float32) if row is None else row["boxes"] for row in rows]
        corners, starts = np.concatenate(places), starts_of(np.array(list(map(len, places))))
        left = boxes.move(corners, starts, plans)
        for row, (start, end) in zip(rows, pairwise(starts.tolist()), strict=True):
            if row is not None:
                row["boxes"] = corners[start:end]
                row.update({key: array[left[start:end]] for key, array in row.items()})
        return rows

    def _checked(self, row: object) -> dict[str, NDArray[Any]]:
        if not isinstance(row, Mapping) or "boxes" not in row:
            raise wrong_kind('a dict of arrays with the key "boxes"', row)
        arrays = {key: as_numpy(value) for key, value in row.items()}
        arrays["boxes"] = self.kind.places(row["boxes"])
        for key, array in arrays.items():
            if array.shape[:1] != arrays["boxes"].shape[:1]:
                raise DataError(
                    f"There are {len(arrays['boxes'])} boxes, and {key!r} has shape {array.shape}. "
                    "Geometry drops a box with its fields, so each needs a value for each box."
                )
        return arrays


Follower = MaskColumn | BoxesColumn
