"""The detector example, scored by the real pycocotools."""

import json
import runpy
import sys

import numpy as np
import pytest
import torch
from integrations.recipes.jobs import EXAMPLES
from PIL import Image
from pycocotools.coco import COCO

import batchwell as bw
from batchwell.layers.torch import batches

SCRIPT = str(EXAMPLES / "detector.py")
CHANNELS = {90: 0, 0: 1, 17: 2}
"""Each category's colour. The ids have gaps, and are not in order."""


def coco(root, rows):
    """Writes images of many shapes, with a rectangle in each half, and ingests them."""
    rng, images, annotations = np.random.default_rng(rows), [], []
    root.mkdir()
    for row, image_id in enumerate(rng.choice(10**6, rows, replace=False).tolist()):
        height, width = rng.integers(100, 160, 2).tolist()
        pixels = rng.integers(0, 60, (height, width, 3), np.uint8)
        for left in [0, width // 2] if row else []:
            w, h = rng.integers(30, 48, 2).tolist()
            x, y = left + int(rng.integers(width // 2 - w)), int(rng.integers(height - h))
            category = int(rng.choice(list(CHANNELS)))
            pixels[y : y + h, x : x + w, CHANNELS[category]] = 255
            box = {"image_id": image_id, "category_id": category, "bbox": [x, y, w, h]}
            number = len(annotations) + 1
            annotations.append(box | {"id": number, "area": w * h, "iscrowd": int(number == 5)})
        Image.fromarray(pixels).save(root / f"{row}.jpg")
        images.append({"id": image_id, "file_name": f"{row}.jpg", "height": height, "width": width})
    categories = [{"id": id, "name": "rgb"[channel]} for id, channel in CHANNELS.items()]
    document = {"images": images, "annotations": annotations, "categories": categories}
    root.with_suffix(".json").write_text(json.dumps(document))
    return bw.ingest(root, root.with_suffix(".well"), labels=root.with_suffix(".json"))


@pytest.mark.parametrize("size", [20, 333])
def test_the_loaders_own_boxes_score_1_once_they_are_scaled_back(tmp_path, size):
    def perfect(batch):
        return [row | {"scores": torch.ones(len(row["labels"]))} for row in batch["boxes"]]

    example = runpy.run_path(SCRIPT)
    val = list(batches(example["make_loader"](coco(tmp_path / "val", 13), size)))
    truth = COCO(tmp_path / "val.json")
    assert {max(image.shape[1:]) for batch in val for image in batch["image"]} == {size}
    assert example["score"](perfect, val, truth) == pytest.approx(1)
    for batch in val:
        batch["_image_original_size"] = torch.tensor([image.shape[1:] for image in batch["image"]])
    assert example["score"](perfect, val, truth) < 0.05


@pytest.fixture
def one_thread():
    """PyTorch's threads spin, which on a busy machine costs a small model more than they gain."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.mark.usefixtures("one_thread")
def test_it_learns_to_find_rectangles_that_it_has_not_seen(tmp_path, monkeypatch, capsys):
    def mean_ap(epochs):
        arguments = ["train.well", "val.well", "val.json", "--size=48", f"--epochs={epochs}"]
        monkeypatch.setattr(sys, "argv", [SCRIPT, *arguments])
        runpy.run_path(SCRIPT, run_name="__main__")
        return float(capsys.readouterr().out.rpartition("mAP ")[2])

    monkeypatch.chdir(tmp_path)
    coco(tmp_path / "train", 96)
    coco(tmp_path / "val", 13)
    assert mean_ap(0) < 0.05
    assert mean_ap(10) > 0.4
