"""Each transform beside torchvision v2's: the same pixels, and the same distribution of draws."""

import os
from collections import Counter
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import torch
from scipy import stats
from torchvision import models, tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

import batchwell as bw
from batchwell import transforms as T
from batchwell.layers.torch import batches

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
NORMALIZE = T.Normalize(MEAN, STD)
MODES = {"nearest": v2.InterpolationMode.NEAREST, "bilinear": v2.InterpolationMode.BILINEAR}
UNLIKELY = 1e-3
"""Every draw is seeded, so a p-value is the same on each run."""


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.set_num_threads(1)


def picture(height=45, width=61, seed=0):
    """Smooth shapes under grain, short of black and white, so that every operation shows."""
    rng = np.random.default_rng(seed)
    coarse = PIL.Image.fromarray(rng.integers(30, 200, (5, 7, 3), np.uint8))
    pixels = np.array(coarse.resize((width, height))) // 4 * 3 + 20
    return torch.from_numpy(pixels + rng.integers(0, 50, pixels.shape, np.uint8)).permute(2, 0, 1)


def ours(images, transforms, *, copies=1, batch_size=None, **columns):
    """The batches of an epoch, of `copies` of each image."""
    kinds = {"label": bw.Label(), "mask": bw.Mask(), "boxes": bw.Boxes()}
    ds = bw.create("memory://", {"image": bw.Image()} | {name: kinds[name] for name in columns})
    with ds.write() as w:
        w.extend({"image": [image.permute(1, 2, 0).numpy() for image in images], **columns})
    rows = ds[list(range(len(ds))) * copies]
    return list(batches(bw.Loader(rows, batch_size or len(rows), transforms=transforms)))


def drawn(image, transforms, copies):
    return ours([image], transforms, copies=copies)[0]["image"]


def normalized(image):
    return F.normalize(image / 255, MEAN, STD)


def gap(found, expected):
    return (found.float() - expected.float()).abs()


def assert_alike(found, expected):
    """Each column of two samples has one distribution."""
    for a, b in zip(np.array(found, float).T, np.array(expected, float).T, strict=True):
        assert stats.ks_2samp(a, b, method="asymp").pvalue > UNLIKELY


def box_of(changed):
    """(top, left, height, width) of the true pixels, or zeros."""
    rows, columns = changed.any(1).nonzero()[:, 0], changed.any(0).nonzero()[:, 0]
    return (int(rows[0]), int(columns[0]), len(rows), len(columns)) if len(rows) else (0,) * 4


def outcomes(policy, image, bins):
    """The names and the images of all that one of torchvision's operations can give."""
    found = {}
    for name, (strengths, signed) in policy._AUGMENTATION_SPACE.items():
        table = strengths(policy.num_magnitude_bins, *image.shape[1:])
        for number in [0] if table is None else bins:
            for sign in [1, -1][: 1 + signed]:
                strength = 0.0 if table is None else sign * float(table[number])
                if name.startswith("Translate"):  # In float32, a shift of 16 is cut down to 15.
                    strength = round(strength, 4)
                found[name, sign, number] = policy._apply_image_or_video_transform(
                    image, name, strength, policy.interpolation, policy._fill
                )
    return list(found), torch.stack(list(found.values()))


def nearest_of(images, candidates):
    flat = (images.flatten(1).double(), candidates.flatten(1).double())
    return torch.cdist(*flat).argmin(1).tolist()


POLICIES = [
    ("TrivialAugmentWide", {}, range(31)),
    ("RandAugment", {"num_ops": 1}, [9]),
    ("RandAugment", {"num_ops": 1, "magnitude": 7, "num_magnitude_bins": 8}, [7]),
]


@pytest.mark.parametrize("fill", [None, (250, 10, 100)])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("kind", "options", "bins"), POLICIES)
def test_every_operation_of_a_policy_gives_torchvision_s_pixels(kind, options, bins, mode, fill):
    image, options = picture(), options | {"interpolation": MODES[mode], "fill": fill}
    names, candidates = outcomes(getattr(v2, kind)(**options), image, bins)
    images = drawn(image, [getattr(T, kind)(**options)], 100 * len(bins) + 300).unique(dim=0)
    seen = set()
    for found, at in zip(images, nearest_of(images, candidates), strict=True):
        name, gaps = names[at][0], gap(found, candidates[at])
        seen.add(name)
        if mode == "nearest" and name in ("ShearX", "ShearY", "Rotate"):
            assert (gaps > 0).float().mean() <= 0.025, names[at]  # A tie may go either way.
        elif name == "Solarize":
            assert len(image[gaps > 0].unique()) <= 1, names[at]  # So may the threshold's level.
        else:
            exact = name.startswith(("Identity", "Translate", "Posterize", "Auto", "Equalize"))
            assert gaps.max() <= (0 if exact else 1), names[at]
    assert len(seen) == 14


@pytest.mark.parametrize(("kind", "options", "bins"), POLICIES[:2])
def test_a_policy_draws_as_torchvision_s_does(kind, options, bins):
    image, policy = picture(36, 40), getattr(v2, kind)(**options)
    names, candidates = outcomes(policy, image, bins)
    mine = drawn(image, [getattr(T, kind)(**options)], 5000)
    theirs = torch.stack([policy(image) for _ in mine])
    picks = [[names[at] for at in nearest_of(images, candidates)] for images in (mine, theirs)]
    for aspect in (lambda name: name[:2], lambda name: name[2]):
        counts = [Counter(map(aspect, side)) for side in picks]
        table = [[side[key] for key in counts[0] | counts[1]] for side in counts]
        assert stats.chi2_contingency(table).pvalue > UNLIKELY


def test_rand_augment_s_operations_are_drawn_independently():
    image, policy = picture(24, 24), v2.RandAugment(3, 20)
    mine = drawn(image, [T.RandAugment(3, 20)], 2000).float()
    theirs = torch.stack([policy(image) for _ in mine]).float()
    measures = [
        torch.stack([x.mean((1, 2, 3)), gap(x, image).mean((1, 2, 3))], 1) for x in (mine, theirs)
    ]
    assert_alike(*(measure.numpy() for measure in measures))


AFFINES = [
    {"degrees": (31, 31)},
    {"degrees": (-100, -100), "scale": (0.7, 0.7), "center": (10, 30), "fill": (9, 200, 90)},
    {"degrees": (5, 5), "scale": (1.3, 1.3), "shear": (20, 20, -10, -10), "fill": 128},
]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("options", AFFINES)
def test_affine_moves_image_mask_and_boxes_as_torchvision_does(options, mode):
    image, mask = picture(), picture(seed=1)[0] // 16
    boxes = np.array([[5, 8, 30, 25], [20, 15, 40, 44]], np.float32)
    columns = {"mask": [mask.numpy()], "boxes": [{"boxes": boxes, "labels": [0, 1]}]}
    [batch] = ours([image], [T.RandomAffine(**options, interpolation=mode)], **columns)
    fill = {tv_tensors.Mask: 0, "others": options.get("fill", 0)}
    moved, moved_mask, moved_boxes = v2.RandomAffine(
        **options | {"fill": fill}, interpolation=MODES[mode]
    )(
        tv_tensors.Image(image),
        tv_tensors.Mask(mask),
        tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=mask.shape),
    )
    gaps = gap(batch["image"][0], moved)
    assert gaps.max() <= 1 if mode == "bilinear" else (gaps > 0).float().mean() <= 0.001
    assert (batch["mask"][0] != moved_mask).float().mean() <= 0.001
    assert gap(batch["boxes"][0]["boxes"], moved_boxes).max() <= 1e-4


def test_affine_draws_as_torchvision_does():
    """Three tiny boxes show where three points go, and those settle all six parameters."""
    image, boxes = picture(60, 80), np.array([[35, 25], [45, 25], [35, 35]], np.float32)
    boxes = np.hstack([boxes, boxes + 0.01])
    options = {"degrees": 40, "translate": (0.1, 0.2), "scale": (0.6, 1.2), "shear": (-5, 20, 0, 9)}
    column = [{"boxes": boxes, "labels": [0] * 3}]
    [batch] = ours([image], [T.RandomAffine(**options)], copies=3000, boxes=column)
    given = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(60, 80))
    mine = torch.stack([row["boxes"] for row in batch["boxes"]])
    theirs = torch.stack([v2.RandomAffine(**options)(given) for _ in mine])
    assert_alike(
        *(np.diff(x[..., :2].numpy(), axis=1, prepend=0).reshape(-1, 6) for x in (mine, theirs))
    )


@pytest.mark.parametrize(
    ("size", "sigma"), [(3, 0.1), (5, 1.0), ((23, 7), 2.0), (23, 0.6), (41, 9)]
)
def test_blur_gives_torchvision_s_pixels(size, sigma):
    image = picture()
    gaps = gap(drawn(image, [T.GaussianBlur(size, sigma)], 1), v2.GaussianBlur(size, sigma)(image))
    assert gaps.max() <= 1
    assert gaps.mean() < 0.01


@pytest.mark.parametrize(
    "make",
    [
        lambda t: t.GaussianBlur(7),
        lambda t: t.RandomApply([t.GaussianBlur(7, 2), t.Grayscale(3)], 0.3),
        lambda t: t.RandomChoice([t.GaussianBlur(7, (1, 2)), t.Grayscale(3)], [3, 1]),
    ],
)
def test_blur_and_choices_draw_as_torchvision_does(make):
    image = picture(20, 20)
    mine = drawn(image, [make(T)], 2000)
    theirs = torch.stack([make(v2)(image) for _ in mine])
    assert_alike(*(gap(x, image).mean((1, 2, 3)).round()[:, None].numpy() for x in (mine, theirs)))


def test_grayscale_is_within_a_level_of_torchvision_s():
    assert gap(drawn(picture(), [T.Grayscale()], 1), v2.Grayscale()(picture())).max() <= 1


@pytest.mark.parametrize("value", [0, (0.25, -3, 7)])
def test_erasing_after_normalize_gives_torchvision_s_values(value):
    image = picture()
    plain, shown = drawn(image, [NORMALIZE], 1)[0], torch.tensor(value).reshape(-1, 1, 1)
    for found in drawn(image, [NORMALIZE, T.RandomErasing(1, value=value)], 50):
        box = box_of((found != plain).any(0))
        assert box[2]
        assert gap(found, F.erase(normalized(image), *box, shown)).max() <= 1e-6


@pytest.mark.parametrize("options", [{}, {"p": 0.9, "scale": (0.5, 1), "ratio": (0.5, 6)}])
def test_erasing_draws_boxes_and_noise_as_torchvision_does(options):
    image = picture(30, 50)
    mine = drawn(image, [NORMALIZE, T.RandomErasing(**options, value="random")], 3000)
    plain, erase = drawn(image, [NORMALIZE], 1)[0], v2.RandomErasing(**options, value="random")
    theirs = torch.stack([erase(plain) for _ in mine])
    assert_alike(*([box_of((one != plain).any(0)) for one in x] for x in (mine, theirs)))
    assert_alike(*(x[x != plain][:100_000, None].numpy() for x in (mine, theirs)))


@pytest.mark.parametrize("kind", ["MixUp", "CutMix"])
def test_mixing_gives_torchvision_s_images_and_labels(kind):
    images, labels = [picture(seed=seed) for seed in range(5)], torch.tensor([3, 0, 6, 6, 1])
    steps = [NORMALIZE, getattr(T, kind)(num_classes=7)]
    plain = ours(images, [NORMALIZE])[0]["image"]
    for batch in ours(images, steps, copies=20, batch_size=5, label=labels.numpy()):
        share, mix = float(batch["label"][0, 3]), getattr(v2, kind)(num_classes=7)
        top, left, height, width = box_of((batch["image"] != plain).flatten(0, 1).any(0))
        box, rest = (
            (left, top, left + width, top + height),
            1 - height * width / plain[0, 0].numel(),
        )
        params = {"lam": share, "lam_adjusted": rest, "box": box}
        mix.make_params = lambda _, params=params: params
        mixed, soft = mix(normalized(torch.stack(images)), labels)
        assert gap(batch["image"], mixed).max() <= 2e-6
        assert gap(batch["label"], soft).max() <= 1e-7


@pytest.mark.parametrize(
    "make",
    [
        lambda t: t.MixUp(alpha=0.5, num_classes=2),
        lambda t: t.CutMix(num_classes=2),
        lambda t: t.RandomChoice([t.MixUp(alpha=0.5, num_classes=2), t.CutMix(num_classes=2)]),
    ],
)
def test_mixing_draws_as_torchvision_does(make):
    images, labels = (
        [torch.full((3, 20, 30), level, dtype=torch.uint8) for level in (0, 255)],
        [0, 1],
    )
    steps = [T.Normalize(0, 1), make(T)]
    mine = [
        (b["image"], b["label"])
        for b in ours(images, steps, copies=3000, batch_size=2, label=labels)
    ]
    theirs = [make(v2)(torch.stack(images) / 255, torch.tensor(labels)) for _ in mine]
    assert_alike(
        *([(soft[0, 0], *box_of(x[0, 0] > 0)) for x, soft in side] for side in (mine, theirs))
    )


def test_a_pretrained_resnet_sees_the_same_classes():
    if "PHOTOS" not in os.environ:
        pytest.skip("Set PHOTOS to a folder of photographs.")
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    model = models.resnet18().eval()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    everything = sorted(Path(os.environ["PHOTOS"]).rglob("*"))
    files = [file for file in everything if file.suffix.lower() in (".jpg", ".jpeg")]
    ds = bw.create("memory://", {"image": bw.Image()})
    with ds.write() as w:
        w.extend({"image": files})
    loader = bw.Loader(ds, 20, transforms=[T.Resize(256), T.CenterCrop(224), NORMALIZE])
    crop = v2.Compose([v2.Resize(256), v2.CenterCrop(224), v2.PILToTensor(), normalized])
    same = []
    with torch.inference_mode():
        for images in batches(loader, output="image"):
            some = files[len(same) : len(same) + len(images)]
            theirs = torch.stack([crop(PIL.Image.open(file).convert("RGB")) for file in some])
            same += (model(images).argmax(1) == model(theirs).argmax(1)).tolist()
    print(f"The same top-1 class for {sum(same)} of {len(same)} photos.")
    assert np.mean(same) >= 0.99
