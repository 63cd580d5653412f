"""Saves and loads ResNet-50 and a 2 GB model, beside torch.save and torch.load.

Usage: checkpoints.py [MODEL ...], of resnet50 and 2gb. Files go in TMPDIR, which must be a disk.
Contestants take turns in one process, since only a part of each turn is timed: not changing the
weights, and not deleting the last turn's files. Loads read from the page cache.
"""

import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch
import torchvision
from harness import compare, memory_bytes
from safetensors.torch import save_file

import batchwell as bw


def transformer():
    """The shapes of a language model of 2 GB, with a classifier as its head."""
    layer = torch.nn.TransformerEncoderLayer(1536, 12, 6144, batch_first=True)
    parts = {
        "embedding": torch.nn.Embedding(32_000, 1536),
        "encoder": torch.nn.TransformerEncoder(layer, 16),
        "fc": torch.nn.Linear(1536, 1000),
    }
    return torch.nn.ModuleDict(parts)


MODELS = {"resnet50": (torchvision.models.resnet50, 12), "2gb": (transformer, 6)}


def train(tensors):
    """Changes every block of every tensor, each in its own way."""
    for tensor in tensors:
        some = tensor.view(-1)[::100_000]
        some.copy_(torch.randint(1 << 24, some.shape))


def synced(path):
    with path.open("rb") as file:
        os.fsync(file.fileno())


def turn(state, folder, number):
    """The seconds that each contestant takes, by name."""
    seconds, run = {}, bw.Checkpoints(folder / "run.well")
    run.save({})  # A run makes its store once.

    def timed(name, *steps):
        began = time.perf_counter()
        results = [step() for step in steps]
        seconds[name] = time.perf_counter() - began
        del results

    pt, st = folder / "model.pt", folder / "model.safetensors"
    saves = [
        ("save: torch.save and sync", lambda: torch.save(state, pt), lambda: synced(pt)),
        ("save: safetensors and sync", lambda: save_file(state, st), lambda: synced(st)),
        ("save: batchwell", lambda: run.save(state)),
    ]
    loads = [("load: torch.load", lambda: torch.load(pt)), ("load: batchwell", run.load)]
    train(state.values())
    for rivals in (saves, loads):
        # Whoever goes first gets the memory that was freed last, which is the quickest to reuse.
        for place in range(len(rivals)):
            timed(*rivals[(number + place) % len(rivals)])
    timed("load into the model: batchwell", lambda: run.load(into=state))
    train([state["fc.weight"], state["fc.bias"]])
    timed("save a new head: batchwell", lambda: run.save(state))
    train(state.values())
    timed("save, wait=False: batchwell", lambda: run.save(state, wait=False))
    run.wait()
    return seconds


def disk_bytes(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def space(state, folder):
    run = bw.Checkpoints(folder)
    train(state.values())
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from now.
    before = memory_bytes("VmRSS")
    run.save(state)
    extra, most = memory_bytes("VmHWM") - before, max(t.nbytes for t in state.values()) + 64e6
    print(f"  {'extra memory for a save':<58}{extra / 1e6:>6.1f} MB (at most {most / 1e6:.0f})")
    before, head = disk_bytes(folder), [state["fc.weight"], state["fc.bias"]]
    train(head)
    run.save(state)
    added = (disk_bytes(folder) - before) / sum(tensor.nbytes for tensor in head)
    print(f"  {'disk added by a new head, over its size':<58}{added:>6.3f}x  (at most 1.01)")


def measure(name, scratch):
    make, rounds = MODELS[name]
    state = make().state_dict()
    size_mb = sum(tensor.nbytes for tensor in state.values()) / 1e6
    cores = len(os.sched_getaffinity(0))
    print(f"{name}: {len(state)} tensors, {size_mb:,.0f} MB, {cores} cores", flush=True)
    space(state, scratch / "space.well")
    shutil.rmtree(scratch / "space.well")
    rates = {}
    for number in range(rounds):
        os.sync()
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            for title, seconds in turn(state, Path(folder), number).items():
                rates.setdefault(title, []).append(1 / seconds)
    for title, found in rates.items():
        spread = f"{1000 / max(found):,.0f} to {1000 / min(found):,.0f}"
        print(f"{title:<44}{1000 / statistics.median(found):>14,.1f} ms  ({spread})")
    full, theirs = rates["save: batchwell"], rates["save: torch.save and sync"]
    head = rates["save a new head: batchwell"]
    compare("save, over torch.save and sync", full, theirs, "at least 1, goal 2")
    compare("load, over torch.load", rates["load: batchwell"], rates["load: torch.load"], "1.5")
    compare("a new head, over torch.save and sync", head, theirs, "5")
    compare("a new head, over our full save", head, full, "5")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or MODELS:
            measure(name, Path(scratch))
