"""Wrapped pipelines, beside the same ones in a DataLoader: python benchmarks/wrapped.py FOLDER

Each is RandomResizedCrop, flip and Normalize, to float32 NCHW tensors. The DataLoader reads the
files with the decoder that the pipeline's library recommends, and has a worker for each core.
Add `--short` for a rough figure in a fraction of the time.
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import compare, photo_folder, race
from recipe import MEAN, SIDE, STD, counting

import batchwell as bw

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"

BATCH, CORES = 50, len(os.sched_getaffinity(0))


def version_1():
    """The pipeline, and how a user's own dataset would call it on a file."""
    from PIL import Image
    from torchvision import transforms as v1

    steps = [v1.RandomResizedCrop(SIDE), v1.RandomHorizontalFlip(), v1.ToTensor()]
    pipeline = v1.Compose([*steps, v1.Normalize(MEAN, STD)])
    return pipeline, lambda file: pipeline(Image.open(file).convert("RGB"))


def version_2():
    import torch
    from torchvision.io import decode_jpeg, read_file
    from torchvision.transforms import v2

    steps = [v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip()]
    pipeline = v2.Compose([*steps, v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)])
    return pipeline, lambda file: pipeline(decode_jpeg(read_file(file), "RGB"))


def albumentations():
    import albumentations as A
    import cv2

    cv2.setNumThreads(0)
    steps = [A.RandomResizedCrop((SIDE, SIDE)), A.HorizontalFlip(), A.Normalize(MEAN, STD)]
    pipeline = A.Compose([*steps, A.ToTensorV2()])
    return pipeline, lambda file: pipeline(image=cv2.imread(file, cv2.IMREAD_COLOR_RGB))["image"]


PIPELINES = {
    "torchvision v1": version_1,
    "torchvision v2": version_2,
    "albumentations": albumentations,
}


def batchwell(make, path):
    from batchwell import transforms as T
    from batchwell.layers.torch import batches

    wrap = T.Albumentations if make is albumentations else T.Torchvision
    options = {"shuffle": True, "columns": ["image", "label"], "transforms": [wrap(make()[0])]}
    return counting(batches(bw.Loader(bw.open(path), BATCH, threads=CORES, **options)))


class Files:
    def __init__(self, files, load):
        self.files, self.load = list(map(str, files)), load

    def __len__(self):
        return len(self.files)

    def __getitem__(self, row):
        return self.load(self.files[row]), row


def dataloader(make, files):
    from torch.utils.data import DataLoader

    options = {"shuffle": True, "num_workers": CORES, "persistent_workers": True}
    return counting(DataLoader(Files(files, make()[1]), BATCH, **options), 0)


def main(photos, scratch, *, short):
    folder, files = photo_folder(photos, scratch, *[500] * short)
    bw.ingest(folder, stored := scratch / "photos.well")
    for name, make in PIPELINES.items():
        contestants = {
            f"{name}, wrapped": partial(batchwell, make, stored),
            f"{name}, in a DataLoader": partial(dataloader, make, files),
        }
        rates = race(contestants, *[3] * short)
        compare("wrapped / DataLoader", *rates.values(), "1")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(sys.argv[1], Path(temporary), short="--short" in sys.argv[2:])
