"""The loader's transforms. A plain function `f(sample, rng)` can stand anywhere among them."""

from batchwell.layers.transforms.clips import Clip, RandomClip
from batchwell.layers.transforms.colour import ColorJitter, Grayscale, Normalize
from batchwell.layers.transforms.geometry import (
    CenterCrop,
    Pad,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    Resize,
)

__all__ = [
    "CenterCrop",
    "Clip",
    "ColorJitter",
    "Grayscale",
    "Normalize",
    "Pad",
    "RandomClip",
    "RandomCrop",
    "RandomFlip",
    "RandomResizedCrop",
    "Resize",
]
