"""The pinned queue on a machine with a GPU and many cores: python benchmarks/gpu.py FOLDER"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import compare, fastest, photo_folder, race
from recipe import MEAN, SIDE, STD, TorchvisionFiles, loader

import batchwell as bw

BATCH, CORES = 256, len(os.sched_getaffinity(0))


def finishing(batches, finish=lambda batch: batch["image"]):
    """An epoch that ends only when the GPU has."""
    import torch

    def epoch():
        rows = sum(len(finish(batch)) for batch in batches)
        torch.cuda.synchronize()
        return rows

    return epoch


def batchwell(path, **options):
    from batchwell.layers.torch import batches

    return finishing(batches(loader(path, BATCH, normalize=True, **options), device="cuda"))


def batchwell_jax(path):
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    from batchwell.layers.jax import batches

    feed = batches(loader(path, BATCH, normalize=True))
    return lambda: sum(len(batch["image"].block_until_ready()) for batch in feed)


def dataloader(files):
    """uint8 crosses the bus here too, and is normalised on the GPU."""
    import torch

    mean, std = (255 * torch.tensor(x, device="cuda").view(3, 1, 1) for x in (MEAN, STD))
    options = {"num_workers": CORES, "persistent_workers": True, "pin_memory": True}
    feed = torch.utils.data.DataLoader(TorchvisionFiles(files), BATCH, shuffle=True, **options)
    return finishing(feed, lambda batch: (batch[0].cuda(non_blocking=True) - mean).div_(std))


def transfer(path):
    """Whole preloaded images and no transform, so that the bus is the limit."""
    from batchwell.layers.torch import batches

    feed = bw.Loader(bw.open(path), BATCH, shuffle=True, preload=True)
    return finishing(batches(feed, device="cuda"))


def bare_copy():
    import torch

    batch = torch.randint(256, (BATCH, 3, SIDE, SIDE), dtype=torch.uint8).pin_memory()
    return finishing([batch] * 64, lambda pinned: pinned.cuda(non_blocking=True))


def main(photos, scratch):
    import torch

    print(torch.cuda.get_device_name())
    folder, files = photo_folder(photos, scratch, at_least=16_000)
    path, crops = scratch / "photos.well", scratch / "crops.well"
    with bw.create(crops, {"image": bw.Image("jpeg", 90)}).write() as writer:
        bw.ingest(folder, path)
        writer.extend({"image": (image for batch in loader(path) for image in batch["image"])})
    rates = race(
        {
            "batchwell": partial(batchwell, path),
            "batchwell, 1 thread": partial(batchwell, path, threads=1),
            "batchwell, 4 threads": partial(batchwell, path, threads=4),
            "batchwell, preloaded": partial(batchwell, path, preload=True),
            "batchwell to JAX": partial(batchwell_jax, path),
            "DataLoader with pin_memory": partial(dataloader, files),
            "transfer, through the loader": partial(transfer, crops),
            "transfer, a bare pinned copy": bare_copy,
        },
        rounds=3,
    )
    ours, copies = rates["batchwell"], rates["transfer, a bare pinned copy"]
    compare(
        "transfer / a bare pinned copy", rates["transfer, through the loader"], copies, "goal 0.9"
    )
    compare(f"{CORES} threads / 1", ours, rates["batchwell, 1 thread"], "goal 12 on 16")
    compare("batchwell / DataLoader", ours, fastest(rates, "DataLoader"), "goal 3")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(sys.argv[1], Path(temporary))
