"""Options are taken as torchvision takes them, and bad ones are refused by name."""

import enum
import pickle

import numpy as np
import pytest
from PIL import Image

import batchwell as bw
from batchwell import transforms as T

GOOD = {
    T.Resize: {"size": 32},
    T.CenterCrop: {"size": 32},
    T.RandomCrop: {"size": 32},
    T.RandomResizedCrop: {"size": 32},
    T.Normalize: {"mean": 0.5, "std": 0.5},
    T.Pad: {"padding": 1},
    T.RandomClip: {"length": 4},
    T.RandomAffine: {"degrees": 10},
    T.GaussianBlur: {"kernel_size": 3},
    T.RandomApply: {"transforms": [T.GaussianBlur(3)]},
    T.RandomChoice: {"transforms": [T.MixUp(), T.CutMix()]},
    T.Torchvision: {"pipeline": np.asarray},
}
SIZES = [0, -1, 2.5, "32", None, True, (1, 2, 3), (), (32, 0), 10**6, (30000, 30000), b"a"]
BAD = [
    *((kind, "size", SIZES) for kind in GOOD if "size" in GOOD[kind]),
    (T.Pad, "size", [0, 2.5, (1, 2, 3)]),
    (T.Pad, "multiple", [0, (2, 2)]),
    (T.Pad, "padding", [-1, (1, 2, 3)]),
    (T.Resize, "interpolation", ["lanczos", "aliased bilinear", 1, None, False, []]),
    (T.Resize, "max_size", [31, 40.5, (40, 50)]),
    (T.Resize, "antialias", [None, "no"]),
    (T.RandomResizedCrop, "scale", [0.5, (1, 0.5), (-1, 1), (0, np.nan)]),
    (T.RandomResizedCrop, "ratio", [(0, 1), (2, 1), (1, np.inf)]),
    (T.RandomCrop, "padding", [-1, (1, 2, 3), 0.5]),
    (T.RandomCrop, "pad_if_needed", ["no", 4]),
    (T.RandomCrop, "fill", [256, -1, (1, 2), 0.5]),
    (T.RandomCrop, "padding_mode", ["wrap", None]),
    (T.RandomFlip, "p", [1.5, -0.1, "half", True, None]),
    (T.RandomFlip, "vertical", ["horizontal"]),
    (T.RandomFlip, "on", [5, [], ["image", None]]),
    (T.ColorJitter, "brightness", [-0.1, (2, 1), (1, 2, 3), "a", np.nan, True, 10**400]),
    (T.ColorJitter, "hue", [0.6, (-1, 0)]),
    (T.Grayscale, "num_output_channels", [0, 2, 4, 1.0, True]),
    (T.Normalize, "mean", [(123.7, 116.3, 103.5), (0.5, 0.5), np.nan]),
    (T.Normalize, "std", [0, -1, (58.4, 57.1, 57.4)]),
    (T.Clip, "stride", [0, 1.5, None]),
    (T.Clip, "seconds", [0, -1, "1", np.inf]),
    (T.RandomAffine, "degrees", [-1, (2, 1), None, (1, 2, 3)]),
    (T.RandomAffine, "translate", [0.1, (0, 2)]),
    (T.RandomAffine, "scale", [1, (0, 1), (2, 1)]),
    (T.RandomAffine, "shear", [-1, (0, 1, 1, 0), (1, 2, 3)]),
    (T.RandomAffine, "interpolation", ["bicubic", None]),
    (T.RandAugment, "magnitude", [31, -1, 0.5]),
    (T.RandAugment, "num_ops", [-1, 1.0]),
    (T.TrivialAugmentWide, "num_magnitude_bins", [1]),
    (T.TrivialAugmentWide, "fill", [256, (1, 2)]),
    (T.GaussianBlur, "kernel_size", [4, 0, (3, 2), 10**6]),
    (T.GaussianBlur, "sigma", [0, (2, 1), None]),
    (T.RandomErasing, "scale", [(0, 2), (0.5, 0.1)]),
    (T.RandomErasing, "value", ["noise", np.nan, (1, 2)]),
    (T.MixUp, "alpha", [0, -1, None]),
    (T.CutMix, "num_classes", [0, 2.5]),
    (T.CutMix, "labels", [print]),
    (T.RandomApply, "transforms", [[], [print], [T.MixUp(), T.Grayscale()], None]),
    (T.RandomChoice, "p", [0.5, (0, 0), (1, -1)]),
]


@pytest.mark.parametrize(("kind", "option", "values"), BAD)
def test_a_bad_option_is_refused_by_name(kind, option, values):
    for value in values:
        with pytest.raises(bw.OptionError, match=f"{kind.__name__}'s {option} "):
            kind(**GOOD.get(kind, {}) | {option: value})


def test_options_that_do_not_go_together_are_refused():
    with pytest.raises(bw.OptionError, match="max_size goes with"):
        T.Resize((32, 32), max_size=40)
    with pytest.raises(bw.OptionError, match="Pad needs"):
        T.Pad()
    with pytest.raises(bw.OptionError, match="antialias"):
        T.Resize(32, "bicubic", antialias=False)


def test_arguments_come_in_torchvision_s_order():
    assert T.Resize(8, "bilinear", 9, False) == T.Resize(8, max_size=9, antialias=False)
    assert T.RandomResizedCrop(8, (0.5, 1), (1, 2), "nearest", False) == T.RandomResizedCrop(
        size=8, scale=(0.5, 1), ratio=(1, 2), interpolation="nearest", antialias=False
    )
    assert T.RandomCrop(8, 2, True, 7, "edge") == T.RandomCrop(
        size=8, padding=2, pad_if_needed=True, fill=7, padding_mode="edge"
    )


def test_an_interpolation_may_be_torchvision_s_or_pillow_s():
    mode = enum.Enum("InterpolationMode", {"NEAREST_EXACT": "nearest-exact", "BICUBIC": "bicubic"})
    assert T.Resize(8, mode.NEAREST_EXACT) == T.Resize(8, "nearest")
    assert T.Resize(8, mode.BICUBIC) == T.Resize(8, "bicubic")
    for name in ["nearest", "bilinear", "bicubic"]:
        assert T.Resize(8, Image.Resampling[name.upper()]) == T.Resize(8, name)


@pytest.mark.parametrize("kind", [getattr(T, n) for n in T.__all__ if n != "Albumentations"])
def test_a_transform_survives_pickling(kind):
    transform = kind(**GOOD.get(kind, {}), on="image")
    assert pickle.loads(pickle.dumps(transform)) == transform
