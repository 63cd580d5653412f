"""Trains a small detector on a COCO-format set, and scores it with pycocotools.

batchwell ingest train/ train.well --labels train.json
batchwell ingest val/ val.well --labels val.json
python detector.py train.well val.well val.json
"""

import argparse
from collections.abc import Callable, Iterable
from typing import Any

import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import nn
from torchvision.models.detection import FCOS
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import Conv2dNormActivation, box_convert

import batchwell as bw
from batchwell import transforms as T
from batchwell.layers.torch import batches


def make_loader(ds: bw.View, size: int, *augment: Any, shuffle: bool = False) -> bw.Loader:
    # torchvision's detectors take a list of images from 0 to 1, and pad them themselves.
    return bw.Loader(
        ds,
        8,
        shuffle=shuffle,
        columns=["image", "boxes", "image_id", "_image_original_size"],
        transforms=[T.Resize(None, max_size=size), *augment, T.Normalize(0, 1)],
        ragged=["image"],
    )


def without_crowds(targets: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{key: row[key][row["iscrowd"] == 0] for key in ("boxes", "labels")} for row in targets]


def make_model(classes: int, size: int) -> nn.Module:
    backbone = nn.Sequential(*(Conv2dNormActivation(n, 64, stride=2) for n in (3, 64, 64)))
    backbone.out_channels = 64
    anchors = AnchorGenerator(sizes=((8,),), aspect_ratios=((1.0,),))
    return FCOS(backbone, classes, min_size=size, max_size=size, anchor_generator=anchors)


def score(detect: Callable[[Any], Any], val: Iterable[Any], truth: COCO) -> float:
    """COCO's mAP, for a function from a batch to each of its images' boxes, labels and scores."""
    category_ids = sorted(truth.getCatIds())  # Labels count the categories in this order.
    results = []
    for batch in val:
        for row, found in enumerate(detect(batch)):
            height, width = batch["_image_original_size"][row].tolist()
            _, loaded_height, loaded_width = batch["image"][row].shape
            scales = torch.tensor([width / loaded_width, height / loaded_height] * 2)
            boxes = box_convert(found["boxes"].cpu() * scales, "xyxy", "xywh").tolist()
            image = {"image_id": int(batch["image_id"][row])}
            labels, scores = found["labels"].tolist(), found["scores"].tolist()
            results += [
                image | {"category_id": category_ids[label], "bbox": box, "score": chance}
                for box, label, chance in zip(boxes, labels, scores, strict=True)
            ]
    if not results:  # pycocotools cannot load an empty list.
        return 0.0
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return float(evaluation.stats[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", help="a dataset that was ingested with a COCO file")
    parser.add_argument("val", help="another, with the same categories")
    parser.add_argument("val_json", help="the COCO file of val")
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--size", type=int, default=320, help="of an image's longer side")
    args = parser.parse_args()

    train, val = bw.open(args.train), bw.open(args.val)
    names = train.schema["boxes"].names
    if val.schema["boxes"].names != names:
        parser.error("train and val have different categories.")
    loader = make_loader(train, args.size, T.RandomFlip(), shuffle=True)

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = make_model(len(names), args.size).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.001)
    for epoch in range(args.epochs):
        for images, targets in batches(loader, device=device, output=("image", "boxes")):
            optimizer.zero_grad()
            loss = sum(model(images, without_crowds(targets)).values())
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.3f}")

    model.eval()
    val_batches = batches(make_loader(val, args.size), device=device)
    with torch.no_grad():
        mean_ap = score(lambda batch: model(batch["image"]), val_batches, COCO(args.val_json))
    print(f"mAP {mean_ap:.3f}")


if __name__ == "__main__":
    main()
