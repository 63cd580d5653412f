"""Real torchvision and albumentations pipelines, wrapped."""

import os
import random

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.models import ResNet18_Weights
from torchvision.transforms import v2

import batchwell as bw
from batchwell import transforms as T
from batchwell.layers.torch import batches

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
import albumentations as A

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
ROWS, BIG_ID = 12, 2**40 + 1
CORNERS = np.array([[2, 4, 14, 20], [30, 18, 50, 34], [60, 40, 76, 56]])
"""Of three objects. Object n is painted 80 * (n + 1), and is n + 1 in the mask."""


@pytest.fixture(scope="module")
def photos():
    rng = np.random.default_rng(0)
    images = [rng.integers(0, 256, (*rng.integers(50, 90, 2), 3), np.uint8) for _ in range(ROWS)]
    ds = bw.create("memory://", {"image": bw.Image(), "label": bw.Label(["a", "b"])})
    with ds.write() as writer:
        writer.extend({"image": images, "label": np.arange(ROWS) % 2})
    return ds


@pytest.fixture(scope="module")
def scenes():
    """Row r shows the first r % 4 objects."""
    boxes = bw.Boxes(["a", "b", "c"], fields={"id": "int64", "score": "float32"})
    kinds = {"image": bw.Image(), "mask": bw.Mask(), "wide": bw.Mask("uint16"), "boxes": boxes}
    ds = bw.create("memory://", kinds | {"twin": bw.Image()})
    with ds.write() as writer:
        for row in range(ROWS):
            mask, shown = np.zeros((60, 80), np.uint8), np.arange(row % 4)
            for n, (left, top, right, bottom) in enumerate(CORNERS[shown]):
                mask[top:bottom, left:right] = n + 1
            image = np.dstack([mask * 80] * 3)
            fields = {"labels": shown, "id": BIG_ID + shown, "score": shown / 4}
            masks = {"mask": mask, "wide": mask.astype(np.uint16) * 1000}
            target = {"boxes": CORNERS[shown], **fields}
            writer.append({"image": image, "twin": image, "boxes": target, **masks})
    return ds


def load(data, *transforms, **options):
    return bw.Loader(data, 4, transforms=transforms, **{"threads": 1} | options)


def joined(passing, name="image"):
    return np.concatenate([batch[name] for batch in passing])


def directly(pipeline, form):
    return lambda pixels: pipeline(form(pixels))


def as_tensor(pixels):
    return torch.tensor(pixels).permute(2, 0, 1)


def fixed_pipelines():
    """Each wrapper, with how a user's own dataset would get a CHW tensor from its pipeline."""
    floats = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
    old = v1.Compose([v1.Resize(40), v1.CenterCrop(32), v1.ToTensor(), v1.Normalize(MEAN, STD)])
    new = v2.Compose([v2.Resize((32, 36)), v2.ToImage(), *floats])
    tensors = v2.Compose([v2.Resize((32, 36)), floats[0]])
    gray = v1.Compose([v1.Grayscale(), lambda image: image.resize((8, 6)), v1.PILToTensor()])
    preset = ResNet18_Weights.DEFAULT.transforms()
    other = A.Compose([A.Resize(32, 36), A.Normalize(MEAN, STD), A.ToTensorV2()])
    bare = A.Resize(32, 36)
    return [
        *((T.Torchvision(p), directly(p, Image.fromarray)) for p in (old, new, gray, preset)),
        (T.Torchvision(tensors), directly(tensors, as_tensor)),
        (T.Torchvision(lambda x: x[:, :9, :7], pil=False), lambda x: as_tensor(x)[:, :9, :7]),
        (T.Albumentations(other), lambda x: other(image=x)["image"]),
        (T.Albumentations(bare), lambda x: as_tensor(bare(image=x)["image"])),
    ]


@pytest.mark.parametrize(("wrapper", "direct"), fixed_pipelines())
def test_a_pipeline_gives_its_own_bits_in_each_layout(photos, wrapper, direct):
    expected = torch.stack([direct(photos["image"][row]) for row in range(ROWS)])
    loader = load(photos, wrapper)
    arrays = joined(loader)
    assert arrays.dtype == expected.numpy().dtype
    assert np.array_equal(arrays, expected.permute(0, 2, 3, 1))
    for form in (torch.contiguous_format, torch.channels_last):
        tensors = [batch["image"] for batch in batches(loader, memory_format=form)]
        assert tensors[0].is_contiguous(memory_format=form)
        assert torch.equal(torch.cat(tensors), expected)
    assert joined(loader, "label").tolist() == [0, 1] * 6


def random_wrappers():
    noise = A.Compose([A.GaussNoise(p=1), A.OneOf([A.Blur(), A.CoarseDropout()], p=1)], seed=7)
    old = [
        v1.RandomResizedCrop(32),
        v1.RandomChoice([v1.RandomRotation(30), v1.ColorJitter(0.5)]),
        v1.Lambda(lambda image: noise(image=np.array(image))["image"]),
        v1.ToTensor(),
        v1.Lambda(lambda x: x + np.random.rand() + random.random()),
    ]
    new = [v2.RandomResizedCrop(32), v2.TrivialAugmentWide(), v2.ToImage(), v2.RandomErasing()]
    other = [A.RandomResizedCrop((32, 32)), A.SomeOf([A.ColorJitter(), A.ISONoise()], 1), noise]
    return [
        T.Torchvision(v1.Compose(old)),
        T.Torchvision(v2.Compose(new)),
        T.Albumentations(A.Compose(other)),
    ]


@pytest.mark.parametrize("wrapper", random_wrappers())
def test_results_are_the_same_at_any_worker_count_and_after_resuming(photos, wrapper):
    same = photos[[0] * ROWS]
    one = load(same, wrapper)
    first, second = joined(one), joined(one)
    assert len({image.tobytes() for image in [*first, *second]}) == 2 * ROWS
    two = load(same, wrapper, threads=2, queue_size=1)
    two.load_state_dict(one.state_dict(steps=4))
    assert np.array_equal(joined(two), second[4:])
    two.set_epoch(0)
    assert np.array_equal(joined(two), first)


def detection_wrappers():
    crop = [v2.RandomCrop((40, 44)), v2.RandomHorizontalFlip()]
    sanitized = v2.Compose([*crop, v2.SanitizeBoundingBoxes()])
    named = v2.SanitizeBoundingBoxes(labels_getter=lambda inputs: inputs[1]["labels"])
    pure = v2.Compose([v2.ToImage(), *crop, named, v2.ToPureTensor()])
    steps = [A.RandomCrop(40, 44), A.HorizontalFlip()]
    voc = A.Compose(steps, A.BboxParams("pascal_voc", ["class_labels"]), strict=True)
    yolo = A.Compose([*steps, A.ToTensorV2()], A.BboxParams("yolo"))
    return [
        T.Torchvision(sanitized),
        T.Torchvision(sanitized, pil=False),
        T.Torchvision(pure),
        T.Albumentations(voc),
        T.Albumentations(yolo),
    ]


@pytest.mark.parametrize("wrapper", detection_wrappers())
def test_masks_and_boxes_follow_and_a_dropped_box_takes_its_fields(scenes, wrapper):
    loader = load(scenes, T.RandomFlip(), wrapper, T.RandomFlip(vertical=True))
    kept = 0
    for batch in [*loader, *loader]:
        assert (batch["mask"].dtype, batch["wide"].dtype) == (np.uint8, np.uint16)
        assert np.array_equal(batch["image"][..., 0], batch["mask"] * 80)
        assert np.array_equal(batch["image"], batch["twin"])
        assert np.array_equal(batch["wide"], batch["mask"].astype(np.uint16) * 1000)
        for mask, row in zip(batch["mask"], batch["boxes"], strict=True):
            assert row["labels"].tolist() == [n for n in range(3) if (mask == n + 1).any()]
            assert row["id"].tolist() == (BIG_ID + row["labels"]).tolist()
            assert row["score"].tolist() == (row["labels"] / 4).tolist()
            assert (row["boxes"].dtype, row["boxes"].shape[1:]) == (np.float32, (4,))
            for box, label in zip(row["boxes"], row["labels"], strict=True):
                ys, xs = np.nonzero(mask == label + 1)
                assert np.allclose(box, [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], atol=1e-3)
            kept += len(row["boxes"])
    assert 0 < kept < 2 * sum(row % 4 for row in range(ROWS))


def test_the_reference_detection_recipe_feeds_a_detector_s_form(scenes):
    recipe = v2.Compose(
        [
            v2.ToImage(),
            v2.RandomPhotometricDistort(p=1),
            v2.RandomZoomOut(fill={tv_tensors.Image: (123, 117, 104), "others": 0}),
            v2.RandomIoUCrop(),
            v2.RandomHorizontalFlip(),
            v2.SanitizeBoundingBoxes(),
            v2.ToDtype(torch.float32, scale=True),
        ]
    )
    options = {"columns": ["image", "boxes"], "ragged": ["image"]}
    loader = load(scenes[[3] * 8], T.Torchvision(recipe), **options)
    for images, targets in batches(loader, output=("image", "boxes")):
        for image, target in zip(images, targets, strict=True):
            assert (image.dtype, len(image), image.is_contiguous()) == (torch.float32, 3, True)
            assert (target["boxes"][:, 2:] <= torch.tensor(image.shape[:0:-1])).all()
            assert torch.equal(target["id"], target["labels"] + BIG_ID)


def test_our_transforms_stand_before_and_after(photos):
    flip, normalize = T.Torchvision(v1.RandomHorizontalFlip(1)), T.Normalize(MEAN, STD)
    crop, mix = T.RandomResizedCrop(32), T.MixUp()
    expected = joined(load(photos, crop, T.RandomFlip(1), normalize, mix))
    assert np.array_equal(joined(load(photos, crop, flip, normalize, mix)), expected)
    expected = joined(load(photos, crop, T.RandomFlip(1), normalize))
    assert np.array_equal(joined(load(photos, crop, normalize, flip)), expected)


def test_a_worker_has_one_thread_and_checks_for_no_updates(photos, monkeypatch):
    def counts(image):
        import cv2

        quiet = int(os.environ["NO_ALBUMENTATIONS_UPDATE"])
        return np.array([[[torch.get_num_threads(), cv2.getNumThreads(), quiet]]])

    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.delenv("NO_ALBUMENTATIONS_UPDATE")
    assert (joined(load(photos, T.Torchvision(counts))) == 1).all()


def test_a_pipeline_s_error_names_the_row(photos):
    with pytest.raises(bw.TransformError, match=r"row 0.*Torchvision\(RandomCrop\) raised Value"):
        list(load(photos, T.Torchvision(v1.RandomCrop(500))))
    with pytest.raises(bw.TransformError, match="must return one image, not a tuple"):
        list(load(photos, T.Torchvision(v1.FiveCrop(8))))


class Mine(v2.Transform):
    pass


@pytest.mark.parametrize(
    ("transform", "name", "wrapper"),
    [
        (v1.ToTensor(), "ToTensor", "Torchvision"),
        (v2.Compose([v2.ToImage()]), "Compose", "Torchvision"),
        (v1.functional.resize, "resize", "Torchvision"),
        (torch.nn.Sequential(v2.Resize(8)), "Sequential", "Torchvision"),
        (Mine(), "Mine", "Torchvision"),
        (A.Compose([A.Blur()]), "Compose", "Albumentations"),
        (A.ToTensorV2(), "ToTensorV2", "Albumentations"),
    ],
)
def test_an_unwrapped_transform_is_refused_by_name(photos, transform, name, wrapper):
    for transforms in ([T.Resize(8), transform], transform):
        with pytest.raises(bw.OptionError, match=rf"^{name} is from .*T\.{wrapper}\("):
            bw.Loader(photos, 4, transforms=transforms)
    with pytest.raises(bw.OptionError, match=name):
        T.RandomApply([transform])


def test_a_pipeline_that_would_leave_masks_or_boxes_behind_is_refused(scenes):
    old = v1.Compose([v1.RandomInvert(1)])
    with pytest.raises(bw.OptionError, match="'mask' cannot follow"):
        load(scenes, T.Torchvision(old), columns=["image", "mask"])
    with pytest.raises(bw.OptionError, match="no bbox_params, so 'boxes' cannot follow"):
        load(scenes, T.Albumentations(A.Compose([A.HorizontalFlip()])))
    with pytest.raises(bw.OptionError, match=r"Use T\.Albumentations"):
        T.Torchvision(A.Blur())
    batch = load(scenes, T.Torchvision(old, on=["image", "twin"])).peek()
    assert np.array_equal(255 - batch["twin"][..., 0], batch["mask"] * 80)
    assert np.array_equal(batch["image"], batch["twin"])
