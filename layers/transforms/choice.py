"""Transforms that hold others, and draw which of them apply."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchwell.layers.draws import Floats, Keys, subkeys, uniforms
from batchwell.layers.transforms.base import Transform
from batchwell.layers.transforms.colour import Colour, Grayscale
from batchwell.layers.transforms.mixing import Mix
from batchwell.store.cells import Blobs, Flags
from batchwell.store.errors import OptionError
from batchwell.store.native.scratch import Scratch


@dataclass(frozen=True)
class _Holder(Colour):
    """It draws for each sample, or for each batch if it holds `MixUp` or `CutMix`."""

    transforms: Sequence[Any]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(transforms=tuple(self._listed("transforms")))
        leaves, option = leaves_of(self), self._option("transforms")
        if not leaves or not any(all(isinstance(t, k) for t in leaves) for k in (Colour, Mix)):
            raise OptionError(
                f"{option} are all MixUp or CutMix, or all colour, blur, erasing, RandAugment or "
                f"TrivialAugmentWide, not {list(self.transforms)}."
            )
        if any(transform.on for transform in self.transforms):
            raise OptionError(f"{option} cannot have their own on=. Give it to the outer one.")
        if any(isinstance(leaf, Grayscale) for leaf in leaves) and self.adds_colour:
            raise OptionError(f"{option} have Grayscale and a coloured fill. Keep them apart.")

    @abstractmethod
    def _chosen(self, draws: Floats, number: int) -> Flags:
        """Which draws apply the transform at that place."""

    @abstractmethod
    def chances(self) -> list[tuple[float, Any]]:
        """Each outcome's probability, with its one transform or None."""

    @property
    def adds_colour(self) -> bool:
        return any(transform.adds_colour for transform in self.transforms)

    def channels(self, before: int) -> int:
        for transform in self.transforms:
            if transform.channels(before) != before:
                raise OptionError(
                    f"{transform} would change the channels of only some images. Give it "
                    f"num_output_channels={before}."
                )
        return before

    def apply(self, images: Blobs, keys: Keys, scratch: Scratch) -> None:
        draws = uniforms(keys, 1)[:, 0]
        for number, transform in enumerate(self.transforms):
            if len(which := self._chosen(draws, number).nonzero()[0]):
                some = images.take(which)
                transform.apply(some, subkeys(keys[which], 1 + number), scratch)
                images.facts[which] = some.facts


@dataclass(frozen=True)
class RandomApply(_Holder):
    """With probability `p`, applies all of `transforms` in turn."""

    p: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(p=self._numbers("p", [1], 0, 1)[0])

    def _chosen(self, draws: Floats, number: int) -> Flags:
        return draws < self.p

    def chances(self) -> list[tuple[float, Any]]:
        if len(self.transforms) > 1:
            raise OptionError(f"{self} would mix a batch twice. Use RandomChoice.")
        return [(self.p, self.transforms[0]), (1 - self.p, None)]


@dataclass(frozen=True)
class RandomChoice(_Holder):
    """Applies one of `transforms`, chosen evenly or in proportion to `p`."""

    p: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        count = len(self.transforms)
        weights = (1.0,) * count if self.p is None else self._numbers("p", [count], 0, 1e300)
        if not any(weights):
            raise OptionError(f"{self._option('p')} is all zero.")
        self._set(p=tuple(weight / sum(weights) for weight in weights))

    def _chosen(self, draws: Floats, number: int) -> Flags:
        chosen: Flags = np.cumsum(self.p[:-1]).searchsorted(draws, "right") == number
        return chosen

    def chances(self) -> list[tuple[float, Any]]:
        return list(zip(self.p, self.transforms, strict=True))


def leaves_of(transform: Transform) -> list[Any]:
    """All that it holds, at any depth, or else itself."""
    if not isinstance(transform, _Holder):
        return [transform]
    return [leaf for inner in transform.transforms for leaf in leaves_of(inner)]


def outcomes_of(transform: Transform | None) -> list[tuple[float, Any]]:
    """For one that mixes batches, the probability of each `Mix`, and of None."""
    if not isinstance(transform, _Holder):
        return [(1.0, transform)]
    return [(p * q, mix) for p, inner in transform.chances() for q, mix in outcomes_of(inner)]
