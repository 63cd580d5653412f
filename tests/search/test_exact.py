import gc
import pickle
import tracemalloc
import weakref

import h5py
import numpy as np
import pytest
from search.samples import METRICS, clustered, stored, true_distances
from spies import SpyStorage

import batchwell as bw
from batchwell.store.search import plans, vectors

VECTORS, _ = clustered(3000)
QUERIES, _ = clustered(20, seed=1)


def assert_exact(view, data, queries, metric, k=10):
    """`data` is what the view holds. One query at a time takes other paths than many."""
    many = view.search("v", queries, k, metric=metric)
    for query, hits in [*zip(queries, many, strict=True), (queries[0], None)]:
        hits = view.search("v", query, k, metric=metric) if hits is None else hits
        distances = true_distances(data, query, metric)
        nearest = distances.argsort(kind="stable")[:k]
        assert np.array_equal(hits["_id"][:], view["_id"][:][nearest])
        np.testing.assert_allclose(hits.distances, distances[nearest], rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", [bw.Embedding(16), bw.Embedding(16, "f2"), bw.Array("f8", (16,))])
def test_it_finds_the_true_nearest_in_any_view(metric, kind):
    ds = stored(VECTORS, kind)
    data = ds["v"][:]
    for rows in slice(None, None, 7), slice(None), slice(None, None, -1), [5, 9, 5], slice(64):
        assert_exact(ds[rows], data[rows], QUERIES, metric)
    assert_exact(ds, data, QUERIES, metric, k=700)


@pytest.mark.parametrize(("offset", "scale"), [(1e3, 1), (1e6, 1), (0, 1e-30), (0, 1e15)])
@pytest.mark.parametrize("metric", ["l2", "dot"])
def test_it_is_exact_far_from_the_origin_and_at_any_scale(metric, offset, scale):
    data, queries = ((part * scale + offset).astype("f4") for part in (VECTORS, QUERIES))
    assert_exact(stored(data), data, queries, metric)


def test_it_is_exact_in_clusters_far_apart_and_for_nearly_parallel_vectors():
    data = VECTORS + np.where(np.arange(3000) % 2, 1e5, -1e5).astype("f4")[:, None]
    assert_exact(stored(data), data, QUERIES + 1e5, "l2")
    assert_exact(stored(VECTORS + 1e3), VECTORS + 1e3, QUERIES + 1e3, "cosine")


def test_distances_are_as_documented_and_the_limit_is_inclusive():
    ds = stored([[3, 4], [0, 2], [-1, 0], [6, 0]])
    assert ds.search("v", [3, 0]).distances.tolist() == [0, 0.4, 1, 2]
    assert ds.search("v", [3, 0], metric="dot").distances.tolist() == [-18, -9, 0, 3]
    assert ds.search("v", [0, 0], metric="l2", max_distance=5).distances.tolist() == [1, 2, 5]
    assert len(ds.search("v", [0, 0], metric="l2", max_distance=0.5)) == 0


@pytest.mark.parametrize("metric", ["cosine", "l2"])
def test_a_vector_is_at_no_distance_from_itself(metric):
    found = stored(VECTORS).search("v", VECTORS[:1500], metric=metric, max_distance=0)
    assert [hits.source.rows.tolist() for hits in found] == [[row] for row in range(1500)]


@pytest.mark.parametrize("metric", METRICS)
def test_ties_go_to_the_earlier_row_whatever_was_searched_before(metric):
    ds = stored(np.tile(VECTORS[:2], (200, 1)))
    ds[300:].search("v", QUERIES[0], metric=metric)
    first = true_distances(VECTORS[:2], QUERIES[0], metric).argmin()
    hits = ds.search("v", QUERIES[0], 3, metric=metric)
    assert hits["_id"][:].tolist() == [first, first + 2, first + 4]


def test_nulls_are_never_found_and_few_matches_give_few_hits():
    ds = stored([[1, 0], None, [0, 1], None])
    assert ds.search("v", [1, 0.1], k=10**12)["_id"][:].tolist() == [0, 2]
    assert [len(view.search("v", [1, 0])) for view in (ds[[1, 3]], ds[:0])] == [0, 0]
    assert ds.search("v", np.empty((0, 2))) == []


def test_hits_are_a_view_that_keeps_its_distances():
    hits = stored(VECTORS).search("v", QUERIES[0].tolist())
    assert np.array_equal(hits[2:5].distances, hits.distances[2:5])
    assert np.array_equal(hits.select(["v"]).distances, hits.distances)
    odd = hits["_id"][:] % 2 == 1
    assert np.array_equal(hits[odd].distances, hits.distances[odd])
    assert np.array_equal(hits.search("v", QUERIES[0], 3)["_id"][:], hits["_id"][:3])


def test_a_searched_view_and_its_hits_can_be_pickled(tmp_path):
    view = stored(VECTORS, at=tmp_path / "a")[::2]
    hits = view.search("v", QUERIES[0])
    view, copy = pickle.loads(pickle.dumps((view, hits)))
    assert copy[0]["v"].tolist() == view.search("v", QUERIES[0])[0]["v"].tolist()
    assert np.array_equal(copy.distances, hits.distances)


def test_tensors_and_other_layouts_are_queries():
    torch = pytest.importorskip("torch")
    ds = stored(VECTORS)
    for queries in torch.tensor(QUERIES), list(torch.tensor(QUERIES)), np.asfortranarray(QUERIES):
        assert_exact(ds, VECTORS, queries, "l2")


def test_joined_datasets_and_foreign_sources_are_searched(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["v"] = VECTORS[:1000]
    foreign, ds = bw.source(tmp_path / "a.h5"), stored(VECTORS[1000:], bw.Array("f4", (16,)))
    assert_exact(foreign, VECTORS[:1000], QUERIES, "cosine")
    assert_exact(bw.concat([foreign, ds])[::-3], VECTORS[::-3], QUERIES, "l2")


def test_arrays_of_any_fixed_shape_are_vectors():
    ds = stored(VECTORS.reshape(-1, 4, 4), bw.Array("f4", (4, 4)))
    assert ds.search("v", VECTORS[7].reshape(4, 4))["_id"][0] == 7


def test_a_second_search_reads_nothing_and_its_memory_goes_with_the_snapshot():
    ds = stored(VECTORS, at=(spy := SpyStorage()))
    ds.search("v", QUERIES)
    spy.watch()
    ds[::2].search("v", QUERIES, metric="l2")
    assert spy.calls == []
    kept = weakref.ref(plans.vectors_of(ds.source, "v"))
    gc.disable()
    try:
        del ds
        assert kept() is None
    finally:
        gc.enable()


def test_what_is_past_the_budget_is_streamed(monkeypatch, tmp_path):
    monkeypatch.setattr(vectors, "KEPT_BYTES", 200_000)
    monkeypatch.setattr(vectors, "STEP_BYTES", 100_000)
    monkeypatch.setattr(vectors, "_kept_bytes", weakref.WeakKeyDictionary())
    data, queries = clustered(2000, dimensions=1100)[0], clustered(9, 1, 1100)[0]
    ds = stored(data, at=tmp_path / "a")
    assert_exact(ds, data, queries, "l2")
    tracemalloc.start()
    bw.open(tmp_path / "a").search("v", queries)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.nbytes / 4


@pytest.mark.parametrize(
    ("query", "options", "error", "message"),
    [
        ([1, 2, 3], {}, bw.DataError, r"shape \(3,\), and column 'v' has shape \(2,\)"),
        ([[1, 2], [1]], {}, bw.DataError, "The query: Expected numbers of one shape"),
        ("dog", {}, bw.DataError, "The query: Expected a number"),
        (None, {}, bw.DataError, "The query: Expected a number"),
        ([[1, 2], [1, np.nan]], {}, bw.DataError, "Query 1 holds a NaN"),
        ([np.inf, 1], {"metric": "l2"}, bw.DataError, "The query has length inf"),
        ([0, 0], {}, bw.DataError, "The query is all zeros"),
        ([1, 2], {"k": 0}, bw.OptionError, "k must be"),
        ([1, 2], {"effort": 1.5}, bw.OptionError, "effort must be"),
        ([1, 2], {"metric": "cos"}, bw.OptionError, "Did you mean 'cosine'"),
        ([1, 2], {"max_distance": np.nan}, bw.OptionError, "max_distance must be"),
    ],
)
def test_a_bad_query_or_option_is_named(query, options, error, message):
    with pytest.raises(error, match=message):
        stored([[1, 0]]).search("v", query, **options)


@pytest.mark.parametrize("kind", [bw.Text(), bw.Array("i4", (2,)), bw.Array(), bw.Points(2)])
def test_a_column_without_vectors_is_refused(kind):
    ds = bw.create("memory://", {"v": kind})
    with pytest.raises(bw.OptionError, match="Search needs an Embedding"):
        ds.search("v", [1, 2])
    with pytest.raises(bw.ColumnError):
        ds.create_index("w")


def test_a_row_without_a_distance_is_named_and_can_be_filtered_out():
    ds = stored([[1, 0], [0, 0], [np.nan, 1], [0, 1]], bw.Array("f4", (2,)))
    for metric, message in ("cosine", "row 1 is all zeros"), ("l2", "row 2 holds a NaN"):
        with pytest.raises(bw.DataError, match=f"Column 'v', {message}"):
            ds[1:].search("v", [1, 1], metric=metric)
        with pytest.raises(bw.DataError, match=f"Column 'v', {message}"):
            ds.create_index("v", metric=metric)
    assert ds.version == 1
    assert ds[[0, 1, 3]].search("v", [0, 1], metric="l2")["_id"][:].tolist() == [3, 1, 0]


def test_a_query_in_the_place_of_the_column_is_refused():
    view = bw.source({"vector": np.eye(2)})
    with pytest.raises(bw.OptionError, match="a column's name, and then the query"):
        view.search(np.ones(2), "vector")
