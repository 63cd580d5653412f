"""The steps that a list of transforms comes to. Each takes a part, and gives what is left of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from batchwell.layers.draws import subkeys
from batchwell.layers.engine.part import Part
from batchwell.layers.transforms.colour import Colour, Normalize
from batchwell.layers.transforms.export import as_arrays
from batchwell.layers.transforms.geometry import Geometry
from batchwell.layers.transforms.plan import Plan
from batchwell.layers.transforms.render import Rendering
from batchwell.store.cells import Blobs
from batchwell.store.errors import OptionError, TransformError, suggest

Function: TypeAlias = Callable[[dict[str, Any], np.random.Generator], Mapping[str, Any]]


def _present(part: Part, step: "Move | Recolour | Scale") -> Sequence[str]:
    """The step's columns. A function may have dropped one, or not made one that is named."""
    missing = [name for name in step.columns if name not in part.columns]
    if missing and (step.named or len(missing) == len(step.columns)):
        hint = suggest(missing[0], part.columns)
        raise OptionError(f"A transform needs {missing[0]!r}, which the sample lacks. {hint}")
    return [name for name in step.columns if name in part.columns]


@dataclass(frozen=True, eq=False)
class Move:
    """Geometry that fits one plan, numbered by place in the list. With none, it is a copy."""

    columns: Sequence[str]
    named: bool = False
    transforms: Sequence[tuple[int, Geometry]] = ()

    def __call__(self, part: Part) -> Part:
        part, renderings = self.prepare(part)
        for name, rendering in renderings.items():
            part.columns[name] = rendering.to_scratch(part.planes(name), part.scratch, (self, name))
        return part

    def prepare(self, part: Part) -> tuple[Part, dict[str, Rendering]]:
        """Plans each column, and decodes what its plan needs. Rendering is left to the caller."""
        columns = _present(part, self)
        sizes = {name: part.sizes(name) for name in columns}
        for name in columns[1:] if self.transforms else ():
            for i in (sizes[name] != sizes[columns[0]]).any(1).nonzero()[0].tolist():
                found = " and ".join(f"{n!r} is {sizes[n][i].tolist()}" for n in (columns[0], name))
                raise OptionError(
                    f"In row {part.rows[i]}, {found}, so {self.transforms[0][1]} cannot move them "
                    "together. Give it on= for each."
                )
        renderings = {}
        for name in columns:
            plan = Plan(sizes[name], partial(part.reject, name))
            for number, transform in self.transforms:
                transform.plan(plan, subkeys(part.keys, number))
            renderings[name] = Rendering(plan)
        images = {n: part.planes(n, r.windows) for n, r in renderings.items() if not part.rejected}
        if part.rejected:
            part = part.accepted()
            return self.prepare(part) if len(part) else (part, {})
        part.columns |= images
        return part, renderings


@dataclass(frozen=True)
class Recolour:
    """Comes after a `Move` of its columns, so it changes only the part's own copy."""

    columns: Sequence[str]
    named: bool
    number: int
    transform: Colour

    def __call__(self, part: Part) -> Part:
        for name in _present(part, self):
            self.transform.apply(part.planes(name), subkeys(part.keys, self.number))
        return part


@dataclass(frozen=True)
class Scale:
    """A `Normalize` that a function follows. A final one is part of writing the batch."""

    columns: Sequence[str]
    named: bool
    channels: Mapping[str, int]
    transform: Normalize

    def __call__(self, part: Part) -> Part:
        for name in _present(part, self):
            part.columns[name] = as_arrays(
                part.planes(name), self.channels[name], False, self.transform
            )
        return part.accepted()


@dataclass(frozen=True)
class Call:
    """A plain function, called on each sample with a generator that is that sample's own."""

    channels: Mapping[str, int]
    number: int
    function: Function

    def __call__(self, part: Part) -> Part:
        columns = {
            name: as_arrays(part.planes(name), self.channels[name], False, None)
            if isinstance(values, Blobs)
            else values
            for name, values in part.columns.items()
        }
        results: list[Mapping[str, Any]] = []
        for i, key in enumerate(subkeys(part.keys, self.number).tolist()):
            if i in part.rejected:
                continue
            sample = {name: values[i] for name, values in columns.items()}
            try:
                result = self.function(sample, np.random.Generator(np.random.PCG64(key)))
            except Exception as error:
                failure = TransformError(f"{self._name} raised {type(error).__name__}: {error}")
                failure.__cause__ = error
                part.reject(None, i, failure)
                continue
            self._check(result, results[0] if results else result)
            results.append(dict(result))
        part.columns = {}
        part = part.accepted()
        part.columns = {
            name: [r[name] for r in results] for name in (results[0] if results else ())
        }
        return part

    @property
    def _name(self) -> str:
        return f"The function {getattr(self.function, '__name__', self.function)}"

    def _check(self, result: object, first: Mapping[str, Any]) -> None:
        if not isinstance(result, Mapping):
            raise TransformError(
                f"{self._name} must return the sample, not {type(result).__name__}."
            )
        if result.keys() != first.keys():
            raise TransformError(
                f"{self._name} returned the keys {list(first)}, then {list(result)}."
            )


Step: TypeAlias = Move | Recolour | Scale | Call
