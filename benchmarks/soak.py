"""Runs loaders, writers and gc together, and fails unless memory, threads and files stay flat.

    python benchmarks/soak.py 30

The dataset keeps its size, so whatever grows is a leak. Every batch is checked.
"""

import argparse
import io
import itertools
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

import batchwell as bw
from batchwell import transforms as T

ROWS, WRITERS, STEP_ROWS, PHOTOS, SIDE, CROP = 2000, 2, 16, 20, 128, 64
HISTORY = timedelta(seconds=20)
UNTIDY_COMMITS = 40
"""Writers stay no further ahead of `compact` and `gc`, or the dataset would not keep its size."""
PERIODS = 6
SLACK = {"RSS, MB": 20, "threads": 4, "open files": 4}
"""How far the last period's median may lie above the second's. The first is the warm-up."""


class Soak:
    """Each job does one round of its work. A row's serial number decides all its other values."""

    def __init__(self, folder):
        self.path, self.done = Path(folder, "soak.well"), Counter()
        self.photos = [photo(number) for number in range(PHOTOS)]
        middle = slice((SIDE - CROP) // 2, (SIDE + CROP) // 2)
        pixels = np.stack([Image.open(io.BytesIO(file)) for file in self.photos])
        self.middles, self.means = pixels[:, middle, middle], pixels.mean((1, 2, 3))
        number = bw.Array("int64")
        schema = {"image": bw.Image(), "serial": number, "edit": number, "note": bw.Text()}
        ds = bw.create(self.path, schema)
        with ds.write() as w:
            w.extend(self.rows(np.arange(ROWS)))
        ds.tag("start")
        self.opened, self.tidied_at = {}, 0

    def jobs(self):
        start = bw.open(self.path, "start")
        crops = [T.RandomResizedCrop(CROP), T.RandomFlip()]
        lasting = bw.Loader(start, 64, shuffle=True, transforms=crops, threads=2, preload="20MB")
        rngs = map(np.random.default_rng, itertools.count())
        return [
            partial(self.epoch, lasting),
            partial(self.reopen, next(rngs)),
            *(partial(self.write, n, next(rngs)) for n in range(WRITERS)),
            partial(self.tidy),
        ]

    def rows(self, serials):
        images = [self.photos[serial % PHOTOS] for serial in serials]
        return {"image": images, "serial": serials, **edited(serials, np.zeros_like(serials))}

    def epoch(self, loader, *, exact=False):
        serials = np.concatenate([self.checked(batch, exact) for batch in loader])
        assert len(set(serials)) == len(serials) == ROWS, "An epoch missed or repeated rows."
        self.done["epochs"] += 1

    def checked(self, batch, exact):
        serials, images = batch["serial"], batch["image"]
        assert batch["note"] == edited(serials, batch["edit"])["note"], "A row is torn."
        if exact:
            assert np.array_equal(images, self.middles[serials % PHOTOS]), "Wrong pixels."
        else:
            off = images.mean((1, 2, 3)) - self.means[serials % PHOTOS]
            assert abs(off).max() < 4, "A crop is of another photo."
        self.done["rows checked"] += len(serials)
        return serials

    def reopen(self, rng):
        ds, seed = bw.open(self.path), int(rng.integers(1 << 30))
        options = {"transforms": [T.CenterCrop(CROP)], "threads": 2, "preload": seed % 2 == 0}
        loader = bw.Loader(ds, 32, shuffle=True, seed=seed, **options)
        for batch in itertools.islice(loader, rng.integers(1, 5)):
            self.checked(batch, exact=True)
        self.done["passes abandoned"] += 1
        if rng.random() < 0.3:
            self.epoch(loader, exact=True)

    def write(self, writer, rng):
        """Writers keep to their own rows, so they race for the log but never conflict."""
        time.sleep(0.1)
        if self.done["commits"] >= self.tidied_at + UNTIDY_COMMITS:
            return
        ds = self.opened.pop(writer, None) or bw.open(self.path)  # Anew only after a failure.
        serials = ds["serial"][:]
        own = np.flatnonzero(serials % WRITERS == writer)
        gone, changed = rng.choice(own, (2, STEP_ROWS), replace=False)
        with ds.write() as w:
            w.extend(self.rows(serials[own].max() + WRITERS * np.arange(1, STEP_ROWS + 1)))
            w.update(changed, edited(serials[changed], rng.integers(1 << 40, size=STEP_ROWS)))
            w.delete(gone)
        self.opened[writer] = ds
        self.done["commits"] += 1

    def tidy(self):
        ds = bw.open(self.path)
        ds.compact()
        collected = ds.gc(keep_last=20, older_than=HISTORY)
        self.done.update({"compactions": 1, "versions dropped": len(collected.versions)})
        self.tidied_at = self.done["commits"]
        time.sleep(2)

    def repeat(self, job, stop):
        try:
            while not stop.is_set():
                try:
                    job()
                except bw.NotFoundError as error:  # It took longer than HISTORY.
                    if "dropped by gc" not in str(error):
                        raise
                    self.done[f"rounds of {job.func.__name__} that outlasted their version"] += 1
        finally:
            stop.set()


def photo(number):
    """A JPEG whose brightness tells which it is, in any crop."""
    noise = np.random.default_rng(number).integers(-8, 9, (SIDE, SIDE, 3))
    file = io.BytesIO()
    Image.fromarray((20 + 11 * number + noise).astype(np.uint8)).save(file, "JPEG", quality=90)
    return file.getvalue()


def edited(serials, edits):
    return {"edit": edits, "note": [f"{s}: {e}" for s, e in zip(serials, edits, strict=True)]}


def sample(seconds, stop):
    """The median of each of `SLACK`'s measures over that time."""
    process, end, samples = psutil.Process(), time.monotonic() + seconds, []
    while not samples or (time.monotonic() < end and not stop.wait(0.25)):
        samples.append((process.memory_info().rss / 1e6, process.num_threads(), process.num_fds()))
    return [statistics.median(values) for values in zip(*samples, strict=True)]


def run(soak, minutes):
    """Prints a line for each period, and returns the measures that grew."""
    jobs, stop, periods = soak.jobs(), threading.Event(), []
    for job in jobs:  # Kernels compile here, and not in the first period.
        job()
    print("".join(f"{title:>12}" for title in ["minute", *SLACK, "commits", "epochs"]))
    with ThreadPoolExecutor(len(jobs)) as pool:
        began = time.monotonic()
        running = [pool.submit(soak.repeat, job, stop) for job in jobs]
        try:
            while len(periods) < PERIODS and not stop.is_set():
                periods.append(sample(60 * minutes / PERIODS, stop))
                counts = soak.done["commits"], soak.done["epochs"]
                line = (time.monotonic() - began) / 60, *periods[-1], *counts
                print("".join(f"{round(value, 1):>12,}" for value in line), flush=True)
        finally:
            stop.set()
    for job in running:
        job.result()
    growth = zip(SLACK.items(), np.subtract(periods[-1], periods[1]), strict=True)
    return [f"{name} grew by {grown:.0f}" for (name, slack), grown in growth if grown > slack]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("minutes", type=float)
    minutes = parser.parse_args().minutes
    with tempfile.TemporaryDirectory() as folder:
        soak = Soak(folder)
        faults = run(soak, minutes)
        faults += [damage.message for damage in bw.open(soak.path).verify(progress=False)]
        stored_mb = sum(pack.stat().st_size for pack in (soak.path / "data").iterdir()) / 1e6
    print(", ".join(f"{count:,} {name}" for name, count in soak.done.items()))
    print(f"{stored_mb:,.0f} MB of packs remain.")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
