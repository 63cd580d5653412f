"""The layers in real Caffe, from pycaffe and from `caffe train`."""

import gzip
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest

import batchwell as bw
from batchwell.cli import app

ROOT = Path(__file__).parents[2]
LIST = {"source": "list.txt", "root_folder": "images/"}
FIXTURES = {
    "data_mean_file": {
        "source": "raw_lmdb", "crop_size": 33, "scale": 0.017, "mean_file": "mean.binaryproto",
    },
    "data_mean_value": {"source": "png_lmdb", "crop_size": 32, "mean_value": [104, 117, 123]},
    "data_gray": {"source": "gray_lmdb", "scale": 0.00390625},
    "image_data": LIST | {"crop_size": 31, "new_height": 36, "new_width": 44},
}  # fmt: skip
FORWARD = """
import caffe, json, numpy, sys
{prelude}
for number, text in enumerate(json.loads(sys.argv[1])):
    with open("net.prototxt", "w") as file:
        file.write(text)
    net = caffe.Net("net.prototxt", caffe.{phase})
    blobs = {{}}
    for step in range({steps}):
        blobs.update((f"{{top}} {{step}}", data.copy()) for top, data in net.forward().items())
    numpy.savez(str(number), **blobs)
    del net
"""
SECOND_OF_THREE = """
caffe.set_multiprocess(True)
caffe.set_solver_count(3)
caffe.set_solver_rank(1)
"""
CLASSIFIER = """
layer { name: "scores" type: "InnerProduct" bottom: "data" top: "scores"
        inner_product_param { num_output: 4 weight_filler { type: "xavier" } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "scores" bottom: "label" top: "loss" }
"""


def layer(body, tops=("data", "label")):
    return f'layer {{ name: "in" {" ".join(f"top: {top!r}" for top in tops)} {body} }}'


def ours(options, tops=("data", "label")):
    param_str = json.dumps(repr({"batch_size": 5} | options))
    param = f'module: "batchwell_caffe" layer: "AsyncDataLayer" param_str: {param_str}'
    return layer(f'type: "Python" python_param {{ {param} }}', tops)


def forward(caffe, nets, *, steps=3, phase="TEST", prelude="", before=()):
    """For each net, each blob at each step, by "blob step"."""
    script = FORWARD.format(prelude=prelude, phase=phase, steps=steps)
    caffe.run(script, json.dumps(nets), before=before)
    return [dict(np.load(f"{number}.npz")) for number in range(len(nets))]


def assert_same(found, expected, atol=0):
    assert found.keys() == expected.keys()
    for key in found:
        np.testing.assert_allclose(found[key], expected[key], 0, atol, err_msg=key, strict=True)


def write_solver(net, steps, extra=""):
    Path("net.prototxt").write_text(net)
    Path("solver.prototxt").write_text(
        f'net: "net.prototxt" base_lr: 0.001 lr_policy: "fixed" max_iter: {steps} display: 1 '
        f'random_seed: 1 solver_mode: CPU snapshot_prefix: "run" {extra}'
    )


def train(caffe, *args, solver="solver.prototxt"):
    """The loss at each iteration that was displayed."""
    done = caffe.tool("caffe", "train", f"--solver={solver}", *args)
    assert done.returncode == 0, done.stderr
    losses = re.findall(r"Iteration (\d+).*, loss = (\S+)", done.stderr)
    return {int(step): float(loss) for step, loss in losses}


def test_test_batches_equal_the_native_layers_on_every_fixture(caffe):
    assert FIXTURES.keys() == {path.stem for path in Path().glob("*.npz")}
    for name, found in zip(FIXTURES, forward(caffe, [*map(ours, FIXTURES.values())]), strict=True):
        saved = np.load(f"{name}.npz")
        assert_same(found, {f"{top} {n}": saved[top][n] for top in saved for n in range(3)})


def test_the_copied_keys_give_the_pixels_of_the_pillow_beside_caffe(caffe):
    prelude = """
from PIL import Image
images = [Image.open("images/" + line[:-3]).convert("RGB") for line in open("list.txt")]
numpy.save("pillow.npy", numpy.stack([image.resize((30, 20)) for image in images]))
"""
    options = {"data_root": "images", "label_file": "list.txt", "image_shape": [3, 20, 30]}
    [found] = forward(caffe, [ours(options | {"batch_size": 12})], steps=1, prelude=prelude)
    data = np.float32(np.load("pillow.npy").transpose(0, 3, 1, 2)) / 255
    assert_same(found, {"data 0": data, "label 0": np.float32(np.arange(12)[:, None] % 4)})


def test_a_leveldb_with_our_mean_file_equals_the_native_layer(caffe):
    app(["caffe", "mean", "raw_leveldb", "ours.binaryproto"], standalone_mode=False)
    native = layer(
        'type: "Data" data_param { source: "raw_leveldb" batch_size: 5 } '
        'transform_param { mean_file: "ours.binaryproto" }'
    )
    assert_same(
        *forward(caffe, [ours({"source": "raw_leveldb", "mean_file": "mean.binaryproto"}), native])
    )


def test_any_number_of_hdf5_tops_equal_the_native_layers(caffe):
    rng, tops = np.random.default_rng(0), ["pose", "data", "tags"]
    for name, rows in [("a.h5", 4), ("b.h5", 7)]:
        with h5py.File(name, "w") as file:
            file["data"], file["pose"] = rng.random((rows, 2, 3, 4)), rng.random(rows, np.float32)
            file["tags"], file["notes"] = rng.integers(0, 2, (rows, 6)), ["not a column"]
    Path("files.txt").write_text("a.h5\nb.h5\n")
    native = layer('type: "HDF5Data" hdf5_data_param { source: "files.txt" batch_size: 5 }', tops)
    assert_same(*forward(caffe, [ours({"source": "files.txt", "columns": tops}, tops), native]))


def test_single_gray_images_keep_their_sizes_as_in_the_native_layer(caffe):
    native = layer(
        'type: "ImageData" image_data_param { source: "list.txt" root_folder: "images/" '
        "batch_size: 1 is_color: false }"
    )
    nets = [ours(LIST | {"batch_size": 1, "is_color": False}), native]
    assert_same(*forward(caffe, nets, steps=14), atol=1)  # libpng rounds gray down.


@pytest.mark.parametrize(
    ("prelude", "labels"),
    [
        (SECOND_OF_THREE, [1, 0, 3, 2, 1]),
        ("del caffe.solver_rank, caffe.solver_count", [0, 1, 2, 3, 0]),
    ],
)
def test_train_is_sharded_as_in_the_native_layer_and_needs_no_solver_rank(caffe, prelude, labels):
    native = layer('type: "Data" data_param { source: "raw_lmdb" backend: LMDB batch_size: 5 }')
    nets = [ours({"source": "raw_lmdb"}), native]
    found, expected = forward(caffe, nets, phase="TRAIN", prelude=prelude)
    assert found["label 0"].tolist() == labels
    assert_same(found, expected)


def test_batches_larger_than_dev_shm_fit(caffe):
    mount = 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"'
    small_shm = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run([*small_shm, "true"]).returncode:
        pytest.skip("This system allows no private mount. test_link.py shows /dev/shm is unused.")
    options = LIST | {"new_height": 512, "new_width": 512, "batch_size": 24}
    [found] = forward(caffe, [ours(options)], steps=1, before=small_shm)
    assert found["data 0"].nbytes > 64 << 20
    np.testing.assert_array_equal(found["data 0"][12:], found["data 0"][:12])


def test_training_resumed_from_a_solverstate_has_the_same_losses(caffe):
    options = {"source": "raw_lmdb", "shuffle": True, "crop_size": 20, "mirror": True}
    options |= {"scale": 0.004, "iter_size": 2}
    write_solver(ours(options) + CLASSIFIER, 9, "snapshot: 4 iter_size: 2")
    whole = train(caffe)
    write_solver(ours(options | {"start_step": 4}) + CLASSIFIER, 9, "iter_size: 2")
    resumed = train(caffe, "--snapshot=run_iter_4.solverstate")
    assert len(set(whole.values())) == 10
    assert resumed == {step: whole[step] for step in range(4, 10)}


@pytest.mark.parametrize(
    ("fault", "tops", "message"),
    [
        (lambda: Path("images/10.png").unlink(), 2, r"row 10 \(10.png\).*No such file"),
        (lambda: os.truncate("images/10.png", 900), 2, r"row 10 \(10.png\).*truncated"),
        (lambda: None, 3, "number of tops is 3"),
    ],
    ids=["missing file", "corrupt image", "wrong tops"],
)
def test_bad_input_ends_caffe_train_with_its_cause(caffe, fault, tops, message):
    fault()
    net = ours(LIST | {"new_height": 8, "new_width": 8}, ["data", "label", "extra"][:tops])
    write_solver(net + CLASSIFIER, 100)
    # The helper shares Caffe's stderr, so this returns only once both have ended.
    done = caffe.tool("caffe", "train", "--solver=solver.prototxt")
    assert done.returncode != 0
    assert re.search(rf"batchwell_caffe \(TRAIN\): .*{message}", done.stderr), done.stderr


@pytest.mark.parametrize("event", ["helper killed", "caffe killed", "ctrl-c"])
def test_caffe_train_and_its_helper_end_together(caffe, event):
    write_solver(ours({"source": "raw_lmdb", "scale": 0.004}) + CLASSIFIER, 10**9)
    command = [caffe.program.with_name("caffe"), "train", "--solver=solver.prototxt"]
    env = os.environ | caffe.env | {"GLOG_minloglevel": "0"}
    with psutil.Popen(command, env=env, stderr=subprocess.PIPE, text=True, process_group=0) as run:
        next(line for line in run.stderr if "Iteration 5 " in line)
        [helper] = run.children()
        if event == "ctrl-c":
            os.killpg(run.pid, signal.SIGINT)
        else:
            (helper if event == "helper killed" else run).kill()
        log = run.communicate(timeout=10)[1]  # The helper too holds this pipe while it lives.
    assert (run.returncode == 0) == (event == "ctrl-c")
    assert ("helper process was killed by signal 9" in log) == (event == "helper killed")
    assert bool(list(Path().glob("run_iter_*.solverstate"))) == (event == "ctrl-c")


@pytest.mark.parametrize("name", ["async", "preload", "dataset"])
def test_the_prototxts_train(caffe, name):
    for split in ("train", "val"):
        shutil.copy("list.txt", f"{split}.txt")
        shutil.copytree("images", f"photos/{split}/only")
    bw.ingest("photos", "photos.well")
    shutil.copy(ROOT / f"prototxt/{name}_net.prototxt", ".")
    solver = (ROOT / f"prototxt/{name}_solver.prototxt").read_text()
    Path("solver.prototxt").write_text(re.sub(r"(max_iter|display): \d+", r"\1: 4", solver))
    losses = train(caffe)
    assert losses[4] < losses[0]


def test_the_lenet_example_learns_as_well_as_on_the_native_layer(caffe):
    rng = np.random.default_rng(0)
    patterns = np.kron(rng.integers(0, 2, (10, 7, 7)), np.full((4, 4), 150))
    for prefix in ("train", "t10k"):
        labels = rng.integers(0, 10, 300, np.uint8)
        images = np.uint8(patterns[labels] + rng.integers(0, 100, (300, 28, 28)))
        Path(f"{prefix}-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(16) + images.data))
        Path(f"{prefix}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(bytes(8) + labels.data))
    example = [sys.executable, ROOT / "examples/caffe_lenet.py", "--data=.", "--iterations=20"]
    printed = subprocess.check_output(
        [*example, "--caffe", caffe.program.with_name("caffe")],
        env=os.environ | caffe.env | {"GLOG_minloglevel": "0"},
        text=True,
    )
    through_ours, native = map(float, re.findall(r"accuracy (\S+)", printed))
    assert through_ours > 0.8
    assert through_ours == pytest.approx(native, abs=0.01)
