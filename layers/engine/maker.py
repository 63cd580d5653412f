"""Takes a part from the source, through the transforms, into its batch."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from batchwell.layers.engine.contents import Contents
from batchwell.layers.engine.draft import Draft
from batchwell.layers.engine.layout import Layout
from batchwell.layers.engine.part import Part
from batchwell.layers.engine.preload import Preload
from batchwell.layers.engine.reader import Reader
from batchwell.layers.engine.recipe import Recipe
from batchwell.layers.engine.steps import Cut, Move, Step
from batchwell.store.columns import Array

_WAVEFORM = Array("float32", (None, None))


class Maker:
    """Safe across threads, so all producers share one."""

    def __init__(
        self,
        reader: Reader,
        contents: Contents,
        recipe: Recipe,
        preload: Preload | None,
        layout: Layout,
    ) -> None:
        self._reader, self._preload, self._layout = reader, preload, layout
        self._steps, (self._fixed_steps, self._random_steps) = recipe.steps, recipe.split_at_chance
        self._keys, self._pictures = [*contents.kinds, *contents.original_sizes], contents.pictures
        self._decoders: dict[str, Any] = {
            name: kind.decode_for_loading
            for name, kind in contents.kinds.items()
            if name not in [*contents.images, *contents.followers, *contents.recordings]
        }
        self._clips, self._has_clips = recipe.clips, bool(contents.clips)
        cut = [name for step in self._fixed_steps if isinstance(step, Cut) for name in step.columns]
        self._waveforms = [name for name in cut if name not in self._clips]
        self._uncut = [name for name in contents.recordings if name not in cut]
        """The recordings that are still readers after the fixed steps, and so are not preloaded."""

    def make(self, part: Part, draft: Draft) -> None:
        part.clips = self._clips
        for alike in self._reader.by_nulls(part):
            for piece, steps in self._loaded(alike):
                self._finish(piece, steps, draft)

    def _finish(self, part: Part, steps: Sequence[Step], draft: Draft) -> None:
        part.columns = {name: self._decoded(part, name) for name in self._keys}
        last = steps[-1] if steps else None
        if not (isinstance(last, Move) and self._layout.takes_planes_of(last)):
            self._layout.write(_run(steps, part), draft, {})
        elif len(part := _run(steps[:-1], part)):
            part, renderings = last.prepare(part)
            self._layout.write(part, draft, renderings)

    def _decoded(self, part: Part, name: str) -> Any:
        """Images, masks and 2D boxes stay as they are, for the steps to decode what they need."""
        if name in part.nulls:
            return [None] * len(part)
        cells = part.columns[name]
        return self._decoders[name](cells) if name in self._decoders else cells

    def _loaded(self, part: Part) -> Iterator[tuple[Part, Sequence[Step]]]:
        """Pieces of the part with their cells, each with the steps that it has left."""
        preload = self._preload
        if preload and (held := preload.holds(part.rows)).any():
            ready = part if held.all() else part.take(held.nonzero()[0])
            self._recall(ready, preload)
            yield from ((piece, self._random_steps) for piece in self._pieces(ready))
            if ready is part:
                return
            part = part.take((~held).nonzero()[0])
        part = self._reader.read(part)
        part.stopwatch.lap("read")
        for piece in self._pieces(part) if len(part) else ():
            if preload is None or preload.is_full or piece.columns.keys() <= set(self._uncut):
                yield piece, self._steps
            elif len(piece := _run(self._fixed_steps, piece)):
                self._keep(piece, preload)
                yield piece, self._random_steps

    def _pieces(self, part: Part) -> Iterator[Part]:
        if self._has_clips:  # One alone may take hundreds of megabytes before it is resized.
            return (part.take(np.array([i])) for i in range(len(part)))
        return part.pieces(self._pictures)

    def _keep(self, part: Part, preload: Preload) -> None:
        cells: dict[str, Any] = {n: c for n, c in part.columns.items() if n not in self._uncut}
        for name in cells.keys() & self._waveforms:
            cells[name] = _WAVEFORM.encode(cells[name])
        preload.keep(part.rows, cells)

    def _recall(self, part: Part, preload: Preload) -> None:
        names = {name for name in self._keys if name not in part.nulls}
        cells = preload.take(part.rows, names.difference(self._uncut))
        for name in names.intersection(self._waveforms):
            cells[name] = _WAVEFORM.decode(cells[name])
        for name in names.intersection(self._uncut):
            cells[name] = self._reader.recordings(name, part)
        part.columns = cells


def _run(steps: Sequence[Step], part: Part) -> Part:
    for step in steps:
        if len(part):
            part = step(part)
    part.stopwatch.lap("transform")
    return part
