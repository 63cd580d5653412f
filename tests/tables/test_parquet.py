import json
import pickle

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sources.samples import folder
from tables.every_type import assert_same, every_type, picture, table

import batchwell as bw
from batchwell.store.tables import parquet


def write(path, metadata=None, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns, metadata=metadata), path, row_group_size=2)
    return path


def test_parquet_gives_back_every_type_and_others_read_it(tmp_path):
    rows, file = every_type(), tmp_path / "t.parquet"
    assert rows.export(file, format="parquet") == (3, [])
    assert_same(table(file), rows)
    assert pl.read_parquet(file)["label"].to_list() == ["ant", None, "zebra"]
    assert duckdb.read_parquet(str(file)).max("long").fetchall() == [(2**53 + 1,)]


def test_lossy_images_are_not_recoded_again(tmp_path):
    first = bw.ingest(folder(tmp_path / "in", "a.jpg", size=(90, 90)), tmp_path / "a", quality=50)
    first.export(tmp_path / "t.parquet", format="parquet")
    assert_same(bw.ingest(tmp_path / "t.parquet", tmp_path / "b"), first)


def test_categories_keep_their_order(tmp_path):
    names = ["s", "m", "l"]
    pd.DataFrame({"a": pd.Categorical(["l", "s"], names)}, [5, 3]).to_parquet(tmp_path / "a.pq")
    pl.DataFrame({"a": pl.Series(["l", "s"], dtype=pl.Enum(names))}).write_parquet(
        tmp_path / "b.pq"
    )
    for name in ("a.pq", "b.pq"):
        view = table(tmp_path / name)
        assert view.schema == {"a": bw.Label(names, grow=True)}
        assert view["a"][:].tolist() == [2, 0]


def test_shards_follow_one_another_by_number(tmp_path):
    write(tmp_path / "split=val/part-0.parquet", x=[2**40])
    write(tmp_path / "split=train/part-10.parquet", x=pa.array([3, None], pa.int8()))
    write(tmp_path / "split=train/part-2.parquet", x=pa.array([0, 1, 2], pa.int32()))
    write(tmp_path / ".hidden/part-1.parquet", x=[9])
    view = pickle.loads(pickle.dumps(table(tmp_path)))
    assert list(view["x"]) == [0, 1, 2, 3, None, 2**40]
    assert view["split"][[5, 0]] == ["val", "train"]
    assert list(table(tmp_path / "*/part-[02].parquet", columns=["x"])["x"]) == [0, 1, 2, 2**40]
    with pytest.raises(bw.NotFoundError):
        table(tmp_path / "*.parquet")


@pytest.mark.parametrize(
    ("second", "problem"),
    [({"x": ["a"]}, r"'x' is string in .*b\.parquet"), ({"x": [1], "y": [1]}, "no column 'y'")],
)
def test_shards_that_differ_are_named(tmp_path, second, problem):
    write(tmp_path / "a.parquet", x=[1])
    write(tmp_path / "b.parquet", **second)
    with pytest.raises(bw.DataError, match=problem):
        table(tmp_path)


def test_shards_may_have_more_categories_together_than_each_could_number(tmp_path):
    names = [f"class {n:03}" for n in range(200)]
    write(tmp_path / "a.parquet", x=pd.Categorical(names[:100]))
    write(tmp_path / "b.parquet", x=pd.Categorical(names[100:]))
    view = table(tmp_path)
    assert [view.schema["x"].names[number] for number in view["x"][:]] == names


def test_a_shard_whose_values_do_not_fit_the_common_type_is_named(tmp_path):
    write(tmp_path / "a.parquet", x=[2**60 + 1])
    write(tmp_path / "b.parquet", x=[0.5])
    with pytest.raises(bw.OptionError, match=r"'x' of .*a\.parquet does not fit double"):
        table(tmp_path)["x"][:]


def test_text_that_is_not_utf8_is_never_stored(tmp_path):
    file = write(tmp_path / "a.parquet", x=pa.array([b"tea", b"caf\xe9"]).view(pa.string()))
    with pytest.raises(bw.DataError, match=r"Column 'x', row 1 \(row 1 of .*a\.parquet\)"):
        bw.ingest(file, tmp_path / "ds")


def test_hugging_face_images_and_classes_are_understood(tmp_path):
    features = {"label": {"_type": "ClassLabel", "names": ["dog", "cat"]}}
    folder(tmp_path, "b.jpg")
    paths = ["a.jpg", "b.jpg", "../secret.jpg"]
    images = [{"bytes": picture(p) if p == "a.jpg" else None, "path": p} for p in paths]
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    file = write(tmp_path / "t.parquet", metadata, image=images, label=[1, 0, -1])
    view = table(file)
    assert view.schema == {"image": bw.Image(), "label": bw.Label(["dog", "cat"])}
    assert list(view["label"]) == [1, 0, None]
    assert list(table(file, classes=["cat", "dog"])["label"]) == [0, 1, None]
    assert view["image"].raw([0, 1]) == [picture("a.jpg"), picture("b.jpg")]
    with pytest.raises(bw.DataError, match=r"'image', row 2 \(row 2 of .*t\.parquet\).* outside"):
        view["image"][2]


def test_paths_start_from_the_table_s_folder(tmp_path):
    folder(tmp_path, "pics/a.jpg", "tables/b.jpg")
    write(tmp_path / "tables/t.parquet", file=["../pics/a.jpg", "b.jpg"])
    view = table(tmp_path / "tables", schema={"file": bw.Image()})
    assert view["file"].raw([0, 1]) == [picture("pics/a.jpg"), picture("tables/b.jpg")]


def test_a_pass_reads_each_row_group_once_in_bounded_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "MEMORY_BYTES", 100_000)
    pq.write_table(pa.table({"x": np.arange(400_000)}), tmp_path / "t.pq", row_group_size=10_000)
    load, loaded = parquet._Shard.load, []
    monkeypatch.setattr(parquet._Shard, "load", lambda *a: loaded.append(a[2]) or load(*a))
    before, view = pa.total_allocated_bytes(), table(tmp_path / "t.pq")
    assert sum(view["x"]) == 399_999 * 200_000
    assert loaded == list(range(40))
    assert pa.total_allocated_bytes() - before < 400_000


def test_a_cut_changed_or_damaged_file_is_an_error(tmp_path):
    file = tmp_path / "t.parquet"
    table({"x": np.random.default_rng(0).random(1000)}).export(file, format="parquet")
    good, view = file.read_bytes(), table(file)
    file.write_bytes(good[:-9])
    with pytest.raises(bw.StorageError, match="has changed"):
        view[0]
    for bad in (good[:-9], good[:999] + bytes([good[999] ^ 1]) + good[1000:]):
        file.write_bytes(bad)
        with pytest.raises(bw.StorageError, match=r"t\.parquet cannot be read as Parquet"):
            table(file)[0]
