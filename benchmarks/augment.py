"""The modern classification recipe, beside torchvision v2: python benchmarks/augment.py FOLDER

RandomResizedCrop, flip, TrivialAugmentWide, Normalize, RandomErasing and MixUp, with the options
of torchvision's ResNet-50 recipe. Its DataLoader mixes in the workers, as that recipe does.
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import compare, fastest, photo_folder, race
from recipe import MEAN, SIDE, STD, counting

import batchwell as bw

BATCH, CORES = 50, len(os.sched_getaffinity(0))
CLASSES, ERASED_SHARE, ALPHA = 1000, 0.1, 0.2


def batchwell(path, *, half=False, **options):
    import torch

    from batchwell import transforms as T
    from batchwell.layers.torch import batches

    steps = [
        T.RandomResizedCrop(SIDE),
        T.RandomFlip(),
        T.TrivialAugmentWide(interpolation="bilinear"),
        T.Normalize(MEAN, STD),
        T.RandomErasing(ERASED_SHARE),
        T.MixUp(alpha=ALPHA, num_classes=CLASSES),
    ]
    view = bw.open(path) if path.suffix == ".well" else bw.source(path)
    options |= {"shuffle": True, "columns": ["image", "label"], "transforms": steps}
    form = {"dtype": torch.bfloat16, "memory_format": torch.channels_last} if half else {}
    return counting(batches(bw.Loader(view, BATCH, **options), **form))


class Files:
    """Augments PIL images, as the recipe does by default, or else uint8 tensors."""

    def __init__(self, files, pillow):
        import torch
        from torchvision.transforms import v2

        self.files, self.pillow = list(map(str, files)), pillow
        self.augment = v2.Compose(
            [
                v2.RandomResizedCrop(SIDE),
                v2.RandomHorizontalFlip(),
                v2.TrivialAugmentWide(interpolation=v2.InterpolationMode.BILINEAR),
                *[v2.PILToTensor()] * pillow,
                v2.ToDtype(torch.float32, scale=True),
                v2.Normalize(MEAN, STD, inplace=True),
                v2.RandomErasing(ERASED_SHARE, inplace=True),
            ]
        )

    def __len__(self):
        return len(self.files)

    def __getitem__(self, row):
        from PIL import Image
        from torchvision.io import decode_jpeg, read_file

        file = self.files[row]
        image = (
            Image.open(file).convert("RGB") if self.pillow else decode_jpeg(read_file(file), "RGB")
        )
        return self.augment(image), row % CLASSES


def torchvision(files, *, pillow):
    from torch.utils.data import DataLoader, default_collate
    from torchvision.transforms import v2

    mix = v2.MixUp(alpha=ALPHA, num_classes=CLASSES)
    loader = DataLoader(
        Files(files, pillow),
        BATCH,
        shuffle=True,
        num_workers=CORES,
        persistent_workers=True,
        collate_fn=lambda samples: mix(*default_collate(samples)),
    )
    return counting(loader, 0)


def main(photos, scratch):
    folder, files = photo_folder(photos, scratch)
    bw.ingest(folder, stored := scratch / "photos.well")
    rates = race(
        {
            "batchwell": partial(batchwell, stored),
            "batchwell, bfloat16 and channels-last": partial(batchwell, stored, half=True),
            "batchwell, the folder in place": partial(batchwell, folder),
            "batchwell, preloaded": partial(batchwell, stored, preload=True),
            "torchvision v2, tensors": partial(torchvision, files, pillow=False),
            "torchvision v2, PIL images": partial(torchvision, files, pillow=True),
        }
    )
    peer = fastest(rates, "torchvision")
    compare("full recipe / torchvision's faster way", rates["batchwell"], peer, "2, goal 3")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(sys.argv[1], Path(temporary))
