import json
import multiprocessing
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pytest
from search.samples import METRICS, clustered, recall, stored
from typer import Typer
from typer.testing import CliRunner

import batchwell as bw
from batchwell.cli import search as verbs
from batchwell.store.format.packs import Span
from batchwell.store.search import approximate, graph

VECTORS, LABELS = clustered(4000)
QUERIES, _ = clustered(40, seed=1)
OTHERS, _ = clustered(2000, seed=2)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(graph, "BLOCK_BYTES", 100_000)
        ds = stored(VECTORS, at=tmp_path_factory.mktemp("index") / "a")
        ds.create_index("v")
    return ds.location


@pytest.fixture
def ds(built, tmp_path):
    return bw.open(shutil.copytree(built, tmp_path / "a"))


@pytest.fixture(autouse=True)
def walks(monkeypatch):
    """The width of each walk. Scans count as slow, or they would always win on so few rows."""
    widths, walk = [], graph.Graph.walk
    monkeypatch.setattr(approximate, "ROWS_PER_WIDTH", 2)
    monkeypatch.setattr(approximate, "NUMBERS_PER_WIDTH", 0)
    monkeypatch.setattr(graph.Graph, "walk", lambda *a: widths.append(a[-1]) or walk(*a))
    return widths


def index_of(ds):
    return ds.source.root.columns["v"].index


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("scale", [1, 1e-5])
def test_the_default_effort_finds_nearly_all(metric, scale, walks):
    ds = stored(VECTORS[:2000] * scale)
    ds.create_index("v", metric=metric)
    walks.clear()
    assert recall(ds, QUERIES * scale, metric) >= 0.95
    assert len(walks) == len(QUERIES)
    assert np.array_equal(*(ds.search("v", QUERIES[0], metric=m).distances for m in (None, metric)))


def test_harder_data_gets_more_effort(ds):
    noise = np.random.default_rng(0).normal(size=(2540, 64))
    hard = stored(noise[40:])
    hard.create_index("v", metric="l2")
    assert index_of(hard)["effort"] > 2 * index_of(ds)["effort"]
    assert recall(hard, noise[:40], "l2") >= 0.95


def test_filters_keep_the_recall_and_a_selective_one_needs_no_graph(ds, walks):
    for view in ds[::2], ds[LABELS < 5], ds[LABELS < 2], ds[::-1], bw.concat([ds, ds[::3]]):
        walks.clear()
        assert recall(view, QUERIES, "cosine") >= 0.95
        assert walks
    walks.clear()
    assert recall(ds[::100], QUERIES, "cosine") == recall(ds[:3], QUERIES, "cosine") == 1
    assert recall(ds, QUERIES, "cosine", exact=True) == recall(ds, QUERIES, "l2") == 1
    assert not walks


def test_many_queries_find_what_each_does(ds, monkeypatch):
    monkeypatch.setattr(approximate, "WALKED_AT_ONCE", 500)
    for view in ds, ds[LABELS < 7]:
        many = view.search("v", QUERIES, effort=40)
        for query, hits in zip(QUERIES, many, strict=True):
            assert np.array_equal(hits["_id"][:], view.search("v", query, exact=True)["_id"][:])


def test_k_effort_and_max_distance_hold(ds, walks):
    assert recall(ds, QUERIES, "cosine", k=200) >= 0.95
    assert recall(ds, QUERIES, "cosine", effort=300) == 1
    assert walks[-1] == 300
    limit = ds.search("v", QUERIES[0], exact=True).distances[3:5].mean()
    assert len(ds.search("v", QUERIES[0], max_distance=limit)) == 4
    assert ds.search("v", VECTORS[9], max_distance=0)["_id"][:].tolist() == [9]


def edit(ds):
    with ds.write() as w:
        w.update(slice(0, 400), {"v": OTHERS[:400]})
        w.update(slice(400, 450), {"v": None})
        w.delete(slice(450, 700))
        w.extend({"v": OTHERS[400:600]})


def assert_right(ds, walks):
    """Its queries are also the values that edits bring, and those that they take away."""
    walks.clear()
    assert recall(ds, [*QUERIES[:10], *OTHERS[:600:50], *VECTORS[:700:50]], "cosine") >= 0.95
    assert walks


def test_it_is_right_for_whatever_version_it_meets(ds, walks):
    side = ds.branch("side")
    edit(ds)
    assert_right(ds, walks)
    ds.create_index("v")
    assert_right(ds, walks)
    with side.write() as w:
        w.update(slice(1000, 1100), {"v": OTHERS[1000:1100]})
    side.merge("main")
    side.compact()
    assert index_of(side) == index_of(ds)
    assert_right(side, walks)
    stale = bw.open(ds.location)
    ds.restore(1)
    with stale.write() as w:
        w.extend({"v": OTHERS[-5:]})
    ds.create_index("v")
    assert_right(ds, walks)
    assert_right(bw.open(ds.location, 2), walks)


def test_an_index_that_lands_on_older_rows_is_right_for_them(ds, walks):
    edit(ds)
    bw.open(ds.location).restore(1)
    ds.create_index("v")
    assert np.array_equal(ds["v"][:], VECTORS)
    assert_right(ds, walks)


def test_a_refresh_adds_only_what_is_new_until_too_much_is_dead(ds):
    ds.create_index("v")
    assert ds.version == 2
    edit(ds)
    ds.create_index("v")
    assert index_of(ds)["entries"] == 4600
    with ds.write() as w:
        w.delete(slice(-100, None))
    ds.create_index("v")
    assert ds.version == 5
    with ds.write() as w:
        w.delete(slice(-2000, None))
    ds.create_index("v")
    assert index_of(ds)["entries"] == len(ds) - 50


def test_building_and_editing_at_once_lose_nothing(tmp_path, walks):
    builder = stored(VECTORS, at=tmp_path / "a")
    before, after = bw.open(tmp_path / "a"), bw.open(tmp_path / "a")
    edit(before)
    builder.create_index("v")
    with after.write() as w:
        w.update(3999, {"v": OTHERS[-1]})
        w.extend({"v": OTHERS[-2:-1]})
    assert len(after) == len(before) + 1 == len(builder) + 1
    assert after.search("v", OTHERS[-1])["_id"][0] == 3999
    assert_right(after, walks)


def test_a_cosine_index_keeps_zero_vectors_out_until_it_is_dropped(ds, walks):
    zero = {"v": [OTHERS[0], np.zeros(16)]}
    with pytest.raises(bw.DataError, match="row 1 of this write: A vector of z"), ds.write() as w:
        w.extend(zero)
    assert bw.open(ds.location).version == 2
    ds.drop_index("v")
    assert ds.schema["v"] == bw.Embedding(16)
    with ds.write() as w:
        w.extend(zero)
    assert recall(ds[:-1], QUERIES, "cosine") == 1
    assert not walks
    with pytest.raises(bw.NotFoundError, match="has no index"):
        ds.drop_index("v")


def test_an_empty_column_and_equal_vectors_can_be_indexed():
    ds = bw.create("memory://", {"v": bw.Embedding(16)})
    ds.create_index("v", metric="l2")
    assert len(ds.search("v", QUERIES[0])) == 0
    with ds.write() as w:
        w.extend({"v": np.tile(VECTORS[:3], (400, 1))})
    ds.create_index("v")
    assert index_of(ds)["metric"] == "l2"
    assert recall(ds, VECTORS[:3], "l2") == recall(ds, VECTORS[:3], "l2", k=300) == 1


def test_the_effort_keeps_up_with_growth_that_is_too_small_to_measure(ds):
    before = index_of(ds)["effort"]
    with ds.write() as w:
        w.extend({"v": OTHERS[:40]})
    ds.create_index("v")
    assert index_of(ds)["effort"] == pytest.approx(1.01 * before)


def test_a_merge_brings_an_index_and_its_refusal_of_zeros(tmp_path):
    main = stored(VECTORS[:50], at=tmp_path / "a")
    main.branch("side").create_index("v")
    with main.write() as w:
        w.delete(0)
    main.merge("side")
    assert index_of(main)["entries"] == 50
    with pytest.raises(bw.DataError, match="row 3: A vector of zeros"), main.write() as w:
        w.update(3, {"v": np.zeros(16)})


def test_gc_keeps_an_index_in_use_and_frees_an_old_one(ds, walks):
    old = bw.open(ds.location)
    edit(ds)
    ds.create_index("v")
    assert index_of(old)["spans"][0][0] in ds.gc(keep_last=1, grace=timedelta(0)).objects
    assert ds.verify() == []
    assert_right(bw.open(ds.location), walks)
    with pytest.raises(bw.NotFoundError, match="dropped"):
        old.search("v", QUERIES[0])


@pytest.mark.parametrize("harm", ["flip", "cut", "remove"])
def test_a_damaged_index_is_named_and_repaired(ds, tmp_path, harm, walks):
    span = Span(*index_of(ds)["spans"][-3])
    data = bytearray((file := tmp_path / "a" / span.pack).read_bytes())
    data[span.offset + 9] ^= 1
    file.unlink()
    if harm != "remove":
        file.write_bytes(data[: span.offset] if harm == "cut" else data)
    with pytest.raises(bw.Error, match=f"index of column 'v'.*{span.pack}.*create_index"):
        ds.search("v", QUERIES[0])
    assert recall(ds, QUERIES, "cosine", exact=True) == 1
    assert {(one.column, len(one.rows)) for one in ds.verify()} == {("v", 0)}
    ds.create_index("v")
    assert ds.verify(history=False) == []
    assert_right(ds, walks)


@pytest.mark.parametrize("block", [1, 2, -1, "start", "entries"])
def test_a_graph_with_good_checksums_and_bad_links_is_refused(ds, block, walks):
    index = json.loads(json.dumps(index_of(ds)))
    with ds.write() as w:
        if isinstance(block, str):
            index[block] = 4001
        else:
            data = bytearray(Span(*index["spans"][block]).read(ds.source.storage))
            data[4:8] = b"\xff\xff\xff\x7f"
            index["spans"][block] = list(w.packs.add(bytes(data)))
        w.annotate("v", index=index)
    with pytest.raises(bw.CorruptDataError, match="does not hold together"):
        ds.search("v", QUERIES[0])
    ds.create_index("v")
    assert_right(ds, walks)


def test_only_the_graph_needs_the_extra(ds, monkeypatch):
    monkeypatch.setitem(sys.modules, "hnswlib", None)
    assert recall(ds, QUERIES, "cosine", exact=True) == 1
    with pytest.raises(bw.MissingExtraError, match="'search' extra"):
        ds.create_index("v")


def test_threads_with_different_efforts_do_not_disturb_each_other(ds):
    def found(effort):
        return [ds.search("v", query, effort=effort).distances.tolist() for query in OTHERS[:200]]

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(found, [10, 200, 10, 200]))
    assert together == [found(10), found(200)] * 2
    assert together[0] != together[1]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_that_is_forked_amid_searches_can_search(ds):
    def both():
        return [ds.search("v", QUERIES, exact=exact)[0]["_id"][0] for exact in (False, True)]

    def repeat():
        while not stop.is_set():
            assert both() == expected

    expected, stop = both(), threading.Event()
    with ThreadPoolExecutor(2) as pool:
        searching = [pool.submit(repeat) for _ in range(2)]
        try:
            for _ in range(5):
                fork = multiprocessing.get_context("fork")
                (child := fork.Process(target=lambda: sys.exit(int(both() != expected)))).start()
                child.join(30)
                child.kill()
                assert child.exitcode == 0
        finally:
            stop.set()
    assert [one.result() for one in searching] == [None, None]


def test_the_commands_index_and_search(tmp_path, monkeypatch):
    def run(*args, **options):
        return CliRunner().invoke(app, args, catch_exceptions=False, **options).output

    app = Typer()
    for verb in verbs.index, verbs.search:
        app.command()(verb)
    monkeypatch.chdir(tmp_path)
    stored([[3, 4], [0, 1], [6, 8], None], at="a")
    assert run("index", "a", "v", "--metric", "l2") == "Indexed v. Version 2 of main has 4 rows.\n"
    assert run("index", "a", "v").startswith("The index is up to date.")
    assert run(
        "search", "a", "v", "--like", "0", "-k", "1", "--where", "_id == 2"
    ).splitlines() == [
        "_distance  _id  v",
        "5          2    [6.0, 8.0]",
    ]
    np.save("q.npy", [[0, 0], [6, 8]])
    for query in "q.npy", "[[0, 0], [6, 8]]", "-":
        shown = run("search", "a", "v", "--vector", query, "-k1", "--json", input="[[0,0],[6,8]]")
        found = [(row["_query"], row["_id"], row["_distance"]) for row in json.loads(shown)]
        assert found == [(0, 1, 1), (1, 2, 0)]
    for option, value, message in ("--vector", "[1,", "not an array"), ("--like", "3", "is null"):
        with pytest.raises(bw.DataError, match=message):
            run("search", "a", "v", option, value)
    assert run("index", "a", "v", "--drop").startswith("Dropped the index of v.")
