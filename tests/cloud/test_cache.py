"""The disk cache, before a real S3 server."""

import errno
import itertools
import multiprocessing
import os
import pickle
import shutil

import numpy as np
import pytest

import batchwell as bw
from batchwell.store.storage import remote, storage_at
from batchwell.store.storage.base import Ranges
from batchwell.store.storage.cache import BLOCK_BYTES, TABLE_BYTES

MB = 1 << 20
DATA = np.random.default_rng(0).bytes(9 * MB + 123)
PACKS = [f"data/{n:032x}" for n in range(2)]
TOTAL = len(PACKS) * len(DATA)


@pytest.fixture(scope="module")
def places(minio):
    """Two locations, which hold the same two packs."""
    places = ["s3://private/cached", "s3://private/cached-too"]
    for place, name in itertools.product(places, PACKS):
        remote(place, endpoint=f"http://127.0.0.1:{minio}").create(name, [DATA])
    return places


@pytest.fixture
def cached(places, proxy, tmp_path):
    return lambda size="1GB", at=places[0]: remote(at, cache=tmp_path, cache_size=size)


def epoch(storage, seed, rank=0, ranks=1, packs=PACKS):
    """Reads runs of about 1 MB in a shuffled order, cut at other places for each seed."""
    rng = np.random.default_rng(seed)
    cuts = [0, *sorted(rng.integers(1, len(DATA), 8).tolist()), len(DATA)]
    runs = [(pack, cuts[i], cuts[i + 1] - cuts[i]) for pack in range(len(packs)) for i in range(9)]
    asked = 0
    for run in np.array_split(rng.permutation(runs)[rank::ranks], 3):
        out = np.empty(run[:, 2].sum(), np.uint8)
        storage.read_ranges(Ranges(packs, *run.T), out)
        assert out.tobytes() == b"".join(DATA[at : at + size] for _, at, size in run)
        asked += len(out)
    return asked


def files_in(folder):
    return sorted(folder.glob("*/*/*"))


def bytes_in(folder):
    return sum(file.stat().st_blocks * 512 for file in files_in(folder))


def in_processes(target, *arguments):
    children = [
        multiprocessing.get_context("fork").Process(None, target, args=a) for a in arguments
    ]
    for child in children:
        child.start()
    for child in children:
        child.join()
    return [child.exitcode for child in children]


def test_a_second_epoch_of_other_ranges_makes_no_request_in_a_new_process(cached, proxy):
    epoch(cached(), 0)
    assert TOTAL <= proxy.bytes_down < 1.05 * TOTAL
    proxy.reset()
    assert in_processes(epoch, (pickle.loads(pickle.dumps(cached())), 1)) == [0]
    assert proxy.requests == []


def test_a_rank_fetches_only_its_share_and_a_cell_only_its_block(cached, proxy):
    assert cached().read(PACKS[0], 5 * MB + 5, 10) == DATA[5 * MB + 5 :][:10]
    assert proxy.bytes_down == BLOCK_BYTES
    asked = epoch(cached(), 0, rank=1, ranks=4)
    assert proxy.bytes_down < 1.1 * asked


def test_any_range_reads_as_it_does_without_a_cache(cached):
    storage, rng = cached(), np.random.default_rng(0)
    for edge in [0, 8 * MB, len(DATA)] * 40:
        offset = max(edge + int(rng.integers(-200_000, 40_000)), 0)
        size = int(rng.choice([0, 1, BLOCK_BYTES, 50_000, 150_000]))
        assert storage.read(PACKS[0], offset, size) == DATA[offset : offset + size]
    assert storage.read(f"data/{'f' * 32}", 0, 1) is None


def test_an_epoch_larger_than_the_cap_keeps_to_it_and_gets_hits(cached, proxy, tmp_path):
    storage = cached(TOTAL // 2)
    for seed in range(3):
        proxy.reset()
        epoch(storage, seed)
        assert bytes_in(tmp_path) <= TOTAL // 2
    assert proxy.bytes_down < 0.7 * TOTAL


def test_processes_share_a_cap_and_read_right_while_they_evict(cached, places, tmp_path):
    readers = [(cached("6MB", at), seed) for seed, at in enumerate(places * 2)]
    assert in_processes(epoch, *readers) == [0] * 4
    assert 0 < bytes_in(tmp_path) <= 6_000_000


def test_a_new_dataset_takes_the_place_of_an_old_one(cached, places, proxy):
    epoch(cached("12MB"), 0)
    new = cached("12MB", places[1])
    epoch(new, 0, packs=PACKS[:1])
    proxy.reset()
    epoch(new, 1, packs=PACKS[:1])
    assert proxy.requests == []


def test_what_is_now_read_takes_the_place_of_the_same_datasets_unread_packs(
    cached, proxy, tmp_path
):
    epoch(cached("12MB"), 0, packs=PACKS[:1])
    for file in files_in(tmp_path):
        os.utime(file, (0, file.stat().st_mtime - 60))
    storage = cached("12MB")
    for seed in range(20):
        proxy.reset()
        epoch(storage, seed, packs=PACKS[1:])
        if not proxy.requests:
            break
    assert proxy.requests == []


@pytest.mark.parametrize("harm", ["flip", "table", "cut", "swap", "delete"])
def test_a_harmed_cache_gives_right_bytes_and_mends_itself(cached, proxy, tmp_path, harm):
    epoch(storage := cached(), 0, packs=PACKS[:1])
    first, second = files_in(tmp_path)[:2]
    with first.open("r+b") as file:
        if harm in ("flip", "table"):
            file.seek(TABLE_BYTES + MB if harm == "flip" else 0)
            file.write(b"\xff" * 100)
        elif harm == "cut":
            file.truncate(MB + 5)
        elif harm == "swap":
            shutil.copyfile(second, first)
        else:
            shutil.rmtree(tmp_path)
    for seed, fetches in [(1, True), (2, False)]:
        proxy.reset()
        epoch(storage, seed, packs=PACKS[:1])
        assert bool(proxy.requests) is fetches


def test_a_process_killed_while_writing_leaves_a_cache_that_works(cached, proxy):
    def die_midway(storage):
        write = os.pwrite
        os.pwrite = lambda file, data, at: (write(file, data[:100], at), os.kill(os.getpid(), 9))
        epoch(storage, 0)

    assert in_processes(die_midway, [cached()]) == [-9]
    epoch(cached(), 1)
    proxy.reset()
    epoch(cached(), 2)
    assert proxy.requests == []


def test_a_full_disk_is_no_error(cached, proxy, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "pwrite", full)
    epoch(cached(), 0)
    assert proxy.bytes_down >= TOTAL


def test_the_log_is_never_cached(cached, bucket):
    reader = cached(at=f"{bucket}/set")
    ds = bw.create(f"{bucket}/set", {"x": bw.Text()})
    for rows in 1, 2:
        with ds.write() as w:
            w.append({"x": "a"})
        assert bw.open(reader)["x"][:] == ["a"] * rows


def test_the_cache_can_be_passed_by_and_made_to_forget(cached, proxy):
    storage = cached()
    for reader in storage, storage, storage.uncached():
        reader.read(PACKS[0], 0, 1)
    storage.forget(PACKS[0])
    storage.read(PACKS[0], 0, 1)
    assert len(proxy.requests) == 3


def test_the_environment_asks_for_a_cache_that_only_its_user_can_read(
    places, bucket, tmp_path, monkeypatch
):
    monkeypatch.setenv("BATCHWELL_CACHE", str(tmp_path))
    monkeypatch.setenv("BATCHWELL_CACHE_SIZE", "1 GiB")
    storage_at(places[0]).read(PACKS[0], 0, 1)
    [root], [file] = tmp_path.iterdir(), files_in(tmp_path)
    assert (root.stat().st_mode & 0o777, file.stat().st_mode & 0o777) == (0o700, 0o600)
    root.chmod(0o777)
    with pytest.raises(bw.OptionError, match="not yours alone"):
        storage_at(places[0])
