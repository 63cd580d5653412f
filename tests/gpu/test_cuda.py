"""What only a real GPU can show. `make test-gpu` runs these, and fails where there is none."""

import ctypes
import gc
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import batchwell as bw
from batchwell import transforms as T
from batchwell.layers.engine.delivery import Delivery
from batchwell.layers.torch import batches

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
pytestmark = pytest.mark.gpu

NORMALIZE = T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
STALL_CYCLES = 40_000_000


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    rng = np.random.default_rng(0)
    schema = {
        "image": bw.Image("jpeg", 90),
        "points": bw.Array("float32", (None, 2)),
        "name": bw.Text(),
    }
    ds = bw.create(tmp_path_factory.mktemp("gpu") / "noise.well", schema)
    with ds.write() as writer:
        for row in range(250):
            image = rng.integers(0, 256, (150 + row % 7, 200, 3), np.uint8)
            writer.append({"image": image, "points": rng.random((row % 4, 2)), "name": str(row)})
    return ds


def loader(dataset, *last, **options):
    steps = [T.RandomResizedCrop(224), T.RandomFlip(), *last]
    options = {"columns": ["image", "_id"], "threads": 4, **options}
    return bw.Loader(dataset, 16, shuffle=True, transforms=steps, **options)


def images_on_cpu(dataset, *last):
    return [batch["image"] for batch in batches(loader(dataset, *last))]


def assert_all_equal(found, expected):
    assert [torch.equal(a.cpu(), b) for a, b in zip(found, expected, strict=True)] == [True] * 16


@pytest.mark.parametrize("last", [(), (NORMALIZE,), (NORMALIZE, lambda sample, rng: sample)])
@pytest.mark.parametrize("preload", [False, True])
def test_kept_gpu_batches_have_the_bits_of_the_cpus(dataset, last, preload):
    kept = [b["image"] for b in batches(loader(dataset, *last, preload=preload), device="cuda")]
    assert all(images.is_cuda and images.is_contiguous() for images in kept)
    assert_all_equal(kept, images_on_cpu(dataset, *last))


def test_ragged_columns_reach_the_gpu_and_text_stays_text(dataset):
    feed = loader(dataset, NORMALIZE, columns=None, ragged=["image"], last="pad")
    batch = next(iter(batches(feed, device="cuda")))
    assert batch["_valid"].is_cuda
    for name, points, image in zip(batch["name"], batch["points"], batch["image"], strict=True):
        assert (points.is_cuda, image.is_cuda, image.dtype) == (True, True, torch.float32)
        assert np.array_equal(points.cpu(), dataset["points"][int(name)])


def test_a_buffer_waits_for_a_copy_that_is_held_up(dataset):
    from batchwell.layers.torch import _copy_stream

    kept = []
    for batch in batches(loader(dataset), device="cuda"):
        with torch.cuda.stream(_copy_stream(batch["image"].device)):
            torch.cuda._sleep(STALL_CYCLES)
        kept.append(batch["image"].clone())
    assert_all_equal(kept, images_on_cpu(dataset))


@pytest.mark.parametrize("own_stream", [False, True])
def test_a_dropped_batch_is_not_reused_while_the_consumers_kernels_lag(dataset, own_stream):
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else torch.cuda.default_stream()):
        kept = torch.empty((16, 16, 3, 224, 224), dtype=torch.uint8, device="cuda")
        for step, batch in enumerate(batches(loader(dataset, last="wrap"), device="cuda")):
            torch.cuda._sleep(STALL_CYCLES)
            kept[step] = batch["image"]
    torch.cuda.synchronize()
    assert_all_equal(kept, [b["image"] for b in batches(loader(dataset, last="wrap"))])


def test_copies_overlap_the_consumers_kernels(dataset):
    feed = batches(loader(dataset, NORMALIZE), device="cuda")
    list(feed)  # Allocating would wait for the GPU.
    rest = iter(feed)
    torch.cuda._sleep(200 * STALL_CYCLES)
    busy = torch.cuda.current_stream().record_event()
    assert sum(len(batch["image"]) for batch in rest) == 250
    assert not busy.query()
    torch.cuda.synchronize()


class ToFirstGpu(Delivery):
    gpu = 0


def pinned_bytes(array):
    """The size of the driver's allocation that holds `array`, or None if it is not pinned."""
    size, range_size = ctypes.c_size_t(), 12
    address = ctypes.c_void_p(array.ctypes.data)
    failed = ctypes.CDLL("libcuda.so.1").cuPointerGetAttribute(
        ctypes.byref(size), range_size, address
    )
    return None if failed else size.value


def test_the_pool_pins_exactly_what_it_uses_and_only_uint8_crosses_the_bus(dataset):
    images = loader(dataset, NORMALIZE).peek(ToFirstGpu())["image"]
    assert images.dtype == np.uint8
    assert pinned_bytes(images) == images.nbytes == 16 * 224 * 224 * 3
    assert pinned_bytes(loader(dataset).peek()["image"]) is None


def test_memory_on_both_sides_stays_flat_over_many_loaders(dataset):
    import psutil

    def usage(loaders):
        for _ in range(loaders):
            next(iter(batches(loader(dataset, NORMALIZE), device="cuda")))
        gc.collect()
        return np.array([psutil.Process().memory_info().rss, torch.cuda.memory_allocated()])

    before = usage(20)
    assert (usage(200) - before < 200 << 20).all()  # A queue that leaked would take 3 GB.


def run_python(code, *arguments):
    command = [sys.executable, "-P", "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_pinning_needs_no_framework():
    code = """
import sys
from batchwell.layers.engine.pinned import pinned
pinned(0, 1000)[:] = 1
assert not {"torch", "jax", "tensorflow"} & set(sys.modules)
"""
    assert run_python(code).returncode == 0


def test_exit_with_copies_under_way_is_clean(dataset):
    code = """
import sys, batchwell as bw, batchwell.transforms as T
from batchwell.layers.torch import batches
feed = bw.Loader(bw.open(sys.argv[1]), 64, transforms=[T.Resize((512, 512))], last="endless")
rest = iter(batches(feed, device="cuda"))
next(rest)
"""
    done = run_python(code, dataset.location)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("last", [(), (NORMALIZE,)])
def test_jax_batches_on_the_gpu_have_the_bits_of_numpys(dataset, last):
    from batchwell.layers.jax import batches

    kept = [batch["image"] for batch in batches(loader(dataset, *last))]
    assert {device.platform for images in kept for device in images.devices()} == {"gpu"}
    for images, expected in zip(kept, loader(dataset, *last), strict=True):
        assert np.asarray(images).tobytes() == expected["image"].tobytes()
