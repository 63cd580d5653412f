"""Profiles many epochs with Memray, and fails if memory keeps growing."""

import argparse
import sys

import memray
import numpy as np

import batchwell as bw
from batchwell import transforms as T

# The bookkeeping of the batches that are under way comes and goes.
NOISE_BYTES = 50_000


def profile(loader: bw.Loader, epochs: int, capture: str) -> None:
    """Records every allocation, of Python and of native code, on all threads."""
    for _ in loader:  # Loads the compiled kernels, which stay.
        pass
    file = memray.FileDestination(capture, overwrite=True)
    with memray.Tracker(destination=file, trace_python_allocators=True, memory_interval_ms=1):
        for _ in range(epochs):
            for _batch in loader:
                pass  # Your training step.


def check(capture: str) -> None:
    heap = [snapshot.heap for snapshot in memray.FileReader(capture).get_memory_snapshots()]
    if len(heap) < 100:
        sys.exit("The run was too short to judge. Give it more epochs.")
    tenths = [np.median(tenth) for tenth in np.array_split(heap, 10)]
    print("MB in each tenth of the run:", *(f"{size / 1e6:.2f}" for size in tenths))
    # The buffer pools take a few steps up to their bound. A leak grows all the time.
    if (growth := np.median(np.diff(tenths))) > NOISE_BYTES:
        sys.exit(f"Memory grows by {growth:,.0f} bytes in each tenth.")
    print("Memory is flat.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="a dataset with the columns image and label")
    parser.add_argument("--epochs", type=int, default=100)
    args = parser.parse_args()

    augment = [T.RandomResizedCrop(32), T.RandomFlip(), T.Normalize(0.5, 0.25)]
    ds = bw.open(args.dataset)
    loader = bw.Loader(ds, 32, shuffle=True, columns=["image", "label"], transforms=augment)
    profile(loader, args.epochs, "epochs.bin")
    check("epochs.bin")
