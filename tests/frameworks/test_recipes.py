"""Clips and the modern classification recipe in every framework, and PyTorch's forms of images."""

import numpy as np
import pytest
import torch
from frameworks.adapters import Adapter, assert_same
from multimodal.recordings import audio, pictures, video

import batchwell as bw
from batchwell import transforms as T
from batchwell.layers.torch import batches

NORMALIZE = T.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.25))
CROP = [T.RandomResizedCrop((16, 12)), NORMALIZE]
RECIPE = [
    T.RandomResizedCrop((16, 12)),
    T.TrivialAugmentWide(),
    NORMALIZE,
    T.RandomErasing(value="random"),
    T.RandomChoice([T.MixUp(num_classes=3), T.CutMix(num_classes=3)]),
]


def loader(ds, transforms, **options):
    return bw.Loader(
        ds, 16, shuffle=True, columns=["image", "label"], transforms=transforms, **options
    )


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    with (ds := bw.create("memory://", {"image": bw.Video(), "audio": bw.Audio()})).write() as w:
        for count in (9, 4, 6):
            sound = audio(folder / f"{count}.wav", "pcm_s16le", seconds=count / 25)
            w.append(
                {"image": video(folder / f"{count}.mp4", images=pictures(count)), "audio": sound}
            )
    return ds


def test_the_recipe_gives_the_same_bits_in_every_framework(ds, adapter):
    found = [adapter.plain(batch) for batch in adapter(loader(ds, RECIPE))]
    assert_same(found, list(loader(ds, RECIPE)))


@pytest.mark.parametrize("seconds", [0.2, None])
def test_clips_give_the_same_bits_in_every_framework(recordings, adapter, seconds):
    steps = [T.Clip(seconds=seconds, fps=20, sample_rate=8000, mono=True), *CROP]
    ours, theirs = (bw.Loader(recordings, 2, transforms=steps) for _ in range(2))
    assert_same([adapter.plain(batch) for batch in adapter(ours)], list(theirs))


def test_tensorflow_does_not_decode_whole_recordings_unasked(recordings):
    with pytest.raises(bw.DataError, match=r"'image' comes as readers.*Add a Clip"):
        Adapter("tensorflow")(bw.Loader(recordings, 2))


@pytest.mark.parametrize("dtype", [None, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    ("steps", "options"),
    [
        (CROP, {}),
        (RECIPE, {}),
        ([NORMALIZE, T.RandomErasing()], {"padded": ["image"]}),
        ([*CROP, lambda sample, rng: sample], {}),
        ([T.Resize((8, 8)), T.Grayscale(), T.Normalize(0.5, 0.2)], {}),
    ],
)
def test_torch_s_forms_hold_the_float32_values_rounded_once(ds, steps, options, layout, dtype):
    found = batches(loader(ds, steps, **options), dtype=dtype, memory_format=layout)
    for batch, plain in zip(found, batches(loader(ds, steps, **options)), strict=True):
        assert batch["image"].is_contiguous(memory_format=layout)
        expected = plain | {"image": plain["image"].to(dtype)}
        torch.testing.assert_close(batch, expected, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("std", [(1e-9, 1e-5, 1 / 255 / 257), (16, 3, 1 / 255 / 9)])
def test_half_precision_rounds_ties_tiny_and_huge_values_as_torch_does(std, dtype):
    with (ds := bw.create("memory://", {"image": bw.Image()})).write() as w:
        w.append({"image": np.arange(256, dtype=np.uint8)[None]})
    steps = [T.Normalize((0.5, 0.50196, 0), std)]
    [found], [plain] = (batches(bw.Loader(ds, 1, transforms=steps), dtype=d) for d in (dtype, None))
    torch.testing.assert_close(found["image"], plain["image"].to(dtype), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [None, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_the_device_s_normalize_gives_the_engine_s_form_and_bits(ds, dtype, layout):
    """The operations that a GPU runs, here on the CPU."""
    expected = batches(loader(ds, CROP), dtype=dtype, memory_format=layout, output="image")
    pixels = next(iter(batches(loader(ds, CROP[:1]), memory_format=layout, output="image")))
    factors = torch.from_numpy(NORMALIZE.scaling(3))[..., None, None]
    found = expected._delivery.scaled(pixels, *factors)
    torch.testing.assert_close(found, next(iter(expected)), rtol=0, atol=0, check_stride=True)


def test_forms_that_do_not_apply_are_refused(ds):
    for steps, options, message in [
        (CROP, {"dtype": torch.int8}, "dtype is torch.float32"),
        (CROP[:1], {"dtype": torch.float16}, "has no Normalize"),
        (CROP, {"memory_format": "channels_last"}, "memory_format is"),
    ]:
        with pytest.raises(bw.OptionError, match=message):
            batches(loader(ds, steps), **options)
