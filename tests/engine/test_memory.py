"""The queue, the pool and the preload: what they hold, and when they let go."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import pytest

import batchwell as bw
from batchwell import transforms as T
from batchwell.layers.engine.delivery import Delivery
from batchwell.layers.engine.preload import budget_bytes
from batchwell.store.native.scratch import aligned
from batchwell.store.pool import BufferPool
from batchwell.store.selection import Selection

CROP = [T.RandomResizedCrop(96)]


def counted(view):
    """A source that notes the images read from it."""
    source = Selection(view.source, np.arange(len(view)))

    def cells(column, rows):
        source.read_rows += rows.tolist() if column == "image" else []
        return Selection.cells(source, column, rows)

    source.read_rows, source.cells = [], cells
    return source


def test_the_queue_fills_across_epochs_and_then_stops(numbers):
    made = threading.Semaphore(0)

    def count(sample, rng):
        made.release()
        return sample

    loader = bw.Loader(numbers, 50, transforms=[count], queue_size=3, threads=4)
    list(loader)
    assert all(made.acquire(timeout=60) for _ in range(5 * 50))
    assert not made.acquire(timeout=0.2)


def test_a_buffer_is_reused_only_after_its_last_view_is_gone():
    pool = BufferPool(2, aligned)
    array = pool.take("a", (4, 8), np.float32)
    address, view = array.ctypes.data, array[1:, ::2].T
    del array
    assert (other := pool.take("a", (4, 8), np.float32)).ctypes.data != address
    del view
    assert pool.take("a", (3, 8), np.float32).ctypes.data == address != other.ctypes.data


@dataclass(frozen=True, eq=False)
class SlowCopy(Delivery):
    """Stands where a GPU would: it reads the host's buffer late, a piece at a time."""

    gpu = 0
    allocated: list = field(default_factory=list)
    device: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))

    def allocate(self, size):
        self.allocated.append(size)
        return aligned(size)

    def send(self, batch):
        def copy(image):
            threading.Event().wait(0.001)
            return image.copy()

        return {"image": np.stack(list(self.device.map(copy, batch["image"])))}

    def receiver(self, scalings):
        a, b = scalings["image"]
        return lambda batch: {"image": (batch["image"].astype(np.float32) - a) * b}


def test_a_slow_copy_reads_its_own_batch_and_few_uint8_buffers_serve_all(dataset):
    def loader():
        steps = [*CROP, T.Normalize((0.4, 0.5, 0.6), 0.2)]
        return bw.Loader(dataset, 3, columns=["image"], transforms=steps, threads=4, queue_size=4)

    delivery = SlowCopy()
    np.testing.assert_equal(list(loader().deliver(delivery)), list(loader()))
    assert len(delivery.allocated) <= 5
    assert set(delivery.allocated) == {3 * 96 * 96 * 3}


def test_preloaded_rows_are_never_read_again(dataset):
    source = counted(dataset)
    loader = bw.Loader(source, 10, shuffle=True, transforms=CROP, preload=True, threads=1)
    for _ in range(3):
        list(loader)
    assert sorted(source.read_rows) == list(range(60))
    assert loader.stats().preloaded_rows == 60


def test_preload_keeps_samples_as_they_are_after_the_fixed_transforms(dataset):
    steps = [T.Resize((10, 10)), T.RandomCrop(8)]
    loader = bw.Loader(dataset, 10, columns=["image"], transforms=steps, preload=True)
    list(loader)
    assert 60 * 100 < loader.stats().preloaded_bytes < 60 * (300 + 100)


def test_preload_stays_in_its_budget_and_loads_the_rest(dataset):
    source = counted(dataset)
    loader = bw.Loader(source, 10, transforms=CROP, preload="200KB", threads=1)
    for _ in range(3):
        list(loader)
    stats = loader.stats()
    assert 150_000 < stats.preloaded_bytes <= 200_000
    assert (np.bincount(source.read_rows) == 1).sum() == stats.preloaded_rows < 60


@pytest.mark.parametrize(
    ("given", "size"),
    [("1.5 GB", 15 * 10**8), ("2MiB", 2 << 20), ("9kb", 9000), (77, 77), (False, 0)],
)
def test_a_budget_is_shared_among_local_ranks(given, size, monkeypatch):
    assert budget_bytes(given) == size
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert budget_bytes(given) == size // 4


def test_stats_count_what_was_handed_over(dataset):
    loader = bw.Loader(dataset, 25, transforms=CROP, threads=3)
    assert loader.stats().rows_per_s == 0
    list(loader)
    stats = loader.stats()
    assert (stats.rows, stats.batches, stats.threads, stats.skipped) == (60, 3, 3, [])
    assert 0 < stats.waited_s <= stats.elapsed_s
    assert stats.rows_per_s == 60 / stats.elapsed_s
    assert list(stats.stage_s) == ["read", "decode", "transform", "write", "transfer"]
    assert min(stats.stage_s.values()) > 0
