"""Every change is whole or absent, after a failure at any call, a full disk or a kill."""

import errno
import itertools
import os
import random
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress
from datetime import timedelta
from functools import partial

import pytest
from history.doing import again, contents, do
from spies import SpyStorage

import batchwell as bw
from batchwell.store.format import log, packs
from batchwell.store.storage import storage_at

ROWS = {"word": [f"word {n} " * 9 for n in range(4)], "label": ["ant", "bee"] * 2}
CHANGES = {
    "extend": lambda ds: do(ds, "extend", ROWS),
    "update": lambda ds: do(ds, "update", [1, 3], {"word": "new", "label": "eel"}),
    "delete": lambda ds: do(ds, "delete", [1, 3]),
    "add_column": lambda ds: do(ds, "add_column", "n", bw.Array(chunk_bytes=1), range(len(ds))),
    "drop_column": lambda ds: do(ds, "drop_column", "word"),
    "rename_column": lambda ds: do(ds, "rename_column", "word", "text"),
    "replace": lambda ds: bw.ingest(ds[:3], ds.source.storage, if_exists="replace"),
    "merge": lambda ds: ds.merge("fix"),
    "restore": lambda ds: ds.restore(1),
    "compact": lambda ds: ds.compact(everything=True),
    "tag": lambda ds: ds.tag("new"),
    "branch": lambda ds: ds.branch("new"),
    "save_view": lambda ds: ds.save_view("new", ds[1:]),
    "delete_branch": lambda ds: ds.delete_branch("fix"),
    "gc": lambda ds: ds.gc(keep_last=1, grace=timedelta(0)),
}


def start(storage):
    ds = bw.create(storage, {"word": bw.Text(chunk_bytes=100), "label": bw.Label()})
    do(ds, "extend", ROWS)
    do(ds.branch("fix"), "update", [0, 2], {"label": "cat"})
    do(do(ds, "append", {"word": "gone", "label": "dog"}), "update", -1, {"word": "last"})
    ds.source.storage.create(f"data/{'0' * 32}", [b"stray"])
    return ds


def state(storage):
    ds = bw.open(storage)
    named = {name: contents(again(ds, name)) for name in [*ds.branches(), *ds.tags()]}
    return named | {name: contents(ds.view(name)) for name in ds.views()}


def resetter(storage):
    objects = {name: storage.read(name) for name in storage.names()}

    def reset():
        present = set(storage.names())
        for name in present - objects.keys():
            storage.delete(name)
        for name in objects.keys() - present:
            storage.create(name, [objects[name]])
        storage.write_hint(log.HINT, objects[log.HINT])

    return reset


def assert_whole_and_writable(storage, allowed):
    found = state(storage)
    assert found in allowed
    ds = bw.open(storage)
    assert ds.verify() == []
    assert len(do(ds, "append", dict.fromkeys(ds.schema))) == len(found["main"]["_id"]) + 1
    return allowed.index(found)


def fail_at_every_call(storage, change, modes, *, rival=False):
    spy = SpyStorage(storage)
    stale = start(spy)
    if rival:
        do(bw.open(storage), "append", {"word": "rival", "label": "fox"})
    reset, old = resetter(storage), state(storage)
    change(bw.Dataset(stale.head))
    new, outcomes = state(storage), set()
    for late, stay_down in modes:
        for call in itertools.count():
            reset()
            spy.watch()
            ds = bw.Dataset(stale.head._replace(snapshot=bw.open(spy, stale.version).source))
            spy.watch(call, late=late, stay_down=stay_down)
            allowed = [old, new]
            with suppress(bw.StorageError):
                change(ds)
                allowed = [new]
            if not spy.failed:
                break
            if late or stay_down or allowed == [new]:
                outcomes.add(len(allowed) - 1 - assert_whole_and_writable(storage, allowed))
            else:
                assert_whole_and_writable(storage, allowed)
    assert outcomes == {0, 1} or old == new


@pytest.mark.parametrize("name", CHANGES)
def test_a_failure_at_any_call_leaves_the_old_or_the_new_version(name, tiny_limits, monkeypatch):
    monkeypatch.setattr(packs, "PACK_BYTES", 200)
    modes = [(False, False), (True, False), (False, True)]
    fail_at_every_call(storage_at("memory://"), CHANGES[name], modes)


@pytest.mark.parametrize("name", ["extend", "update", "merge", "compact"])
def test_so_it_does_while_rebasing(name, tiny_limits):
    fail_at_every_call(storage_at("memory://"), CHANGES[name], [(True, False)], rival=True)


@pytest.mark.parametrize("name", ["extend", "update", "merge", "tag", "gc"])
def test_so_it_does_in_a_bucket(name, bucket):
    fail_at_every_call(storage_at(bucket), CHANGES[name], [(True, True)])


def test_a_failed_first_ingest_can_be_repeated(tiny_limits):
    source = start("memory://")
    for call in itertools.count():
        spy = SpyStorage()
        spy.watch(call, late=True, stay_down=True)
        with suppress(bw.StorageError):
            bw.ingest(source, spy)
        if not spy.failed:
            break
        assert contents(bw.ingest(source, spy.inner, if_exists="replace"))["word"][-1] == "last"


@pytest.mark.parametrize("name", CHANGES)
def test_a_disk_that_fills_at_any_sync_leaves_the_old_or_the_new_version(
    name, tmp_path, monkeypatch
):
    storage = start(tmp_path).source.storage
    monkeypatch.setattr(os, "fsync", int)  # The rest of the test needs no durability.
    reset, old = resetter(storage), state(storage)
    CHANGES[name](bw.open(storage))
    new = state(storage)

    def sync(room, _):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    for syncs in range(4):
        reset()
        with monkeypatch.context() as patch, suppress(bw.StorageError):
            patch.setattr(os, "fsync", partial(sync, iter(range(syncs))))
            CHANGES[name](bw.open(storage))
        assert not [name for name in storage.names() if name.endswith(".tmp")]
        assert assert_whole_and_writable(storage, [old, new]) == 0 or syncs


def test_a_write_that_the_kernel_cuts_short_leaves_no_trace(tmp_path):
    ds = start(tmp_path)
    before = sorted(ds.source.storage.names())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    if (child := os.fork()) == 0:
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
        try:
            do(ds, "append", {"word": os.urandom(50_000).hex(), "label": "ant"})
        finally:
            os._exit(7 if isinstance(sys.exception(), bw.StorageError) else 0)
    assert os.waitstatus_to_exitcode(os.wait4(child, 0)[1]) == 7
    assert sorted(ds.source.storage.names()) == before


FULL_DISK = """
import os, sys, batchwell as bw
ds = bw.create(sys.argv[1] + "/ds", {"x": bw.Bytes()})
for size in 100_000, 10:
    try:
        while True:
            with ds.write() as w:
                w.append({"x": os.urandom(size)})
    except bw.StorageError as error:
        assert "No space left" in str(error), error
    opened = bw.open(ds.location)
    assert len(opened["x"][:]) == len(ds) > 0 and opened.verify() == []
"""


def test_a_disk_that_really_fills_keeps_every_commit(tmp_path):
    mounted = [
        "unshare",
        "-rm",
        "sh",
        "-c",
        'mount -t tmpfs -o size=1m none "$0" && exec "$@"',
        tmp_path,
    ]
    if subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("This machine lets no test mount a small file system.")
    subprocess.run([*mounted, sys.executable, "-c", FULL_DISK, tmp_path], check=True)


WORKER = """
import itertools, sys
from datetime import timedelta
import batchwell as bw
ds = bw.open(sys.argv[1])
for step in itertools.count():
    side = ds.branch(f"at {ds.version} of {sys.argv[2]}") if step % 3 == 1 else ds
    with side.write() as w:
        w.update(slice(None), {"count": len(ds) + 1})
        w.append({"count": len(ds) + 1, "file": bytes([len(ds) % 256]) * 50_000})
    if side is not ds:
        ds.merge(side)
        ds.delete_branch(side.branch_name)
    print(len(ds), flush=True)
    if step % 3 == 2:
        ds.compact()
        ds.gc(keep_last=2, grace=timedelta(0))
"""


def test_a_killed_writer_leaves_every_version_whole_and_every_commit_there(place):
    bw.create(place, {"count": bw.Array("int64"), "file": bw.Bytes()})
    delays = random.Random(0)
    for turn in range(8):
        command = [sys.executable, "-c", WORKER, place, str(turn)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as worker:
            first = worker.stdout.readline()
            time.sleep(delays.uniform(0, 0.15))
            worker.kill()
            *_, promised = map(int, (first + worker.stdout.read()).split())
        assert worker.returncode == -signal.SIGKILL
        ds = bw.open(place)
        assert len(ds) in (promised, promised + 1)
        assert set(ds["count"]) == {len(ds)}
        assert [file[0] for file in ds["file"]] == [n % 256 for n in range(len(ds))]
        assert ds.verify() == []


APPENDER = """
import sys
import batchwell as bw
ds = bw.open(sys.argv[1])
print("ready", flush=True)
sys.stdin.read()
for step in range(20):
    with ds.write() as w:
        w.append({"writer": f"writer {sys.argv[2]}", "step": step})
"""


def test_16_processes_land_20_commits_each_exactly_once(place):
    bw.create(place, {"writer": bw.Label(), "step": bw.Array("int32")})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    children = [
        subprocess.Popen([sys.executable, "-c", APPENDER, place, str(n)], **pipes)
        for n in range(16)
    ]
    assert [child.stdout.readline() for child in children] == [b"ready\n"] * 16
    for child in children:
        child.stdin.close()
    for child in children:
        with child:
            assert child.wait() == 0
    ds = bw.open(place)
    assert (ds.version, ds["_id"][:].tolist()) == (320, list(range(320)))
    for n in range(16):
        assert ds.filter(f"writer == 'writer {n}'")["step"][:].tolist() == list(range(20))
