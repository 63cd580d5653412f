"""Updates, deletions, nulls and changes of columns."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from history.doing import again, contents, do, values

import batchwell as bw
from batchwell.store.storage import MemoryStorage


def size(spy):
    return sum(map(len, spy.objects.values()))


@pytest.mark.parametrize(
    "rows",
    [[1, 3], (np.arange(6) % 2 == 1) & (np.arange(6) < 4), slice(1, 4, 2), np.array([-5, -3])],
)
def test_rows_are_chosen_as_in_reading(pets, rows):
    assert values(do(pets, "update", rows, {"age": [10, 30]}), "age") == [0, 10, 2, 30, 4, 5]
    assert values(do(pets, "update", rows, {"age": 9}), "age") == [0, 9, 2, 9, 4, 5]
    assert do(pets, "delete", rows)["_id"][:].tolist() == [0, 2, 4, 5]


@pytest.mark.parametrize("series", [partial(pd.Series, dtype="boolean"), pl.Series])
def test_a_null_in_a_mask_chooses_nothing(pets, series):
    mask = series([True, None, False, True, None, False])
    assert pets["age"][mask].tolist() == [0, 3]
    assert values(do(pets, "delete", mask), "age") == [1, 2, 4, 5]


def test_a_mask_from_a_sorted_data_frame_is_refused(pets):
    frame = pets.to_arrow(["age"]).to_pandas().sort_values("age", ascending=False)
    for use in partial(do, pets, "delete"), pets["age"].__getitem__, pets["photo"].raw:
        with pytest.raises(bw.RowError, match="reordered"):
            use(frame.age > 3)
    assert len(again(pets)) == 6


def test_positions_are_those_of_the_blocks_start(pets):
    with pets.write() as w:
        w.delete(0)
        w.update(1, {"age": 11})
        w.update(1, {"age": 12, "label": "ant"})
        w.update(0, {"age": 99})
        w.append({"photo": b"", "label": "cat", "age": 6})
        with pytest.raises(bw.RowError, match="no row 6"):
            w.delete(6)
    assert (values(pets, "age"), values(pets, "label")[0]) == ([12, 2, 3, 4, 5, 6], "ant")


def test_a_view_of_an_older_version_stands_for_its_ids(pets):
    dogs = pets.filter("label == 'dog'")[::-1]
    do(pets, "delete", 0)
    assert values(do(pets, "update", dogs, {"age": [50, 30, 10]}), "age") == [10, 2, 30, 4, 50]
    do(pets, "delete", dogs[:1])
    with pytest.raises(bw.RowError, match="id 5"):
        do(pets, "update", dogs, {"age": 1})


def test_a_view_of_another_dataset_is_refused(pets):
    other = bw.ingest(pets, "memory://")
    for view in other, other[:2], bw.concat([pets, other])[:2]:
        with pytest.raises(bw.OptionError, match="not of the dataset"):
            do(pets, "delete", view)


@pytest.mark.parametrize(
    ("verb", "args", "words"),
    [
        ("update", (4, {"label": "ant", "age": 0.5}), "'age', row 4"),
        ("update", ([4, 2], {"age": [1, "x"]}), "'age', row 2"),
        ("update", ([4, 2], {"age": [1]}), "1 values for the 2 rows"),
        ("update", ([4, 2], {"age": iter([1, 2, 3])}), "too many"),
        ("update", (4, {"aeg": 1}), "Did you mean 'age'"),
        ("update", (4, 7), "a dict"),
        ("add_column", ("age", bw.Text()), "already a column"),
        ("add_column", ("_x", bw.Text()), "start with _"),
        ("add_column", ("x", bw.Text), "needs a type"),
        ("add_column", ("x", bw.Text(), ["a"]), "1 values for the 6 rows"),
        ("add_column", ("x", bw.Text(), [1] * 6), "'x', row 0"),
        ("drop_column", ("x",), "no column 'x'"),
        ("rename_column", ("age", "label"), "already a column"),
        ("clear", ({},), "A schema is"),
    ],
)
def test_a_refused_edit_is_named_and_leaves_no_trace(pets, verb, args, words):
    with pets.write() as w, pytest.raises(bw.Error, match=words):
        getattr(w, verb)(*args)
    assert pets.version == 1


def test_half_an_update_is_never_committed(pets):
    def write():
        with pets.write() as w, pytest.raises(bw.DataError, match="1 values"):
            w.update([0, 1], {"age": iter([7])})

    with pytest.raises(bw.ReadOnlyError, match="part of the way"):
        write()


def test_the_last_column_cannot_be_dropped():
    with pytest.raises(bw.OptionError, match="needs a column"):
        do(bw.create("memory://", {"x": bw.Text()}), "drop_column", "x")


def test_no_edit_copies_or_reads_the_photos(pets, spy):
    [photos], before = spy.names("data/"), size(spy)
    spy.watch()
    do(pets, "update", 2, {"label": "ant"})
    do(pets, "delete", 3)
    do(pets, "rename_column", "photo", "file")
    do(pets, "add_column", "note", bw.Text(), list("abcde"))
    do(pets, "drop_column", "age")
    pets.restore(2)
    assert size(spy) - before < 10_000
    assert photos not in {name for _, name in spy.calls}
    assert again(pets)["photo"][5] == b"\5" * 50_000


def test_one_label_among_a_million_costs_little_however_wide_the_classes(spy):
    ds = bw.create(spy, {"label": bw.Label([f"class {n:x} {n**5}" for n in range(5000)])})
    do(ds, "extend", {"label": np.arange(1_000_000) % 5000})
    do(ds, "update", slice(0, None, 10), {"label": 1})
    for row in range(1, 200, 3):
        before = size(spy)
        do(ds, "update", row * 4999, {"label": 2})
        assert size(spy) - before < 16_000
    assert again(ds)["label"][[4999, 5000, 5001]].tolist() == [2, 1, 1]


SAMPLES = [
    (bw.Array("int64"), -(2**62)),
    (bw.Array(bool), True),
    (bw.Array("float32", 2), [1.0, 2.0]),
    (bw.Array("int8", (None,)), [1, 2]),
    (bw.Label(), "cat"),
    (bw.Label(), 5),
    (bw.Text(), "a"),
    (bw.Bytes(), b"a"),
    (bw.Json(), {"a": None}),
    (bw.Embedding(2), [1.0, 0.0]),
    (bw.Points(2), [[1.0, 0.0]]),
    (bw.Timestamp(), "2024-05-01"),
    (bw.Image(), np.ones((2, 2), np.uint8)),
]


@pytest.mark.parametrize(("type", "value"), SAMPLES, ids=lambda one: type(one).__name__)
@pytest.mark.parametrize("container", [list, iter])
def test_every_type_holds_nulls(type, value, container):
    ds = do(bw.create("memory://", {"x": type}), "extend", {"x": container([None, None])})
    do(ds, "extend", {"x": container([None, value, np.ma.masked, value, value])})
    do(ds, "update", -1, {"x": None})
    for view in ds, bw.ingest(ds, "memory://"):
        assert [row["x"] is None for row in view] == [1, 1, 1, 0, 1, 0, 1]
        assert view[2] == {"x": None}
        assert view.filter("x is not None")["_id"][:].tolist() == [3, 5]
        assert np.array_equal(view["x"][5], view["x"][:][3])
    ds.compact()
    assert not ds.diff(3)


@pytest.mark.parametrize(
    ("type", "series"),
    [
        (bw.Array("int64"), pd.Series([2**60 + 1, None], dtype="Int64")),
        (bw.Array(), pd.Series([1, None], dtype="Float64")),
        (bw.Text(), pd.Series(["a", None])),
        (bw.Label(), pd.Series([3, None], dtype="category")),
        (bw.Timestamp(), pd.to_datetime(pd.Series(["2024-05-01", None]))),
        (bw.Array(), pl.Series([1.0, None])),
        (bw.Array(), pa.array([1.0, None])),
    ],
)
def test_a_data_frames_nulls_stay_nulls(type, series):
    first, second = do(bw.create("memory://", {"x": type}), "extend", {"x": series})["x"]
    assert (first, second) == (
        series[0].as_py() if isinstance(series, pa.Array) else series[0],
        None,
    )


def test_a_null_never_passes_for_a_number(pets):
    do(pets, "update", slice(None), {"age": np.ma.array(range(6), mask=[1, 0, 0, 1, 0, 0])})
    assert pets["age"][:].tolist() == [None, 1, 2, None, 4, 5]
    assert type(pets["age"][1:3]) is np.ndarray
    assert pets[pets["age"][:] < 2]["_id"][:].tolist() == [1]
    with pytest.raises(bw.DataError, match="has nulls"):
        np.asarray(pets["age"])
    with pytest.raises(bw.DataError, match=r"row 0.*null"):
        next(iter(bw.Loader(pets, 2, columns=["age"])))


def test_columns_change_among_the_appends_of_one_block(pets):
    with pets.write() as w:
        w.append({"photo": b"", "label": "cat", "age": 6})
        w.drop_column("photo")
        w.rename_column("label", "kind")
        w.add_column("name", bw.Text())
        w.append({"kind": "ant", "age": 7, "name": "Flik"})
    assert contents(again(pets)[5:]) == {
        "_id": [5, 6, 7],
        "kind": ["dog", "cat", "ant"],
        "age": [5, 6, 7],
        "name": [None, None, "Flik"],
    }


@pytest.mark.parametrize("dtype", ["int16", "uint16", "int32", "int64", "uint64"])
def test_integers_of_any_range_come_back_from_narrow_chunks(dtype):
    limits, rng = np.iinfo(dtype), np.random.default_rng(0)
    spans = [span for span in (0, 255, 256, 65_535, 2**32 - 1, 2**32) if span <= limits.max]
    parts = [
        [None, low, low + span, *(low + int(n) for n in rng.integers(span + 1, size=300))]
        for span in spans
        for low in (limits.min, 0, limits.max - span)
    ]
    ds = bw.create("memory://", {"x": bw.Array(dtype)})
    for part in parts:
        do(ds, "extend", {"x": part})
    expected = [value for part in parts for value in part]
    assert again(ds)["x"][:].tolist() == expected
    assert again(ds)["x"][1:303].tolist() == expected[1:303]
    assert again(ds)["x"][::-97].tolist() == expected[::-97]


def test_a_filter_reads_only_its_columns_and_the_chunks_that_may_match(spy):
    ds = bw.create(spy, {"n": bw.Array("int64"), "other": bw.Text()})
    for first in range(0, 400_000, 100_000):
        do(ds, "extend", {"n": range(first, first + 100_000), "other": [""] * 100_000})
    do(ds, "delete", slice(0, 1000, 7))
    do(ds, "update", ds.by_id([5]), {"n": 333_333})
    ds = again(ds)
    spy.watch()
    assert ds.filter("n == 333333")["_id"][:].tolist() == [5, 333_333]
    assert len(spy.calls) < 12  # Each of the nine chunks would take two.


def numbers(count):
    ds = bw.create(MemoryStorage(), {"n": bw.Array("int64")})
    with ds.write() as w:
        w.extend({"n": range(count)})
    return ds


def test_compact_forgets_the_edits_of_deleted_rows_and_cuts_no_other_edit_up():
    ds = numbers(200)
    with ds.write() as w:
        w.update(slice(100, 200), {"n": -1})
    for row in range(0, 100, 2):
        with ds.write() as w:
            w.update(row, {"n": -2})
    with ds.write() as w:
        w.delete([*range(2, 100), *range(101, 200, 2)])
    before = bw.open(ds.source.storage)
    ds.compact()
    assert ds.source.root.columns["n"].stamps.steps.edges.tolist() == [0, 1, 100, 200]
    assert not ds.diff(before)


def test_a_row_that_a_merge_brings_back_after_compact_keeps_its_edits():
    ds = numbers(3)
    with ds.write() as w:
        w.add_column("m", bw.Array("int64"), [7, 8, 9])
    side = ds.branch("side")
    with side.write() as w:
        w.update(1, {"n": -1})
    with ds.write() as w:
        w.delete(slice(None))
    ds.compact()
    ds.merge("side", prefer="theirs")
    assert list(ds) == [{"n": -1, "m": 8}]
    stamps = (one.source.root.columns["m"].stamps.steps.at(np.array([1])) for one in (ds, side))
    assert np.array_equal(*stamps)
