"""Ingest, random reads, size and start-up: python benchmarks/storing.py FOLDER"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from harness import compare, fastest, photo_folder, race

import batchwell as bw

CORES = len(os.sched_getaffinity(0))
FIRST_BATCH = "import sys, pathlib, recipe; next(iter(recipe.loader(pathlib.Path(sys.argv[1]))))"


def ingest(folder, path):
    """Synced to disk. Removing the last copy is timed too."""

    def epoch():
        shutil.rmtree(path, ignore_errors=True)
        return len(bw.ingest(folder, path))

    return epoch


def decode(file):
    from PIL import Image

    with Image.open(file) as image:
        image.load()
    return 1


def pillow(files, executor):
    def epoch():
        with executor(CORES) as pool:
            return sum(pool.map(decode, files, chunksize=50))

    return epoch


def taking(take, rows):
    rng = np.random.default_rng(0)
    return lambda: sum(len(take(rng.choice(rows, 64, replace=False).tolist())) for _ in range(50))


def batchwell_take(path):
    images = bw.open(path)["image"]
    return taking(images.raw, len(images))


def lance_take(files, path):
    """Its result stays an Arrow table, while batchwell's is a list of bytes."""
    import lance
    import pyarrow

    table = pyarrow.table({"image": [file.read_bytes() for file in files]})
    return taking(lance.write_dataset(table, path).take, len(files))


def first_batch_s(path):
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", FIRST_BATCH, path], check=True, cwd=Path(__file__).parent)
    return time.perf_counter() - began


def main(photos, scratch):
    folder, files = photo_folder(photos, scratch)
    path = scratch / "photos.well"
    bw.ingest(folder, path)
    rates = race(
        {
            "ingest": partial(ingest, folder, scratch / "again.well"),
            "Pillow's decode, threads": partial(pillow, files, ThreadPoolExecutor),
            "Pillow's decode, processes": partial(pillow, files, ProcessPoolExecutor),
            "raw, 64 at random": partial(batchwell_take, path),
            "Lance take, 64 at random": partial(lance_take, files, scratch / "photos.lance"),
        }
    )
    compare("ingest / one full decode", rates["ingest"], fastest(rates, "Pillow"), "1, goal 1.5")
    compare("raw / Lance take", rates["raw, 64 at random"], fastest(rates, "Lance"), "2, goal 4")
    stored = sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
    compare(
        "stored bytes / the files'",
        [stored],
        [sum(f.stat().st_size for f in files)],
        "at most 1.05",
    )
    first_batch_s(path)  # Compiles the kernels, if they are not cached.
    started_s = statistics.median(first_batch_s(path) for _ in range(5))
    print(f"  Python's start, the first batch and exit: {started_s:.2f} s  (at most 2)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(sys.argv[1], Path(temporary))
