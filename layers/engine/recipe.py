"""Checks a loader's transforms, and groups them into steps."""

import inspect
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from typing import Any

from batchwell.layers.engine.contents import Contents, names_of
from batchwell.layers.engine.followers import BoxesColumn
from batchwell.layers.engine.mixer import Mixer
from batchwell.layers.engine.steps import (
    Call,
    Cut,
    Function,
    Move,
    PerSample,
    Recolour,
    Scale,
    Step,
)
from batchwell.layers.engine.wrapped import Wrapped, pickled
from batchwell.layers.transforms.base import Transform
from batchwell.layers.transforms.choice import leaves_of
from batchwell.layers.transforms.clips import Clip
from batchwell.layers.transforms.colour import Colour, Normalize
from batchwell.layers.transforms.erasing import RandomErasing
from batchwell.layers.transforms.export import Export
from batchwell.layers.transforms.geometry import Geometry, Padder
from batchwell.layers.transforms.mixing import Mix, MixUp
from batchwell.layers.transforms.wrapper import Targets, Wrapper, refuse_unwrapped
from batchwell.store.columns import Video
from batchwell.store.errors import OptionError

_MIRRORS = ("reflect", "symmetric")


class Recipe:
    """What is done to the columns that are read."""

    def __init__(self, contents: Contents, transforms: Iterable[Transform | Function]) -> None:
        self._contents, self._followers = contents, contents.followers
        self.channels = dict.fromkeys(contents.images, 3)
        """The columns that come as images or clips, with the channels that a batch shows."""
        self.normalized: dict[str, Export] = {}
        """What is left for writing the batch, or for the GPU."""
        self.steps: list[Step] = []
        self.mixer: Mixer | None = None
        """What is done to whole batches."""
        self.pixels = 0
        """About how large a finished image or clip is, where a transform says."""
        refuse_unwrapped(transforms)
        if not isinstance(transforms, Iterable):
            raise OptionError(f"transforms is a list, not {type(transforms).__name__}.")
        for number, transform in enumerate(transforms):
            self._add(number, transform)
        self.pixels *= max((contents.clips[name].frames or 1 for name in self.clips), default=1)

    @property
    def clips(self) -> list[str]:
        """The columns that come as clips of video."""
        return [name for name in self._contents.clips if name in self.channels]

    @property
    def has_functions(self) -> bool:
        """A wrapped pipeline counts as one."""
        return any(isinstance(step, PerSample) for step in self.steps)

    @property
    def has_wrappers(self) -> bool:
        return any(isinstance(step, Wrapped) for step in self.steps)

    @cached_property
    def split_at_chance(self) -> tuple[list[Step], list[Step]]:
        """The steps before anything is random, which end in planes to keep, and the rest."""
        fixed = list(takewhile(_is_fixed, self.steps))
        rest = self.steps[len(fixed) :]
        if rest and isinstance(first := rest[0], Move):
            leading = list(takewhile(lambda pair: not pair[1].is_random, first.transforms))
            fixed += [replace(first, transforms=leading)] if leading else []
            rest[0] = replace(first, transforms=first.transforms[len(leading) :])
        elif rest and isinstance(rest[0], Recolour):
            rest.insert(0, Move(rest[0].columns))
        moved = {name for step in fixed if isinstance(step, Move) for name in step.columns}
        unmoved = [name for name in self._contents.pictures if name not in moved]
        return fixed + [Move([name], followers=self._followers) for name in unmoved], rest

    def _add(self, number: int, transform: Any) -> None:
        if self.mixer:
            raise OptionError(f"{self.mixer.transform} works on finished batches, so put it last.")
        if not isinstance(transform, Transform):
            _check_function(transform)
            self._normalize_now()
            self.steps.append(Call(dict(self.channels), self._followers, number, transform))
            return
        if isinstance(transform, Wrapper):
            self._add_wrapper(number, transform)
            return
        if isinstance(transform, Clip):
            self._add_clip(number, transform)
            return
        columns = self._targets(transform)
        if _mixes(transform):
            self._add_mix(number, transform, columns)
        elif isinstance(transform, Geometry):
            self._add_geometry(number, transform, columns)
        elif isinstance(transform, Colour):
            self._add_colour(number, transform, columns)
        elif isinstance(transform, Normalize):
            for name in columns:
                transform.scaling(self.channels[name])
                self.normalized[name] = Export(self.channels[name], normalize=transform)

    def _normalize_now(self) -> None:
        self.steps += [Scale([name], False, how) for name, how in self.normalized.items()]
        self.normalized.clear()

    def _add_wrapper(self, number: int, wrapper: Wrapper) -> None:
        self._normalize_now()
        columns, followers = self._targets(wrapper), self._followers
        images = [name for name in columns if name not in followers]
        if not images or set(images) & set(self.clips):
            raise OptionError(f"{wrapper} needs images and no clips, not {columns}. Give it on=.")
        boxes = [name for name in columns if isinstance(followers.get(name), BoxesColumn)]
        targets = Targets(images, [name for name in columns if name not in images + boxes], boxes)
        wrapper.check(targets)
        what = columns, wrapper.on is not None, repr(wrapper), pickled(wrapper, targets)
        self.steps.append(Wrapped(dict(self.channels), followers, number, *what))

    def _add_geometry(self, number: int, transform: Geometry, columns: list[str]) -> None:
        last, named = self.steps[-1] if self.steps else None, transform.on is not None
        if isinstance(last, Move) and last.columns == columns and _fits(last, transform):
            self.steps[-1] = replace(last, transforms=[*last.transforms, (number, transform)])
        else:
            self.steps.append(Move(columns, named, [(number, transform)], self._followers))
        size = getattr(transform, "size", None) or 0
        height, width = size if isinstance(size, tuple) else (size, size)
        self.pixels = max(self.pixels, height * width)

    def _add_colour(self, number: int, transform: Colour, columns: list[str]) -> None:
        last, named = self.steps[-1] if self.steps else None, transform.on is not None
        if isinstance(transform, RandomErasing):
            for name in self.normalized.keys() & columns:
                transform.values(self.channels[name])
                erasings = (*self.normalized[name].erasings, (number, transform))
                self.normalized[name] = replace(self.normalized[name], erasings=erasings)
        if columns := [name for name in columns if name not in self.normalized]:
            self.steps += [] if _copied_by(last) == columns else [Move(columns, named)]
            self.steps.append(Recolour(columns, named, number, transform))
            self.channels |= {name: transform.channels(self.channels[name]) for name in columns}

    def _add_mix(self, number: int, transform: Transform, columns: list[str]) -> None:
        blends = any(isinstance(mix, MixUp) for mix in leaves_of(transform))
        if blends and not self.normalized.keys() >= set(columns):
            raise OptionError(
                f"{transform} blends floats, so put Normalize before it and after any function."
            )
        self.mixer = Mixer(number, transform, columns, self._contents.kinds, self.has_functions)

    def _add_clip(self, number: int, clip: Clip) -> None:
        contents = self._contents
        if self.normalized or not all(isinstance(step, Cut | Call) for step in self.steps):
            raise OptionError(f"{clip} chooses what is decoded, so put it before other transforms.")
        columns = names_of(contents.recordings if clip.on is None else clip.on)
        if not columns or not set(columns) <= set(contents.recordings):
            given = list(clip.on or contents.kinds)
            raise OptionError(f"{clip} is for loaded Video and Audio columns, not for {given}.")
        if again := [name for name in columns if name in contents.clips]:
            raise OptionError(f"{again[0]!r} has two clips. Give each its own column with on=.")
        clip.check(kinds := {name: contents.kinds[name] for name in columns})
        self.steps.append(Cut(columns, clip.on is not None, number, clip, kinds))
        contents.clips |= dict.fromkeys(columns, clip)
        self.channels |= {name: 3 for name, kind in kinds.items() if isinstance(kind, Video)}

    def _targets(self, transform: Transform) -> list[str]:
        moves_all = isinstance(transform, Geometry | Wrapper)
        followers = self._followers if moves_all else {}
        columns = names_of([*self.channels, *followers] if transform.on is None else transform.on)
        for name in columns:
            if name not in followers:
                self._check_image(transform, name)
                self.channels.setdefault(name, 3)
        boxes = [name for name in columns if isinstance(followers.get(name), BoxesColumn)]
        if len(columns) == len(boxes):
            given = list(transform.on or self._contents.kinds)
            hint = " For video, put a Clip before it." if self._contents.recordings else ""
            raise OptionError(f"{transform} needs an Image column, and {given} has none.{hint}")
        if boxes and isinstance(transform, Padder) and transform.padding_mode in _MIRRORS:
            raise OptionError(
                f"{transform} would mirror objects into the padding, and {boxes[0]!r} has no "
                'boxes for them. Use padding_mode="constant".'
            )
        strands = _mixes(transform) or any(getattr(t, "moves", False) for t in leaves_of(transform))
        if strands and transform.on is None and (left := [*self._followers, *self._contents.in_3d]):
            raise OptionError(
                f"{transform} moves pixels, and {left[0]!r} cannot follow. Leave that column out, "
                f"or if it does not matter, give it on={columns}."
            )
        if moves_all and transform.on is None and self._contents.in_3d:
            raise OptionError(
                f"{transform} cannot move the 3D column {self._contents.in_3d[0]!r}. To move the "
                f"rest without it, give it on={columns}."
            )
        return columns

    def _check_image(self, transform: Transform, name: str) -> None:
        """A function may have put an image under any name but that of a mask, boxes or points."""
        is_other = name in self._followers or name in self._contents.in_3d
        if is_other or (name not in self.channels and not self.has_functions):
            others = ", Mask or 2D Boxes" if isinstance(transform, Geometry | Wrapper) else ""
            raise OptionError(
                f"{transform} is on {name!r}, which is not a loaded Image column{others}."
            )
        if name in self.normalized and not (
            isinstance(transform, RandomErasing) or _mixes(transform)
        ):
            raise OptionError(f"{transform} works on 8-bit pixels, so put it before Normalize.")


def _mixes(transform: Transform) -> bool:
    return isinstance(leaves_of(transform)[0], Mix)


def _copied_by(step: Step | None) -> Sequence[str]:
    """The images that `step` leaves as the part's own copy."""
    if isinstance(step, Move):
        return step.images
    return step.columns if isinstance(step, Recolour) else []


def _fits(move: Move, transform: Geometry) -> bool:
    """Whether one plan can also hold `transform`."""
    earlier: Sequence[Geometry] = [planned for _, planned in move.transforms]
    if any(t.warps for t in earlier):
        return False
    cropped, resized = any(t.crops for t in earlier), any(t.resizes for t in earlier)
    return not (transform.resizes and (cropped or resized)) and not (transform.crops and cropped)


def _is_fixed(step: Step) -> bool:
    if isinstance(step, Move):
        return not any(transform.is_random for _, transform in step.transforms)
    return isinstance(step, Cut | Recolour) and not step.transform.is_random


def _check_function(function: Any) -> None:
    refuse_unwrapped(function)
    if isinstance(function, type):
        raise OptionError(
            f"{function.__name__} is a class. Call it, as in {function.__name__}(...)."
        )
    try:
        inspect.signature(function).bind("sample", "rng")
    except (TypeError, ValueError):
        raise OptionError(
            f"Expected one of batchwell.transforms or a function f(sample, rng), not {function!r}. "
            "A function of one image goes in T.Torchvision(...)."
        ) from None
