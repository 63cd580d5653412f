import gc
import pickle
import subprocess
import sys
import tempfile
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sources.samples import noise
from tables.every_type import assert_same, contents, every_type, table

import batchwell as bw
from batchwell.store.tables import arrow_source, steps
from batchwell.store.tables.arrow import to_reader

NOT_UTF8 = pa.array([b"tea", b"caf\xe9"]).view(pa.string())


@pytest.fixture(scope="module")
def rows():
    return every_type()


@pytest.mark.parametrize("picked", [[0, 1, 2], [2, 0, 0], [1], []])
def test_arrow_gives_back_every_type_and_null(rows, picked):
    arrow = rows[picked].to_arrow()
    arrow.validate(full=True)
    assert_same(table(arrow), rows[picked])


def test_each_type_has_its_natural_arrow_form(rows):
    types = dict(zip(rows.schema, rows.to_arrow().schema.types, strict=True))
    assert types["label"] == pa.dictionary(pa.int32(), pa.string())
    assert types["when"] == pa.timestamp("s", "UTC")
    assert types["vector"] == pa.list_(pa.float32(), 3)
    assert types["cloud"] == pa.large_list(pa.list_(pa.float32(), 3))
    assert types["image"] == types["video"] == pa.large_binary()
    assert rows[[2, 0]].to_arrow(["_id", "json"]).to_pylist()[0] == {"_id": 2, "json": '"-text"'}


def test_pandas_polars_and_duckdb_take_the_table(rows):
    arrow = rows.to_arrow([name for name in rows.schema if name != "half"])
    frame = arrow.to_pandas()
    assert list(frame["label"].cat.categories) == ["zebra", "unused", "ant"]
    assert frame["when"][2] == datetime(2024, 5, 1, 12, tzinfo=UTC)
    wanted = [("ant", 2**64 - 1, [1, 2, 3], "")]
    polars = pl.from_arrow(arrow)
    assert polars.select("label", "big", "vector", "text").rows()[:1] == wanted
    assert polars.null_count().row(0) == (1,) * arrow.num_columns
    query = "select label, big, vector::float[], text from arrow where flag"
    assert duckdb.sql(query).fetchall() == wanted


def test_the_stream_reads_a_step_at_a_time(monkeypatch):
    monkeypatch.setattr(steps, "STEP_ROWS", 4)
    source = table({"x": np.arange(10)}).source
    assert list(map(len, to_reader(source))) == [4, 4, 2]
    assert duckdb.from_arrow(to_reader(source)).sum("x").fetchall() == [(45,)]


def test_text_that_arrow_cannot_hold_names_its_row():
    with pytest.raises(bw.DataError, match=r"Column 'a', row 2: .* surrogate"):
        table({"a": ["x", "y", "\udcff"]}).to_arrow()
    with pytest.raises(bw.DataError, match=r"Column 'a': The name .* surrogate"):
        table({"a": ["\udcff"]}, schema={"a": bw.Label()}).to_arrow()


@pytest.mark.parametrize(
    ("rows", "kind"),
    [
        ([[2**63 + 1, 1], [2, 3]], bw.Array("uint64", (2,))),
        ([np.array([2**63 + 1], "uint64"), np.array([1, 2])], bw.Array("uint64", (None,))),
        ([[2**53 + 1, 0.5]], bw.Json()),
        ([[2**63 + 1, -1]], bw.Json()),
        ([[1e300, 1]], bw.Array("float64", (2,))),
    ],
)
def test_large_integers_in_lists_are_not_rounded(rows, kind):
    ds = bw.ingest({"hashes": rows}, "memory://")
    assert ds.schema == {"hashes": kind}
    for found, given in zip(ds["hashes"], rows, strict=True):
        assert np.asarray(found, object).tolist() == np.asarray(given, object).tolist()


@pytest.mark.parametrize("permutation", [None, [1, 0, 2], [2, 0, 1]])
def test_arrow_tensors_read_in_their_logical_order(permutation):
    stored = np.arange(48).reshape(2, 2, 3, 4)
    kind = pa.fixed_shape_tensor(pa.int64(), [2, 3, 4], permutation=permutation)
    tensors = kind.wrap_array(pa.FixedSizeListArray.from_arrays(stored.ravel(), 24))
    expected = [one.transpose(permutation or [0, 1, 2]).tolist() for one in stored]
    column = table(pa.table({"x": tensors}))["x"]
    assert (column[:].tolist(), column[1].tolist()) == (expected, expected[1])


def test_a_state_knows_its_table_by_the_values():
    def loader(last):  # pandas reads Parquet's lists of text as arrays of objects.
        frame = pd.DataFrame({"tags": [np.array([f"tag {n}"], object) for n in (0, last)]})
        return bw.Loader(table(frame), 1)

    first = loader(1)
    loader(1).load_state_dict(first.state_dict())
    with pytest.raises(bw.OptionError):
        loader(2).load_state_dict(first.state_dict())


def test_a_bad_first_row_does_not_stop_a_state():
    loader = bw.Loader(table(pa.table({"a": [[1, None], [2], [3]]})), 2, on_error="skip")
    assert next(running := iter(loader))["_valid"].tolist() == [False, True]
    assert loader.state_dict()["position"] == 2
    assert next(running)["a"][0].tolist() == [3]


def test_a_pandas_frame_keeps_order_nulls_nans_and_big_integers():
    frame = pd.DataFrame(
        {
            "size": pd.Categorical(["s", None], ["s", "m", "l"]),
            "real": [np.nan, 0.5],
            "count": pd.array([2**62 + 1, None], "Int64"),
            "huge": [2**70, 1],
            "text": ["a", None],
            "when": pd.to_datetime(["2024-01-01T01:00+01:00", None]),
            "nested": [{"a": 1}, {"b": [2]}],
            "vector": list(np.eye(2, dtype="float32")),
            7: [True, None],
        },
        pd.Index(["p", "q"], name="key"),
    )
    view = table(frame)
    frame.loc["q", "real"] = 9
    assert view.schema["size"].names == ["s", "m", "l"]
    assert view.schema["vector"] == bw.Array("float32", (2,))
    wanted = {
        "key": ["p", "q"],
        "size": [0, None],
        "real": [np.nan, 0.5],
        "count": [2**62 + 1, None],
        "huge": [2**70, 1],
        "text": ["a", None],
        "when": [np.datetime64("2024-01-01", "us"), None],
        "nested": [{"a": 1}, {"b": [2]}],
        "vector": [[1, 0], [0, 1]],
        "7": [True, None],
    }
    np.testing.assert_equal(contents(view), wanted)


def test_a_polars_frame_keeps_order_nulls_and_nans():
    frame = pl.DataFrame(
        {
            "size": pl.Series(["l", None, "s"], dtype=pl.Enum(["s", "m", "l"])),
            "real": [np.nan, None, 1],
            "words": [["a"], None, []],
            "nested": [{"a": "x", "d": date(2020, 1, 2)}, None, {"a": None, "d": None}],
            "tokens": [[1, 2], None, []],
        }
    )
    view = table(frame)[[2, 1, 0]]
    assert view.schema["size"].names == ["s", "m", "l"]
    wanted = {
        "size": [0, None, 2],
        "real": [1, None, np.nan],
        "words": [[], None, ["a"]],
        "nested": [{"a": None, "d": None}, None, {"a": "x", "d": "2020-01-02"}],
        "tokens": [[], None, [1, 2]],
    }
    np.testing.assert_equal(contents(view), wanted)


def test_a_duckdb_query_is_a_source():
    query = """select sum(5) s, 1.25 d, map {'a': 1} m, date '2020-01-02' t, null::text n,
               12345678901234567890123::hugeint h"""
    assert table(duckdb.sql(query))[0] == {
        "s": 5,
        "d": 1.25,
        "m": {"a": 1},
        "t": np.datetime64("2020-01-02"),
        "n": None,
        "h": "12345678901234567890123",
    }


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (np.zeros((2, 3), "uint8"), bw.Array("uint8", (3,))),
        (np.ma.array([1, 2], mask=[0, 1]), bw.Array("int64")),
        (np.array(["a", "b"]), bw.Text()),
        (np.array(["2020-01-01", "NaT"], "M8[D]"), bw.Timestamp("s")),
        (
            pd.Series(pd.arrays.ArrowExtensionArray(pa.array(["b", "a"]).dictionary_encode())),
            bw.Label(["b", "a"], grow=True),
        ),
        (range(2), bw.Array("int64")),
        ([1, 2**63], bw.Array("uint64")),
        ([1, 0.5], bw.Array("float64")),
        ([Decimal("0.5"), None], bw.Array("float64")),
        ([2**60 + 1, 0.5], bw.Json()),
        ([1, "a"], bw.Json()),
        ([[1, 2], []], bw.Array("int64", (None,))),
        ([[[1], [2, 3]], []], bw.Json()),
        ([None, None], bw.Text()),
        ([noise("a"), None], bw.Image()),
        (pl.Series([2**60 + 1, None]), bw.Array("int64")),
    ],
)
def test_a_dict_of_columns_gets_the_types_that_hold_its_values(values, kind):
    view = table({"x": values})
    assert view.schema == {"x": kind}
    assert len(view["x"][:]) == 2


def test_a_dict_a_csv_and_a_folder_export_need_no_pyarrow(tmp_path):
    script = """if True:
        import sys; sys.modules["pyarrow"] = None
        import batchwell as bw
        view = bw.source({"a": [1, 2], "b": [b"x", b"y"]})
        view.export("t.csv", format="csv"), view.export("f", format="folder")
        print(bw.source("t.csv")[1]["a"], bw.source("f")[1]["b"])
        view.to_arrow()"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.stdout == b"2 b'y'\n"
    assert b"needs batchwell's 'arrow' extra" in done.stderr


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pa.table])
def test_columns_pick_and_schema_overrides(make):
    data = make({"_id": [7, 8, 9], "pet": ["dog", "cat", None], "v": [[1.0, 2]] * 3, "z": [0] * 3})
    schema = {"id": bw.Text(), "pet": bw.Label(), "v": bw.Embedding(2)}
    view = table(data, columns=["pet", "id", "v"], schema=schema)
    assert list(view.schema) == ["pet", "id", "v"]
    assert view.schema["pet"].names == ["cat", "dog"]
    np.testing.assert_equal(view[0], {"pet": 1, "id": "7", "v": [1, 2]})
    with pytest.raises(bw.ColumnError, match="Did you mean 'pet'"):
        table(data, schema={"pets": bw.Label()})
    with pytest.raises(bw.DataError, match=r"Column 'pet', row 1: 'cat' is not a class"):
        table(data, schema={"pet": bw.Label(["dog"])})["pet"][:]


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        ({"a": [1], "b": [1, 2]}, "'a' has 1 rows, and 'b' has 2"),
        ({"a": "text"}, "Column 'a': Expected an array or a list"),
        ({"a": np.zeros(2, complex)}, "column 'a': No column type holds complex128"),
        ({}, "no columns"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "Two columns are headed 'a'"),
        (pa.table({"a": [[1], [2, None]]}), "Column 'a', row 1: .* null among"),
        (pa.table({"a": NOT_UTF8}), "Column 'a', row 1: .* can't decode"),
        (pa.table({"a": NOT_UTF8.dictionary_encode()}), "column 'a': .* is not UTF-8"),
        (pl.DataFrame({"a": pl.Series([noise("a")], dtype=pl.Object)}), "'a' holds Python objects"),
        (pa.chunked_array([[1]]), "ChunkedArray is not a table"),
        (3, "not int"),
    ],
)
def test_a_table_that_cannot_be_read_says_why(data, problem):
    with pytest.raises(bw.Error, match=problem):
        contents(table(data))


def test_a_long_stream_is_spooled_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(arrow_source, "MEMORY_BYTES", 100_000)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def batch(n):
        names = pa.array([f"class {n % 3}"] * 10_000).dictionary_encode()
        return pa.record_batch({"x": np.arange(10_000) + n * 10_000, "label": names})

    before = pa.total_allocated_bytes()
    view = table(pa.RecordBatchReader.from_batches(batch(0).schema, map(batch, range(50))))
    assert view["x"][:].tolist() == list(range(500_000))
    assert pa.total_allocated_bytes() - before < 600_000
    copy = pickle.loads(pickle.dumps(view))
    assert copy["label"][[20_000, 0, 499_999]].tolist() == [2, 0, 1]
    assert copy.source.identity == view.source.identity
    assert len(list(tmp_path.iterdir())) == 1
    del view
    gc.collect()
    assert not list(tmp_path.iterdir())


def test_a_frame_is_ingested_and_loaded(tmp_path):
    frame = pl.DataFrame({"x": np.arange(3000), "t": [f"t{n}" for n in range(3000)]})
    assert_same(bw.ingest(frame, tmp_path / "ds"), bw.source(frame))
    [batch] = bw.Loader(bw.source(frame), batch_size=3000, shuffle=True)
    assert batch["t"] == [f"t{n}" for n in batch["x"]]
