"""Takes a part from the source, through the transforms, into its batch."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from batchwell.layers.engine.draft import Draft
from batchwell.layers.engine.layout import Layout
from batchwell.layers.engine.part import Part
from batchwell.layers.engine.preload import Preload
from batchwell.layers.engine.recipe import Recipe
from batchwell.layers.engine.steps import Move, Step
from batchwell.store.errors import CorruptDataError, DataError
from batchwell.store.source import Source


class Maker:
    """Safe across threads, so all producers share one."""

    def __init__(
        self, source: Source, recipe: Recipe, preload: Preload | None, layout: Layout
    ) -> None:
        self._source, self._recipe, self._preload, self._layout = source, recipe, preload, layout
        self._fixed_steps, self._random_steps = recipe.split_at_chance
        self._decoders: dict[str, Any] = {
            name: kind.decode
            for name, kind in source.schema.items()
            if name in recipe.columns and name not in recipe.images
        }

    def make(self, part: Part, draft: Draft) -> None:
        for piece, steps in self._loaded(part):
            for name, decode in self._decoders.items():
                piece.columns[name] = decode(piece.columns[name])
            last = steps[-1] if steps else None
            if not (isinstance(last, Move) and self._layout.takes_planes_of(last)):
                self._layout.write(_run(steps, piece), draft, {})
            elif len(piece := _run(steps[:-1], piece)):
                piece, renderings = last.prepare(piece)
                self._layout.write(piece, draft, renderings)

    def _loaded(self, part: Part) -> Iterator[tuple[Part, Sequence[Step]]]:
        """Pieces of the part with their columns filled, each with the steps that it has left."""
        preload = self._preload
        if preload and (held := preload.holds(part.rows)).any():
            ready = part if held.all() else part.take(held.nonzero()[0])
            ready.columns = preload.take(ready.rows)
            yield from ((piece, self._random_steps) for piece in ready.pieces(self._recipe.images))
            if ready is part:
                return
            part = part.take((~held).nonzero()[0])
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
                if not len(part := part.accepted()):
                    break
                part.columns[name] = self._cells(name, part)
        return part

    def _cells(self, name: str, part: Part) -> Any:
        return self._source.ids(part.rows) if name == "_id" else self._source.cells(name, part.rows)


def _run(steps: Sequence[Step], part: Part) -> Part:
    for step in steps:
        if len(part):
            part = step(part)
    part.stopwatch.lap("transform")
    return part
