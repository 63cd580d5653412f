"""A real S3 server, behind a network that fails."""

import multiprocessing
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from cloud.proxy import FAULTS

import batchwell as bw
from batchwell.store.storage import retries, storage_at
from batchwell.store.storage.base import Ranges
from batchwell.store.storage.coalescing import GAP_BYTES, REQUEST_BYTES, coalesce

DATA = np.random.default_rng(0).bytes(1 << 20)


def ranges_of(offsets, size):
    offsets = np.array(offsets)
    return Ranges(["a"], 0 * offsets, offsets, np.full(len(offsets), size))


@pytest.fixture
def storage(bucket, proxy):
    storage = storage_at(bucket)
    storage.create("a", [DATA])
    proxy.reset()
    return storage


@pytest.mark.parametrize("fault", FAULTS)
def test_a_create_that_meets_a_fault_knows_whose_object_it_is(storage, proxy, fault):
    for data, ours in [(b"ours", True), (b"late", False)]:
        proxy.plan(fault, "PUT")
        proxy.plan(fault, "GET")
        assert storage.create("log/1", [data]) is ours
    assert proxy.faults == 4
    assert storage.read("log/1") == b"ours"


def test_a_commit_whose_reply_is_lost_lands_once(bucket, proxy):
    ds = bw.create(bucket, {"x": bw.Text()})
    proxy.plan("lose", "PUT", "log/0")
    with ds.write() as w:
        w.append({"x": "a"})
    ds = bw.open(bucket)
    assert (proxy.faults, ds.version, ds["x"][:]) == (1, 1, ["a"])


def test_a_dataset_is_the_same_when_requests_fail_or_are_cut_short(bucket, proxy):
    proxy.fail_share = 0.05
    values = [DATA[at : at + 40_000] for at in range(100)]
    ds = bw.create(bucket, {"x": bw.Bytes()})
    for at in range(0, 100, 20):
        with ds.write() as w:
            w.extend({"x": values[at : at + 20]})
    ds = bw.open(bucket)
    assert [ds["x"][row] for row in range(100)] == ds["x"][:] == values
    assert proxy.faults >= 3


def test_a_listing_goes_on_after_a_fault(storage, proxy):
    proxy.plan("reset", "GET", "list-type")
    assert list(storage.names()) == ["a"]
    assert proxy.faults == 1


def test_a_server_that_ignores_conditions_is_refused_and_left_empty(proxy, tmp_path):
    url = f"s3://public/{tmp_path.name}"
    proxy.strip_conditions = True
    with pytest.raises(bw.ReadOnlyError, match="ignores conditional creation"):
        bw.create(url, {"x": bw.Text()})
    assert list(storage_at(url).names()) == []
    assert storage_at(url).read(".batchwell-probe") is None


def test_such_a_server_is_refused_for_an_existing_dataset_which_it_still_reads(proxy, tmp_path):
    url = f"s3://public/{tmp_path.name}"
    bw.create(url, {"x": bw.Text()})
    proxy.strip_conditions = True
    with pytest.raises(bw.ReadOnlyError, match="ignores"), bw.open(url).write() as w:
        w.append({"x": "a"})
    assert bw.open(url).version == 0


@pytest.mark.parametrize("how", ["gone", "hanging"])
@pytest.mark.parametrize("verb", ["read", "write"])
def test_a_dead_server_is_an_error_and_clean_up_does_not_wait(impatient, storage, proxy, how, verb):
    proxy.close() if how == "gone" else setattr(proxy, "hang", True)
    reason = "Connection refused" if how == "gone" else "does not answer"
    with pytest.raises(bw.StorageError, match=f"Cannot {verb} {storage.location}/a: .*{reason}"):
        storage.read("a") if verb == "read" else storage.create("a", [DATA])
    proxy.reset()
    with pytest.raises(bw.StorageError, match=reason):
        storage.delete("a")
    assert proxy.requests == []


def test_a_storage_works_again_once_its_server_is_back(impatient, storage, proxy):
    proxy.fail_share = 1
    with pytest.raises(bw.StorageError, match=r"after \d+ tries"):
        storage.read("a")
    proxy.fail_share = 0
    time.sleep(retries.REST_S)
    assert storage.read("a") == DATA


def test_a_slow_transfer_is_not_cut_off(impatient, storage, proxy):
    proxy.bytes_per_s = len(DATA) / (3 * retries.STALL_S)
    assert storage.create("b", [DATA])
    assert storage.read("b") == DATA
    assert proxy.bytes_up == len(DATA)


def test_near_ranges_share_a_request(storage, proxy):
    offsets = [*range(0, 50_000, 5_000), *range(500_000, 550_000, 5_000)]
    storage.read_ranges(ranges_of(offsets, 4_000), np.empty(80_000, np.uint8))
    assert (len(proxy.requests), proxy.bytes_down) == (2, 98_000)


def test_no_request_is_unbounded():
    assert max(r.size for r in coalesce(ranges_of([0, 7], 1 << 30))) == REQUEST_BYTES


def test_far_ranges_are_asked_for_together(storage, proxy, monkeypatch):
    together, note = threading.Barrier(8, timeout=5), proxy._note
    monkeypatch.setattr(proxy, "_note", lambda *request: (together.wait(), note(*request))[1])
    out = np.empty(8, np.uint8)
    storage.read_ranges(ranges_of(range(0, 16 * GAP_BYTES, 2 * GAP_BYTES), 1), out)
    assert out.tobytes() == DATA[:: 2 * GAP_BYTES][:8]


def use_and_fork(storage, depth):
    assert storage.read("a") == DATA
    assert storage.create(f"child{depth}", [b"x"])
    if depth:
        in_child("fork", use_and_fork, storage, depth - 1)


def in_child(method, target, *args):
    child = multiprocessing.get_context(method).Process(target=target, args=args)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_a_used_storage_works_in_a_forked_child_and_grandchild(storage):
    in_child("fork", use_and_fork, storage, 1)
    assert sorted(storage.names()) == ["a", "child0", "child1"]


def test_a_storage_works_in_a_spawned_child(storage):
    in_child("spawn", storage.create, "child", [b"x"])
    assert storage.read("child") == b"x"


def test_ctrl_c_ends_a_process_that_waits_for_a_server(bucket, proxy):
    proxy.hang = True
    script = (
        "import batchwell, signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
        f"batchwell.open({bucket!r})"
    )
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as child:
        while not proxy.requests and child.poll() is None:
            time.sleep(0.01)
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=retries.STALL_S - 2)[1].endswith(b"KeyboardInterrupt\n")
