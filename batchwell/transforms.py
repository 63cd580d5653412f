"""The loader's transforms. A plain function `f(sample, rng)` can stand anywhere among them."""

from batchwell.layers.transforms.affine import RandomAffine
from batchwell.layers.transforms.blur import GaussianBlur
from batchwell.layers.transforms.choice import RandomApply, RandomChoice
from batchwell.layers.transforms.clips import Clip, RandomClip
from batchwell.layers.transforms.colour import ColorJitter, Grayscale, Normalize
from batchwell.layers.transforms.erasing import RandomErasing
from batchwell.layers.transforms.geometry import (
    CenterCrop,
    Pad,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    Resize,
)
from batchwell.layers.transforms.mixing import CutMix, MixUp
from batchwell.layers.transforms.policies import RandAugment, TrivialAugmentWide
from batchwell.layers.transforms.wrap_albumentations import Albumentations
from batchwell.layers.transforms.wrap_torchvision import Torchvision

__all__ = [
    "Albumentations",
    "CenterCrop",
    "Clip",
    "ColorJitter",
    "CutMix",
    "GaussianBlur",
    "Grayscale",
    "MixUp",
    "Normalize",
    "Pad",
    "RandAugment",
    "RandomAffine",
    "RandomApply",
    "RandomChoice",
    "RandomClip",
    "RandomCrop",
    "RandomErasing",
    "RandomFlip",
    "RandomResizedCrop",
    "Resize",
    "Torchvision",
    "TrivialAugmentWide",
]
