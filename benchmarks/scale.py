"""Each verb on 100,000 and on a million tiny files: python benchmarks/scale.py [ROWS]

Every job is a process of its own, timed from start to exit, with its peak memory. Ten times the
rows should take about ten times as long.
"""

import io
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import batchwell as bw

DISTINCT = 1000
COMMAND = "from batchwell.cli import main; main()"


def verb(line):
    return [sys.executable, "-c", COMMAND, *line.split()]


def python(name):
    return [sys.executable, "-c", f"import scale; scale.{name}()"]


def epoch(opened=bw.open, path="tiny.well"):
    for _ in bw.Loader(opened(path), 256, shuffle=True, columns=["image", "label"]):
        pass


def epoch_in_place():
    epoch(bw.source, "files")


def derive():
    def brightness(batch):
        return [image.mean() for image in batch["image"]]

    bw.open("tiny.well").derive("mean", brightness, inputs=["image"], type=bw.Array("float32"))


def _tables():
    import pyarrow

    for folder in sorted(Path("files").iterdir()):
        paths = sorted(map(str, folder.iterdir()))
        images = [Path(path).read_bytes() for path in paths]
        yield pyarrow.record_batch({"image": images, "path": paths})


def lance_write():
    """It neither decodes the files nor syncs."""
    import lance

    lance.write_dataset(_tables(), "tiny.lance", next(_tables()).schema)


def torchvision_epoch():
    from torch.utils.data import DataLoader
    from torchvision.datasets import ImageFolder
    from torchvision.io import decode_image

    files = ImageFolder("files", loader=decode_image)
    for _ in DataLoader(files, 256, True, num_workers=len(os.sched_getaffinity(0))):
        pass


JOBS = {
    "ingest": verb("ingest files tiny.well"),
    "  Lance's write of the bytes": python("lance_write"),
    "a shuffled epoch": python("epoch"),
    "the same, in place": python("epoch_in_place"),
    "  torchvision's ImageFolder": python("torchvision_epoch"),
    "info": verb("info tiny.well"),
    "filter": verb("filter tiny.well label==3"),
    "split": verb("split tiny.well train=0.9 val=0.1"),
    "verify": verb("verify tiny.well"),
    "check": verb("check tiny.well"),
    "copy": verb("copy tiny.well out"),
    "export, Parquet": verb("export tiny.well out --format parquet"),
    "export, WebDataset": verb("export tiny.well out --format webdataset"),
    "export, files": verb("export tiny.well out --format folder"),
    "  cp -r and sync": ["sh", "-c", "cp -r files out && sync"],
    "derive": python("derive"),
    "update a tenth": verb("update tiny.well --where _id%10==0 --set label=class-0"),
    "diff": verb("diff tiny.well 1"),
    "delete a tenth": verb("delete tiny.well --where _id%10==1"),
    "compact": verb("compact tiny.well"),
    "gc": verb("gc tiny.well --keep-last 1"),
}


def make_files(folder, rows):
    """PNGs of 28 x 28, each with its own last bytes, so that none is a duplicate."""
    rng, pngs = np.random.default_rng(0), []
    for _ in range(DISTINCT):
        blot = Image.fromarray(rng.integers(256, size=(5, 5), dtype=np.uint8)).resize((28, 28))
        blot.save(file := io.BytesIO(), "png")
        pngs.append(file.getvalue())
    for label in range(100):
        (folder / f"class-{label}").mkdir(parents=True)
    for row in range(rows):
        (folder / f"class-{row % 100}/{row}.png").write_bytes(pngs[row % DISTINCT] + b"%d" % row)


def run(command, folder):
    """Seconds, and the peak megabytes of the largest process."""
    os.sync()
    path = os.pathsep.join([str(Path(__file__).resolve().parent), *sys.path])
    began = time.perf_counter()
    process = subprocess.Popen(
        command, cwd=folder, env=os.environ | {"PYTHONPATH": path}, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - began
    if status:
        raise SystemExit(f"{command} failed.")
    shutil.rmtree(folder / "out", ignore_errors=True)
    (folder / "out").unlink(missing_ok=True)
    return seconds, usage.ru_maxrss / 1000


def main(rows, scratch):
    sizes = [1000, rows // 10, rows]  # The first only compiles the kernels.
    for size in sizes:
        make_files(scratch / str(size) / "files", size)
    print(f"{'':<32}{sizes[1]:>20,}{sizes[2]:>20,}")
    for title, command in JOBS.items():
        _, few, many = (run(command, scratch / str(size)) for size in sizes)
        figures = "".join(f"{seconds:>10.2f} s{mb:>5.0f} MB" for seconds, mb in (few, many))
        print(f"{title:<32}{figures}{many[0] / few[0]:>7.1f}x", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000, Path(temporary))
