"""The loader's transforms. A plain function `f(sample, rng)` can stand anywhere among them."""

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
    "ColorJitter",
    "Grayscale",
    "Normalize",
    "Pad",
    "RandomCrop",
    "RandomFlip",
    "RandomResizedCrop",
    "Resize",
]
