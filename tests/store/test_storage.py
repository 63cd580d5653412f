"""One suite for every back end."""

import errno
import os
import pickle
import stat
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import batchwell as bw
from batchwell.store.native.files import read_ranges
from batchwell.store.storage import LocalStorage, storage_at
from batchwell.store.storage.base import Ranges

DATA = bytes(range(200))


@pytest.fixture(params=["local", "memory", "s3"])
def storage(request, tmp_path):
    if request.param == "s3":
        return storage_at(request.getfixturevalue("bucket"))
    return storage_at(tmp_path / "data.well" if request.param == "local" else "memory://")


def test_an_object_is_its_joined_pieces(storage):
    assert storage.create("a/b", [b"ab", memoryview(b"cd"), np.frombuffer(b"ef", np.uint8)])
    assert storage.read("a/b") == b"abcdef"


def test_a_range_is_short_where_the_object_ends(storage):
    storage.create("a", [b"abcdef"])
    assert storage.read("a", 2, 3) == b"cde"
    assert storage.read("a", 4, 10) == storage.read("a", 4) == b"ef"
    assert storage.read("a", 9, 1) == storage.read("a", 1, 0) == b""


def test_an_empty_object_is_not_a_missing_one(storage):
    storage.create("empty", [])
    assert storage.read("empty") == b""
    assert storage.read("other") is storage.read("empty/below") is None
    with pytest.raises(bw.StorageError, match="other is missing"):
        storage.require("other", 0, 1)


def test_create_never_overwrites(storage):
    assert storage.create("a", [b"first"])
    assert not storage.create("a", [b"second"])
    assert storage.read("a") == b"first"
    assert list(storage.names()) == ["a"]


def test_a_race_to_create_has_one_winner(storage):
    start = threading.Barrier(8)

    def race(n):
        start.wait()
        return storage.create("log/a", [b"writer %d" % n])

    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(race, range(8)))
    assert sum(won) == 1
    assert storage.read("log/a") == b"writer %d" % won.index(True)


def test_a_hint_is_overwritten(storage):
    storage.write_hint("log/hint", b"long and old")
    storage.write_hint("log/hint", b"new")
    assert storage.read("log/hint") == b"new"
    assert list(storage.names()) == ["log/hint"]


def test_names_follow_creates_and_deletes(storage):
    assert list(storage.names()) == []
    for name in ["log/1", "data/1", "data/2", "database/1"]:
        storage.create(name, [b"x"])
    storage.delete("data/2")
    storage.delete("data/2")
    assert sorted(storage.names()) == ["data/1", "database/1", "log/1"]
    assert list(storage.names("data/")) == ["data/1"]


@pytest.mark.parametrize("count", [1, 3, 20])
@pytest.mark.parametrize("first", [0, 195])
def test_ranges_are_read_end_to_end_with_zeros_past_the_end(storage, count, first):
    objects = [DATA, DATA[::-1]]
    for name, data in zip("ab", objects, strict=True):
        storage.create(name, [data])
    which, offsets = np.arange(count) % 2, first + np.arange(count)
    out = np.ones(count * 7, np.uint8)
    storage.read_ranges(Ranges("ab", which, offsets, np.full(count, 7)), out)
    pieces = (objects[i][at : at + 7] for i, at in zip(which, offsets, strict=True))
    assert out.tobytes() == b"".join(piece.ljust(7, b"\0") for piece in pieces)


def test_ranges_may_overlap_be_empty_and_come_in_any_order(storage):
    rng = np.random.default_rng(0)
    data = rng.bytes(9 << 20)
    storage.create("a", [data])
    offsets = np.array([*rng.integers(0, 1 << 20, 60), 5, 10 << 20, 1])
    sizes = np.array([*rng.integers(0, 30_000, 60), 0, 3, len(data) + 5])
    out = np.ones(sizes.sum(), np.uint8)
    storage.read_ranges(Ranges("a", 0 * sizes, offsets, sizes), out)
    pieces = (data[at : at + n].ljust(n, b"\0") for at, n in zip(offsets, sizes, strict=True))
    assert out.tobytes() == b"".join(pieces)


def test_ranges_are_the_same_from_the_disk_the_page_cache_or_some_of_each(tmp_path):
    data, count, size = np.random.default_rng(0).bytes(8 << 20), 40, 200_000
    (storage := LocalStorage(tmp_path)).create("a", [data])
    with (tmp_path / "a").open("rb") as file:
        os.posix_fadvise(file.fileno(), 2 << 20, 0, os.POSIX_FADV_DONTNEED)
    offsets, out = np.arange(count)[::-1] * size, np.zeros(count * size, np.uint8)
    paths, sizes = [f"{storage.location}/a"], np.full(count, size)
    assert read_ranges(paths, 0 * sizes, offsets, sizes, out)
    assert out.tobytes() == b"".join(data[at : at + size] for at in offsets)


def test_a_listing_gives_names_as_written_with_sizes_and_times(storage):
    name = "data/a b%20#é?.tar"
    storage.create(name, [DATA])
    [listed] = storage.listing()
    assert listed[:2] == (name, len(DATA))
    assert abs(listed.time - time.time()) < 60
    assert storage.read(name) == DATA


@pytest.mark.parametrize("count", [1, 20])
def test_ranges_of_a_missing_object_name_it(storage, count):
    zeros = np.zeros(count, np.int64)
    with pytest.raises(bw.StorageError, match="gone is missing"):
        storage.read_ranges(Ranges(["gone"], zeros, zeros, zeros + 1), np.empty(count, np.uint8))


def test_a_pickled_storage_reads_the_same(storage):
    storage.create("a", [DATA])
    assert pickle.loads(pickle.dumps(storage)).read("a") == DATA


def test_a_memory_location_is_shared_by_name_only():
    assert storage_at("memory://shared-by-name") is storage_at("memory://shared-by-name")
    assert storage_at("memory://") is not storage_at("memory://")


@pytest.mark.parametrize(
    "location", ["ftp://host/a", "", "a\0b", Path("memory://a"), None, 3, b"a"]
)
def test_what_is_no_location_is_refused(location):
    with pytest.raises(bw.OptionError):
        bw.open(location)


def test_a_local_dataset_survives_a_change_of_directory(tmp_path, monkeypatch, stored):
    monkeypatch.chdir(tmp_path)
    ds = stored(bw.Text(), ["a"], at="here.well")
    monkeypatch.chdir(tmp_path.parent)
    assert ds["x"][0] == "a"


def test_a_failed_local_write_names_the_file_and_leaves_nothing(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(bw.StorageError, match="pack: No space left"):
        LocalStorage(tmp_path).create("pack", [DATA])
    assert not any(path.is_file() for path in tmp_path.rglob("*"))


def test_a_file_system_without_hard_links_is_named(tmp_path, monkeypatch):
    def refuse(*paths):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    with pytest.raises(
        bw.StorageError, match=r"^Cannot write \S+pack: its file system has no hard"
    ):
        LocalStorage(tmp_path).create("pack", [DATA])
    assert not any(path.is_file() for path in tmp_path.rglob("*"))


def test_a_tilde_that_names_no_home_is_part_of_the_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert storage_at("~no-such-user/a").location == f"{tmp_path}/~no-such-user/a"


def test_a_local_commit_syncs_its_data_before_its_entry(tmp_path, monkeypatch):
    ds = bw.create(tmp_path, {"x": bw.Text()})
    events, link = [], os.link

    def note_sync(descriptor):
        status = os.fstat(descriptor)
        events.append(("sync", status.st_ino, stat.S_ISDIR(status.st_mode) or status.st_size))

    def note_link(staged, path):
        link(staged, path)
        events.append(("link", path))

    monkeypatch.setattr(os, "fsync", note_sync)
    monkeypatch.setattr(os, "link", note_link)
    with ds.write() as w:
        w.append({"x": "a"})

    def sync(path):
        return "sync", path.stat().st_ino, path.is_dir() or path.stat().st_size

    [pack], entry = (tmp_path / "data").iterdir(), tmp_path / "log/000000000001"
    assert events == [
        sync(tmp_path),  # For the new folder, data/.
        *(sync(pack), ("link", pack), sync(pack.parent)),
        *(sync(entry), ("link", entry), sync(entry.parent)),
    ]
