"""Many writers, many readers, and other processes."""

import multiprocessing
import operator
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import batchwell as bw

# Chunks of one row, so that rebases also rewrite pages.
SCHEMA = {"writer": bw.Array("int32", chunk_bytes=1), "step": bw.Array("int32")}


def assert_all_landed_once(ds, writers):
    assert ds.version == 10 * writers
    assert list(ds["_id"]) == list(range(10 * writers))
    for writer in range(writers):
        assert list(ds[ds["writer"][:] == writer]["step"]) == list(range(10))


def test_appending_threads_all_land_once(storage):
    bw.create(storage, SCHEMA)
    datasets = [bw.open(storage) for _ in range(6)]

    def append(writer):
        for step in range(10):
            with datasets[writer].write() as w:
                w.append({"writer": writer, "step": step})

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(append, range(6)))
    assert_all_landed_once(bw.open(storage), 6)


def label(ds, value):
    with ds.write() as w:
        w.append({"x": value})


def test_a_rebase_matches_new_classes_by_name(spy, stored):
    ours = stored(bw.Label(), ["cat"], at=spy)
    label(bw.open(spy), "ant")
    with ours.write() as w:
        w.update(0, {"x": "bee"})
        w.extend({"x": ["dog", "ant", None, "cat"]})
    assert ours.schema["x"].names == ["cat", "ant", "bee", "dog"]
    assert list(ours["x"]) == [2, 1, 3, 1, None, 0]


@pytest.mark.parametrize(("theirs", "ours"), [("cat", 0), (0, "cat")])
def test_two_meanings_for_one_label_conflict_and_change_nothing(spy, stored, theirs, ours):
    stale = stored(bw.Label(), [], at=spy)
    label(bw.open(spy), theirs)
    before = dict(spy.objects)
    with pytest.raises(bw.ConflictError, match=r"version 1 .* column 'x'"):
        label(stale, ours)
    assert spy.objects == before


def test_a_replacement_never_drops_rows_that_it_has_not_seen(spy, stored):
    stale = stored(bw.Label(), [1], at=spy)
    label(bw.open(spy), 2)
    with pytest.raises(bw.ConflictError, match="unseen"), stale.write() as w:
        w.clear()
    assert list(bw.open(spy)["x"]) == [1, 2]


def test_many_threads_read_one_cold_dataset(storage, stored):
    words = [str(n) for n in range(3000)]
    column = stored(bw.Text(chunk_bytes=8), words, at=storage)["x"]
    batches = np.random.default_rng(0).integers(3000, size=(300, 16))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            read = list(pool.map(column.__getitem__, batches))
    finally:
        sys.setswitchinterval(interval)
    assert read == batches.astype(str).tolist()


def test_a_pickle_keeps_its_version(storage, stored):
    ds = stored(bw.Label(), [5, 6, 7], at=storage)
    pickled = pickle.dumps([ds, ds[[2, 0]], ds[1:]["x"], bw.open(storage, 1)])
    label(ds, 8)
    whole, view, column, old = pickle.loads(pickled)
    assert (list(whole["x"]), list(view["x"]), list(column)) == ([5, 6, 7], [7, 5], [6, 7])
    assert view.source.identity == bw.open(storage, 1)[[2, 0]].source.identity
    with pytest.raises(bw.ReadOnlyError):
        label(old, 9)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_view_is_read_in_a_child_process(tmp_path, stored, method):
    view = stored(bw.Text(), ["a", "b", "c"], at=tmp_path)[::-1]
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply(operator.getitem, (view, 0)) == {"x": "c"}
        with pytest.raises(bw.RowError, match="no row 3"):
            pool.apply(operator.getitem, (view, 3))


def test_a_fork_reads_and_writes_though_its_parent_was_mid_read(tmp_path, stored):
    ds = stored(bw.Label(chunk_bytes=1), [5, 6], at=tmp_path)
    assert ds["x"][0] == 5
    child = multiprocessing.get_context("fork").Process(target=lambda: label(ds, ds["x"][1] + 1))
    with ds.source._open["x"].reader.locator._lock:
        child.start()
    child.join()
    assert list(bw.open(tmp_path)["x"]) == [5, 6, 7]
