"""Caffe's training steps on each data layer: python benchmarks/caffe.py FOLDER

Caffe computes on one core, and every layer gives 32 images of 224 x 224 a step.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from harness import compare, photo_folder, race
from inputs import CASES, make_files

import batchwell as bw
from batchwell.layers.caffe.install import install

CAFFE_SIDE = Path(__file__).resolve().with_name("caffe_side")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "batchwell")
BATCH, STEPS = 32, 10
"""That many steps empty any layer's queue."""

TRIVIAL = 'layer { name: "nothing" type: "Silence" bottom: "data" bottom: "label" }'
HEAVY = """
layer { name: "conv1" type: "Convolution" bottom: "data" top: "conv1" convolution_param {
  num_output: 48 kernel_size: 11 stride: 4 weight_filler { type: "xavier" } } }
layer { name: "relu" type: "ReLU" bottom: "conv1" top: "conv1" }
layer { name: "conv2" type: "Convolution" bottom: "conv1" top: "conv2" convolution_param {
  num_output: 64 kernel_size: 3 stride: 2 weight_filler { type: "xavier" } } }
layer { name: "pool" type: "Pooling" bottom: "conv2" top: "pool"
  pooling_param { pool: AVE global_pooling: true } }
layer { name: "scores" type: "InnerProduct" bottom: "pool" top: "scores"
  inner_product_param { num_output: 10 weight_filler { type: "xavier" } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "scores" bottom: "label" top: "loss" }
"""


def fields(options):
    text = " ".join(f"{key}: {value!r}" for key, value in options.items())
    return text.replace("True", "true")


def python(options, module="batchwell_caffe", layer="AsyncDataLayer"):
    param = f'module: "{module}" layer: "{layer}" param_str: "{options | {"batch_size": BATCH}}"'
    return f'type: "Python" python_param {{ {param} }}'


def layers(side, resized):
    transform = {"crop_size": side, "mirror": True, "mean_value": [104, 117, 123], "scale": 0.017}
    resize = {"new_height": resized, "new_width": resized, "shuffle": True}
    listed = {"source": "list.txt", "root_folder": "photos/", **resize}
    copied = {"label_file": "list.txt", "data_root": "photos", "image_shape": [3, side, side]}

    def native(kind, name, options):
        param = f"{name} {{ {options} batch_size: {BATCH} }}"
        return f'type: "{kind}" {param} transform_param {{ {fields(transform)} }}'

    return {
        "native Data, LMDB": native("Data", "data_param", 'source: "lmdb" backend: LMDB'),
        "native ImageData": native("ImageData", "image_data_param", fields(listed)),
        "copied thread layer": python(copied | {"queue_size": 5}, "thread_layer"),
        "batchwell, list file": python(listed | transform),
        "batchwell, copied keys": python(copied | {"queue_size": 5}),
        "batchwell, dataset": python({"source": "photos.well", **resize, **transform}),
        "batchwell, LMDB": python({"source": "lmdb", **transform}),
        "batchwell, preloaded": python(listed | transform, layer="PreloadDataLayer"),
    }


def trainer(caffe, folder, name, net, rows):
    (folder / f"{name}.net").write_text(net)
    (folder / f"{name}.solver").write_text(f'net: "{name}.net" base_lr: 0.001 lr_policy: "fixed"')
    one_core = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    process = subprocess.Popen(
        [caffe / "bin/python", CAFFE_SIDE / "steps.py", f"{name}.solver"],
        cwd=folder,
        env=os.environ | one_core | {"GLOG_minloglevel": "2", "PYTHONPATH": str(folder)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )

    def train(steps=STEPS):
        print(steps, file=process.stdin, flush=True)
        if not process.stdout.readline():
            raise SystemExit(f"Caffe failed on {name}.")
        return steps * BATCH

    if "PreloadDataLayer" in net:
        train(2 * rows // BATCH)
    return train


def main(args, folder):
    photos, files = photo_folder(args.photos, folder, args.rows)
    side = CASES[args.case].side if args.case else 224
    if args.case:
        files = make_files(CASES[args.case], files, photos := folder / args.case)
        (folder / "photos").rename(folder / "originals")
        (folder / "photos").symlink_to(photos)
    compared = layers(side, resized := side * 8 // 7)
    lines = (f"{file.relative_to(photos)} {number % 10}\n" for number, file in enumerate(files))
    (folder / "list.txt").write_text("".join(lines))
    bw.ingest(photos, folder / "photos.well", labels=folder / "list.txt")
    convert = [args.caffe / "bin/convert_imageset", f"--resize_height={resized}"]
    convert.append(f"--resize_width={resized}")
    subprocess.run(
        [*convert, "photos/", "list.txt", "lmdb"], cwd=folder, check=True, capture_output=True
    )
    install(str(args.caffe / "bin/python"), folder)

    def run(title, rest):
        print(f"\n{title}, in images")
        head = 'layer { name: "data" top: "data" top: "label"'
        nets = {name: f"{head} {layer} }} {rest}" for name, layer in compared.items()}
        start = partial(partial, trainer, args.caffe, folder)
        return race({name: start(name, net, len(files)) for name, net in nets.items()}, args.rounds)

    ours = [name for name in compared if name.startswith("batchwell")]
    if args.net != "heavy":
        rates = run("A trivial net", TRIVIAL)
        for peer, target in [("native ImageData", "2, goal 4"), ("copied thread layer", "4")]:
            for name in ours:
                compare(f"{name} / {peer}", rates[name], rates[peer], target)
    if args.net != "trivial":
        rates = run("A heavy net", HEAVY)
        for name in ours:
            step_ms = 1000 * BATCH / statistics.median(rates[name])
            title = f"step of {name} ({step_ms:.0f} ms) / native LMDB"
            compare(title, rates["native Data, LMDB"], rates[name], "at most 1.1, goal 1.02")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", help="a folder with JPEGs")
    parser.add_argument("--caffe", type=Path, default=CACHE / "caffe", help="where Caffe is")
    parser.add_argument("--net", choices=["trivial", "heavy"], help="run only this one")
    parser.add_argument("--case", choices=CASES, help="use these images of inputs.py instead")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--rows", type=int, default=1000, help="copy the photos to make this many")
    with tempfile.TemporaryDirectory() as temporary:
        main(parser.parse_args(), Path(temporary))
