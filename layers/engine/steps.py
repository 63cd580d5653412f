"""The steps that a list of transforms comes to. Each takes a part, and gives what is left of it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, Protocol, TypeAlias, cast

import numpy as np

from batchwell.layers.draws import subkeys, uniforms
from batchwell.layers.engine.followers import BoxesColumn, Follower, MaskColumn
from batchwell.layers.engine.part import Column, Part
from batchwell.layers.transforms.clips import Clip
from batchwell.layers.transforms.colour import Colour
from batchwell.layers.transforms.export import Export
from batchwell.layers.transforms.frames import frames_of, per_frame, regrouped
from batchwell.layers.transforms.geometry import Geometry
from batchwell.layers.transforms.plan import Plan
from batchwell.layers.transforms.render import Rendering
from batchwell.store.cells import Blobs, Ints
from batchwell.store.errors import CorruptDataError, DataError, OptionError, TransformError, suggest
from batchwell.store.media.readers import VideoReader

Function: TypeAlias = Callable[[dict[str, Any], np.random.Generator], Mapping[str, Any]]


class OnColumns(Protocol):
    @property
    def columns(self) -> Sequence[str]: ...
    @property
    def named(self) -> bool: ...


def present(part: Part, step: OnColumns) -> Sequence[str]:
    """The step's columns, less nulls. A function may have dropped one, or not made a named one."""
    missing = [name for name in step.columns if name not in part.columns and name not in part.nulls]
    if missing and (step.named or len(missing) == len(step.columns)):
        hint = suggest(missing[0], part.columns)
        raise OptionError(f"A transform needs {missing[0]!r}, which the sample lacks. {hint}")
    return [name for name in step.columns if name in part.columns and name not in part.nulls]


@dataclass(frozen=True, eq=False)
class Cut:
    """Decodes clips, for a part of one sample. Video becomes planes, and audio an array."""

    columns: Sequence[str]
    named: bool
    number: int
    transform: Clip
    kinds: Mapping[str, Any]

    def __call__(self, part: Part) -> Part:
        readers = {name: cast(Any, part.columns[name])[0] for name in present(part, self)}
        for name, reader in readers.items():
            if not isinstance(reader, self.kinds[name].reader):
                raise OptionError(f"A function replaced {name!r}, so put {self.transform} first.")
        if not readers:
            return part
        draw = uniforms(subkeys(part.keys, self.number), 1).item()
        part.stopwatch.lap("transform")
        try:
            for name in readers:  # Opened one by one, so that an error names its own column.
                len(readers[name])
            start = self.transform.start(list(readers.values()), draw)
            for name in readers:
                part.columns[name] = self._clip(readers[name], start, part, name)
        except (DataError, CorruptDataError) as error:
            cause = str(error).removeprefix(f"{readers[name].place}: ")
            part.reject(name, 0, type(error)(cause))
        part.stopwatch.lap("decode")
        return part.accepted()

    def _clip(self, reader: Any, start: float, part: Part, name: str) -> Column:
        if isinstance(reader, VideoReader):
            return self.transform.video(reader, start, part.scratch, (self, name))
        return [self.transform.audio(reader, start)]


@dataclass(frozen=True, eq=False)
class Move:
    """Geometry that fits one plan, numbered by place in the list. With none, it is a copy."""

    columns: Sequence[str]
    named: bool = False
    transforms: Sequence[tuple[int, Geometry]] = ()
    followers: Mapping[str, Follower] = field(default_factory=dict)
    """Those of the loader's columns that are masks or boxes."""

    @cached_property
    def images(self) -> list[str]:
        return [name for name in self.columns if name not in self.followers]

    def __call__(self, part: Part) -> Part:
        part, renderings = self.prepare(part)
        for name, rendering in renderings.items():
            part.columns[name] = rendering.to_scratch(part.planes(name), part.scratch, (self, name))
        return part

    def prepare(self, part: Part) -> tuple[Part, dict[str, Rendering]]:
        """Moves masks and boxes, and decodes what images need. The caller renders those."""
        columns = present(part, self)
        sizes = self._sizes(part, columns)
        plans = {name: self._plan(part, name, sizes[name], self.transforms) for name in sizes}
        renderings = {n: Rendering(plan) for n, plan in plans.items() if n not in self.followers}
        ready: dict[str, Column] = {}
        for name in columns:
            follower = self.followers.get(name)
            if part.rejected:
                break
            if isinstance(follower, BoxesColumn):
                ready[name] = follower.moved(part, self._single_plans(part, name, sizes))
            elif isinstance(follower, MaskColumn):
                ready[name] = follower.moved(part, plans[name], (self, name))
            else:
                ready[name] = part.planes(name, renderings[name].windows)
        if part.rejected:
            part = part.accepted()
            return self.prepare(part) if len(part) else (part, {})
        part.columns |= ready
        return part, renderings

    def _sizes(self, part: Part, columns: Sequence[str]) -> dict[str, Ints]:
        """The sizes of the images and masks, which must agree if they are to move."""
        sizes = {}
        for name in columns:
            if not isinstance(follower := self.followers.get(name), BoxesColumn):
                sizes[name] = follower.sizes(part) if follower else part.sizes(name)
        for pair in pairwise(sizes) if self.transforms and not part.rejected else ():
            for i in (sizes[pair[0]] != sizes[pair[1]]).any(1).nonzero()[0].tolist():
                found = " and ".join(f"{name!r} is {sizes[name][i].tolist()}" for name in pair)
                raise OptionError(
                    f"In row {part.rows[i]}, {found}, so {self.transforms[0][1]} cannot move them "
                    "together. Give it on= for each."
                )
        return sizes

    def _plan(
        self, part: Part, name: str, sizes: Ints, transforms: Sequence[tuple[int, Geometry]]
    ) -> Plan:
        plan = Plan(sizes, partial(part.reject, name))
        for number, transform in transforms:
            transform.plan(plan, subkeys(part.keys, number))
        return plan

    def _single_plans(self, part: Part, name: str, sizes: Mapping[str, Ints]) -> Iterator[Plan]:
        """A plan for each transform, so that boxes round alike wherever preloading cuts a step."""
        if not sizes:
            raise OptionError(
                f"In row {part.rows[0]}, {name!r} has no image or mask to move with. "
                "Keep one in the sample, and filter out the rows where it is null."
            )
        size = next(iter(sizes.values()))
        for transform in self.transforms:
            yield (plan := self._plan(part, name, size, [transform]))
            size = plan.length


@dataclass(frozen=True)
class Recolour:
    """Comes after a `Move` of its columns, so it changes only the part's own copy."""

    columns: Sequence[str]
    named: bool
    number: int
    transform: Colour

    def __call__(self, part: Part) -> Part:
        for name in present(part, self):
            images = part.planes(name)
            if self.transform.adds_colour and (images.facts["channels"] == 1).any():
                copy = Rendering(Plan(part.sizes(name), partial(part.reject, name)))
                images = copy.to_scratch(images, part.scratch, (self.number, name), in_colour=True)
            frames, keys = frames_of(images), per_frame(subkeys(part.keys, self.number), images)
            self.transform.apply(frames, keys, part.scratch)
            part.columns[name] = regrouped(frames, images)
        return part


@dataclass(frozen=True)
class Scale:
    """A `Normalize` and its erasings, before a function. Final ones are part of writing."""

    columns: Sequence[str]
    named: bool
    export: Export

    def __call__(self, part: Part) -> Part:
        for name in present(part, self):
            part.columns[name] = self.export.arrays(part.planes(name), part.keys)
        return part.accepted()


@dataclass(frozen=True)
class PerSample:
    """The user's own code, which takes each sample as a dict of numpy values."""

    channels: Mapping[str, int]
    followers: Mapping[str, Follower]
    number: int

    def __call__(self, part: Part) -> Part:
        columns = {name: self._values(part, name) for name in part.columns}
        results: list[Mapping[str, Any]] = []
        keys = subkeys(part.keys, self.number).tolist()
        good = [i for i in range(len(part)) if i not in part.rejected]
        work = [({name: values[i] for name, values in columns.items()}, keys[i]) for i in good]
        for i, result in zip(good, self._outcomes(part, work), strict=True):
            if isinstance(result, Exception):
                failure = TransformError(f"{self._name} raised {type(result).__name__}: {result}")
                failure.__cause__ = result
                part.reject(None, i, failure)
                continue
            self._check(result, results[0] if results else result)
            results.append(dict(result))
        part.columns = {}
        part = part.accepted()
        part.columns = {
            name: [r[name] for r in results] for name in (results[0] if results else ())
        }
        part.nulls = frozenset(
            name for name in part.columns if all(result[name] is None for result in results)
        ).intersection(part.nulls)
        return part

    def _values(self, part: Part, name: str) -> Any:
        if not isinstance(values := part.columns[name], Blobs):
            return values
        if name in self.followers:
            return self.followers[name].values(part)
        return Export(self.channels[name]).arrays(part.planes(name), part.keys)

    def _outcomes(
        self, part: Part, work: list[tuple[dict[str, Any], int]]
    ) -> Iterable[Mapping[str, Any] | Exception]:
        """For each sample and its key, the new sample or what was raised."""
        raise NotImplementedError

    @property
    def _name(self) -> str:
        raise NotImplementedError

    def _check(self, result: object, first: Mapping[str, Any]) -> None:
        if not isinstance(result, Mapping):
            raise TransformError(
                f"{self._name} must return the sample, not {type(result).__name__}."
            )
        if result.keys() != first.keys():
            raise TransformError(
                f"{self._name} returned the keys {list(first)}, then {list(result)}."
            )


@dataclass(frozen=True)
class Call(PerSample):
    """A plain function, called on each sample with a generator that is that sample's own."""

    function: Function

    def _outcomes(
        self, part: Part, work: list[tuple[dict[str, Any], int]]
    ) -> Iterable[Mapping[str, Any] | Exception]:
        for sample, key in work:
            try:
                yield self.function(sample, np.random.Generator(np.random.PCG64(key)))
            except Exception as error:
                yield error

    @property
    def _name(self) -> str:
        return f"The function {getattr(self.function, '__name__', self.function)}"


Step: TypeAlias = Cut | Move | Recolour | Scale | PerSample
