"""Checks a loader's columns and transforms, and groups the transforms into steps."""

import inspect
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from typing import Any

from batchwell.layers.engine.steps import Call, Function, Move, Recolour, Scale, Step
from batchwell.layers.transforms.base import Transform
from batchwell.layers.transforms.colour import Colour, Normalize
from batchwell.layers.transforms.geometry import Geometry
from batchwell.store.columns import Array, Image, Schema, column_of
from batchwell.store.errors import OptionError, suggest


class Recipe:
    """What is read, and what is done to it."""

    def __init__(
        self,
        schema: Schema,
        columns: Iterable[str] | None,
        transforms: Iterable[Transform | Function],
        ragged: Iterable[str],
    ) -> None:
        self.columns = _names(schema if columns is None else columns)
        if not self.columns:
            raise OptionError("columns is empty. Leave it out to load them all.")
        kinds = {n: Array("int64") if n == "_id" else column_of(schema, n) for n in self.columns}
        self.images = [name for name, kind in kinds.items() if isinstance(kind, Image)]
        self.channels = dict.fromkeys(self.images, 3)
        """The columns that come as images, with the channels that a batch shows."""
        self.normalize: dict[str, Normalize] = {}
        """What is left for writing the batch, or for the GPU."""
        self.steps: list[Step] = []
        self.pixels = 0
        """About how large a finished image is, where a transform says."""
        if not isinstance(transforms, Iterable):
            raise OptionError(f"transforms is a list, not {type(transforms).__name__}.")
        for number, transform in enumerate(transforms):
            self._add(number, transform)
        self.lists = {n for n, kind in kinds.items() if kind.varies and n not in self.images}
        """The columns that come as lists."""
        for name in _names(ragged):
            if name not in self.columns and not self.has_functions:
                raise OptionError(
                    f"ragged names {name!r}, which is not loaded. {suggest(name, kinds)}"
                )
            self.lists.add(name)

    @property
    def has_functions(self) -> bool:
        return any(isinstance(step, Call) for step in self.steps)

    @cached_property
    def split_at_chance(self) -> tuple[list[Step], list[Step]]:
        """The steps before anything is random, which end in planes to keep, and the rest."""
        fixed, rest = list(takewhile(_is_fixed, self.steps)), self.steps[:]
        del rest[: len(fixed)]
        if rest and isinstance(first := rest[0], Move):
            leading = list(takewhile(lambda pair: not pair[1].is_random, first.transforms))
            fixed += [replace(first, transforms=leading)] if leading else []
            rest[0] = replace(first, transforms=first.transforms[len(leading) :])
        elif rest and isinstance(rest[0], Recolour):
            rest.insert(0, Move(rest[0].columns))
        moved = {name for step in fixed if isinstance(step, Move) for name in step.columns}
        return fixed + [Move([name]) for name in self.images if name not in moved], rest

    def _add(self, number: int, transform: Any) -> None:
        if not isinstance(transform, Transform):
            _check_function(transform)
            for name, normalize in self.normalize.items():
                self.steps.append(Scale([name], False, dict(self.channels), normalize))
            self.normalize.clear()
            self.steps.append(Call(dict(self.channels), number, transform))
            return
        columns, named = self._targets(transform), transform.on is not None
        last = self.steps[-1] if self.steps else None
        follows_copy = isinstance(last, Move | Recolour) and last.columns == columns
        if isinstance(transform, Geometry):
            if follows_copy and isinstance(last, Move) and _fits(last, transform):
                self.steps[-1] = replace(last, transforms=[*last.transforms, (number, transform)])
            else:
                self.steps.append(Move(columns, named, [(number, transform)]))
            size = getattr(transform, "size", None)
            self.pixels = max(
                self.pixels, size[0] * size[1] if isinstance(size, tuple) else (size or 0) ** 2
            )
        elif isinstance(transform, Colour):
            self.steps += [] if follows_copy else [Move(columns, named)]
            self.steps.append(Recolour(columns, named, number, transform))
            self.channels |= {name: transform.channels(self.channels[name]) for name in columns}
        elif isinstance(transform, Normalize):
            for name in columns:
                transform.scaling(self.channels[name])
                self.normalize[name] = transform

    def _targets(self, transform: Transform) -> list[str]:
        columns = _names(self.channels if transform.on is None else transform.on)
        if not columns:
            raise OptionError(f"{transform} needs an Image column, and {self.columns} has none.")
        for name in columns:
            if name not in self.channels and not self.has_functions:
                raise OptionError(
                    f"{transform} is on {name!r}, which is not a loaded Image column."
                )
            if name in self.normalize:
                raise OptionError(f"{transform} works on 8-bit pixels, so put it before Normalize.")
            self.channels.setdefault(name, 3)
        return columns


def _names(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def _fits(move: Move, transform: Geometry) -> bool:
    """Whether one plan can also hold `transform`."""
    earlier: Sequence[Geometry] = [planned for _, planned in move.transforms]
    cropped, resized = any(t.crops for t in earlier), any(t.resizes for t in earlier)
    return not (transform.resizes and (cropped or resized)) and not (transform.crops and cropped)


def _is_fixed(step: Step) -> bool:
    if isinstance(step, Move):
        return not any(transform.is_random for _, transform in step.transforms)
    return isinstance(step, Recolour) and not step.transform.is_random


def _check_function(function: Any) -> None:
    name, library = type(function).__name__, type(function).__module__.partition(".")[0]
    if library in ("torch", "torchvision", "albumentations"):
        raise OptionError(
            f"{name} is from {library}, whose random state all threads share. Use "
            "batchwell.transforms, or batchwell.layers.torch.Samples with your own DataLoader."
        )
    if isinstance(function, type):
        raise OptionError(
            f"{function.__name__} is a class. Call it, as in {function.__name__}(...)."
        )
    try:
        inspect.signature(function).bind("sample", "rng")
    except (TypeError, ValueError):
        raise OptionError(
            f"Expected one of batchwell.transforms or a function f(sample, rng), not {function!r}."
        ) from None
