"""A shuffled epoch of more photos than memory holds: python benchmarks/beyond_memory.py FOLDER

It writes 1.2 times the machine's memory to TMPDIR, which must be a disk. torchvision has a tenth as
many files, which are dropped from the page cache first, so that it too waits for the disk.
"""

import os
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from harness import memory_bytes, photo_folder
from photos import batchwell, torchvision

import batchwell as bw
from batchwell.store.threads import usable_memory


def drop_from_cache(files):
    for path in files:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def report(title, work):
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from now.
    before, began = memory_bytes("VmRSS"), time.perf_counter()
    rate = work() / (time.perf_counter() - began)
    grown = (memory_bytes("VmHWM") - before) / 1e6
    print(f"{title:<44}{rate:>10,.0f} /s, and {grown:,.0f} MB more memory", flush=True)


def write(path, files, rows):
    with bw.create(path, {"image": bw.Image(), "label": bw.Label()}).write() as writer:
        writer.extend({"image": islice(cycle(files), rows), "label": [0] * rows})
    return rows


def main(photos, scratch):
    originals = photo_folder(photos, scratch / "originals", 1)[1]
    gigabytes = 1.2 * usable_memory() / 1e9
    rows = int(gigabytes * 1e9 * len(originals) / sum(f.stat().st_size for f in originals))
    files = photo_folder(photos, scratch, rows // 10)[1]
    write(scratch / "warm-up.well", originals, 100)
    batchwell(scratch / "warm-up.well")()
    for path, count in (scratch / "tenth.well", rows // 10), (scratch / "all.well", rows):
        size = f"{count:,} photos, {gigabytes * count / rows:.1f} GB"
        report(f"write {size}", lambda: write(path, originals, count))  # noqa: B023
        report(f"load {size}", batchwell(path))
    drop_from_cache(files)
    report("torchvision, from the disk", torchvision(files))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(sys.argv[1], Path(temporary))
