"""Trains LeNet on Fashion-MNIST with `caffe train`, through batchwell's layer and Caffe's own.

First: apt install dataset-fashion-mnist, and batchwell caffe install PYTHON.
"""

import argparse
import gzip
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import batchwell as bw

PROTOTXT = Path(__file__).resolve().parents[1] / "prototxt"
NATIVE = """layer {{
  name: "data"  type: "Data"  top: "data"  top: "label"
  include {{ phase: {phase} }}
  transform_param {{ scale: 0.00390625 }}
  data_param {{ source: "{split}_lmdb"  backend: LMDB  batch_size: {batch_size} }}
}}
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--caffe", default="caffe", help="the caffe program")
parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
parser.add_argument("--iterations", type=int, default=2000)
args = parser.parse_args()


def read_idx(name, header_bytes):
    with gzip.open(args.data / name) as file:
        return np.frombuffer(file.read(), np.uint8, offset=header_bytes)


def store(prefix, split, folder):
    """Makes a dataset for our layer, and from it an LMDB for Caffe's."""
    images = read_idx(f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    labels = read_idx(f"{prefix}-labels-idx1-ubyte.gz", 8)
    ds = bw.create(folder / f"{split}.well", {"image": bw.Image(), "label": bw.Label()})
    with ds.write("Import Fashion-MNIST") as w:
        w.extend({"image": images, "label": labels})
    ds.export(folder / f"{split}_lmdb", format="lmdb", gray=True)
    return len(ds)


def accuracy(net, solver, folder):
    (folder / "lenet_net.prototxt").write_text(net)
    (folder / "lenet_solver.prototxt").write_text(solver)
    command = [args.caffe, "train", "--solver=lenet_solver.prototxt"]
    run = subprocess.run(command, cwd=folder, stderr=subprocess.PIPE, text=True)
    if run.returncode:
        raise SystemExit(run.stderr)
    return float(re.findall(r"accuracy = (\S+)", run.stderr)[-1])


with tempfile.TemporaryDirectory() as temporary:
    folder = Path(temporary)
    store("train", "train", folder)
    test_rows = store("t10k", "test", folder)

    solver = (PROTOTXT / "lenet_solver.prototxt").read_text()
    solver = re.sub(r"(max_iter|test_interval): \d+", rf"\1: {args.iterations}", solver)
    solver = re.sub(r"test_iter: \d+", f"test_iter: {test_rows // 100}", solver)
    ours = (PROTOTXT / "lenet_net.prototxt").read_text()
    native = (
        NATIVE.format(phase="TRAIN", split="train", batch_size=64)
        + NATIVE.format(phase="TEST", split="test", batch_size=100)
        + ours[ours.index('layer {\n  name: "conv1"') :]
    )
    for name, net in [("batchwell_caffe", ours), ("native Data", native)]:
        print(f"{name}: accuracy {accuracy(net, solver, folder):.4f}", flush=True)
