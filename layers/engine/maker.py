"""Takes a part from the source, through the transforms, into its batch."""

from collections.abc import Iterator, Sequence
from typing import Any

from batchwell.layers.engine.contents import Contents
from batchwell.layers.engine.draft import Draft
from batchwell.layers.engine.layout import Layout
from batchwell.layers.engine.part import Part
from batchwell.layers.engine.preload import Preload
from batchwell.layers.engine.reader import Reader
from batchwell.layers.engine.recipe import Recipe
from batchwell.layers.engine.steps import Move, Step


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
            if name not in contents.images and name not in contents.followers
        }

    def make(self, part: Part, draft: Draft) -> None:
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
            ready.columns = preload.take(ready.rows, (n for n in self._keys if n not in part.nulls))
            yield from ((piece, self._random_steps) for piece in ready.pieces(self._pictures))
            if ready is part:
                return
            part = part.take((~held).nonzero()[0])
        part = self._reader.read(part)
        part.stopwatch.lap("read")
        for piece in part.pieces(self._pictures) if len(part) else ():
            if preload is None or preload.is_full or not piece.columns:
                yield piece, self._steps
            elif len(piece := _run(self._fixed_steps, piece)):
                preload.keep(piece.rows, piece.columns)
                yield piece, self._random_steps


def _run(steps: Sequence[Step], part: Part) -> Part:
    for step in steps:
        if len(part):
            part = step(part)
    part.stopwatch.lap("transform")
    return part
