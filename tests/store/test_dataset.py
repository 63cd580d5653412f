"""Creating, opening and writing."""

import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import batchwell as bw
from batchwell.store.format import chunks, manifest, packs
from batchwell.store.writing.encoding import Encoded

SCHEMA = {"n": bw.Array("int32"), "word": bw.Text()}


def add(ds, numbers, message=""):
    with ds.write(message) as w:
        w.extend({"n": numbers, "word": [f"w{n}" for n in numbers]})
    return ds


def test_each_write_is_the_next_version(storage):
    ds = bw.create(storage, SCHEMA)
    assert (ds.version, len(ds), list(ds)) == (0, 0, [])
    with ds.write("First") as w:
        w.append({"word": "w0", "n": 0})
        w.extend({"n": [1, 2], "word": ("w1", "w2")})
        assert len(ds) == len(bw.open(storage)) == 0
    add(ds, [3], "Second ✓")
    for opened in ds, bw.open(storage):
        assert (opened.version, opened.schema) == (2, SCHEMA)
        assert list(opened) == [{"n": n, "word": f"w{n}"} for n in range(4)]
    lines = [(line.version, line.message, line.rows) for line in ds.log()]
    assert lines == [(2, "Second ✓", 4), (1, "First", 3), (0, "Create", 0)]
    times = [line.time for line in ds.log()]
    assert times == sorted(times, reverse=True)


def test_a_version_opened_by_number_is_read_only(storage):
    add(add(bw.create(storage, SCHEMA), [0]), [1])
    assert [len(bw.open(storage, version)) for version in range(3)] == [0, 1, 2]
    with pytest.raises(bw.ReadOnlyError, match="by number"):
        add(bw.open(storage, 1), [2])
    with pytest.raises(bw.NotFoundError, match=r"no version 3. The latest is 2"):
        bw.open(storage, 3)
    for version in -1, 1.0, True:
        with pytest.raises(bw.OptionError, match="version"):
            bw.open(storage, version)


def test_opening_nothing_creates_nothing(tmp_path):
    with pytest.raises(bw.NotFoundError, match=r"no dataset at .*typo"):
        bw.open(tmp_path / "typo")
    assert list(tmp_path.iterdir()) == []


def test_create_overwrites_nothing(storage):
    storage.create("notes.txt", [b"mine"])
    with pytest.raises(bw.ExistsError, match=r"notes\.txt"):
        bw.create(storage, SCHEMA)
    storage.delete("notes.txt")
    storage.create(".DS_Store", [b""])
    add(bw.create(storage, SCHEMA), [1])
    with pytest.raises(bw.ExistsError, match="already a dataset"):
        bw.create(storage, SCHEMA)
    assert len(bw.open(storage)) == 1


@pytest.mark.parametrize(
    "schema", [{}, ["a"], {"a": bw.Text}, {"a": "text"}, {"_id": bw.Text()}, {1: bw.Text()}]
)
def test_a_bad_schema_creates_nothing(storage, schema):
    with pytest.raises(bw.OptionError):
        bw.create(storage, schema)
    assert list(storage.names()) == []


def test_a_write_that_adds_nothing_makes_no_version(storage):
    assert add(bw.create(storage, SCHEMA), []).version == bw.open(storage).version == 0


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_a_block_that_raises_leaves_no_trace(storage, monkeypatch, error):
    monkeypatch.setattr(packs, "PACK_BYTES", 1)
    ds = bw.create(storage, {"x": bw.Bytes(chunk_bytes=1)})
    before = sorted(storage.names())

    def write():
        with ds.write() as w:
            w.extend({"x": [b"a"] * 10})
            raise error

    with pytest.raises(error):
        write()
    assert (ds.version, sorted(storage.names())) == (0, before)


@pytest.mark.parametrize(
    ("columns", "error", "words"),
    [
        ({"n": [1]}, bw.DataError, "no value for column 'word'"),
        ({"n": [1], "wrod": ["a"]}, bw.ColumnError, "Did you mean 'word'"),
        ({"n": [1, 2], "word": ["a"]}, bw.DataError, "differ in length"),
        ({"n": iter([1, 2]), "word": ["a"]}, bw.DataError, "'word' has fewer"),
        ({"n": [1, 2], "word": "ab"}, bw.DataError, "list of values for column 'word'"),
        ({"n": {1, 2}, "word": ["a", "b"]}, bw.DataError, "list of values for column 'n'"),
        ({"n": 1, "word": ["a"]}, bw.DataError, "list of values for column 'n'"),
        ({"n": [1, 2], "word": ["a", 5]}, bw.DataError, "'word', row 2 of this write"),
        ([{"n": 1, "word": "a"}], bw.DataError, "a dict"),
    ],
)
def test_refused_rows_are_named_and_the_write_goes_on(columns, error, words):
    ds = bw.create("memory://", SCHEMA)
    with ds.write() as w:
        w.append({"n": 0, "word": "before"})
        with pytest.raises(error, match=words):
            w.extend(columns)
        w.append({"n": 9, "word": "after"})
    assert list(ds) == [{"n": 0, "word": "before"}, {"n": 9, "word": "after"}]


def test_half_an_extend_is_never_committed():
    ds = bw.create("memory://", {"x": bw.Bytes()})

    def write():
        with ds.write() as w, pytest.raises(bw.DataError, match="row 100"):
            w.extend({"x": [b"a"] * 100 + [5]})

    with pytest.raises(bw.ReadOnlyError, match="part of the way"):
        write()
    assert ds.version == 0


def test_a_writer_ends_with_its_block():
    with bw.create("memory://", SCHEMA).write() as w:
        pass
    with pytest.raises(bw.ReadOnlyError, match="has ended"):
        w.append({"n": 1, "word": "a"})


def test_datasets_views_and_columns_keep_their_version(storage):
    ds = add(bw.create(storage, SCHEMA), [0, 1])
    other, view, column, rows = bw.open(storage), ds[:], ds["n"], iter(ds)
    add(ds, [2])
    assert (other.version, len(ds)) == (1, 3)
    for numbers in other["n"], view["n"], column, (row["n"] for row in rows):
        assert list(numbers) == [0, 1]


def test_a_dataset_never_moves_back():
    ds = bw.create("memory://", SCHEMA)
    with ds.write():
        add(ds, [1])
    assert ds.version == 1


@pytest.mark.parametrize("replaced", [False, True])
def test_a_stale_dataset_cannot_write_where_it_was_deleted(tmp_path, replaced):
    stale = add(bw.create(tmp_path, SCHEMA), [1])
    shutil.rmtree(tmp_path)
    if replaced:
        add(bw.create(tmp_path, SCHEMA), [7])
    with pytest.raises(bw.ConflictError, match="deleted or replaced"):
        add(stale, [2])
    assert not (tmp_path / "log/000000000002").exists()


def test_replacing_rows_keeps_the_old_version_and_gives_new_ids(storage):
    ds = add(bw.create(storage, SCHEMA), [0, 1])
    with ds.write() as w:
        w.clear({"x": bw.Text()})
        w.append({"x": "a"})
    assert list(bw.open(storage)) == [{"x": "a"}]
    assert list(bw.open(storage)["_id"]) == [2]
    assert list(bw.open(storage, 1)["n"]) == [0, 1]


def test_stored_cells_can_be_added_in_any_order(stored):
    source = stored(bw.Text(), ["a", "bb", "ccc"]).source
    ds = bw.create("memory://", source.schema)
    with ds.write() as w:
        w.add(source.schema, {"x": Encoded(source.cells("x", np.array([2, 0, 2])))})
    assert ds["x"][:] == ["ccc", "a", "ccc"]


def test_chunks_end_at_their_columns_size():
    schema = {"a": bw.Array("int64", chunk_bytes=80), "b": bw.Bytes(chunk_bytes=25)}
    ds = bw.create("memory://", schema)
    with ds.write() as w:
        w.extend({"a": range(22), "b": [b"12345678"] * 22})
    runs = {name: column.run for name, column in ds.source.root.columns.items()}
    assert [chunk.cells for chunk in runs["a"].tail] == [10, 10, 2]
    assert [chunk.cells for chunk in runs["b"].tail] == [4, 4, 4, 4, 4, 2]


def test_a_chunk_has_a_bounded_number_of_rows(stored):
    values = np.arange(chunks.CHUNK_CELLS + 5) % 3 == 0
    ds = stored(bw.Array(bool), values)
    assert [chunk.cells for chunk in ds.source.root.columns["x"].run.tail] == [
        chunks.CHUNK_CELLS,
        5,
    ]
    assert np.array_equal(ds["x"][:], values)


def test_a_commit_shares_full_pages_with_its_base(storage, stored):
    count = 2 * manifest.PAGE_CHUNKS + 100
    ds = stored(bw.Array("int32", chunk_bytes=1), range(count), at=storage)
    before = ds.source.root.columns["x"].run.pages
    for n in range(count, count + 12):
        with ds.write() as w:
            w.append({"x": n})
    after = ds.source.root.columns["x"].run.pages
    assert (len(after), after[:2]) == (4, before[:2])
    rows = np.random.default_rng(0).permutation(count + 12)
    assert np.array_equal(bw.open(storage)["x"][rows], rows)


@pytest.mark.parametrize("noise", [0, 100_000], ids=["compressible", "random"])
def test_writing_memory_does_not_grow_with_the_data(tmp_path, monkeypatch, stored, noise):
    monkeypatch.setattr(packs, "PACK_BYTES", 1 << 19)
    monkeypatch.setattr("batchwell.store.threads.usable_cores", lambda: 1)
    value = np.zeros(100_000, np.uint8)
    value[:noise] = np.random.default_rng(0).integers(256, size=noise)
    column = bw.Array("uint8", value.shape, chunk_bytes=1 << 19)
    tracemalloc.start()
    try:
        ds = stored(column, (value for _ in range(600)), at=tmp_path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < len(ds) * value.nbytes / 3


def test_importing_and_opening_load_no_heavy_library(tmp_path, stored):
    stored(bw.Image(), [np.zeros((2, 2), np.uint8)], at=tmp_path)
    script = """
import sys
import batchwell as bw
heavy = {"cv2", "numba", "PIL", "rich", "torch", "typer"}
print(sorted((heavy | {"numpy", "zstandard"}) & sys.modules.keys()))
bw.open(sys.argv[1])[0]
print(sorted(heavy & sys.modules.keys()))
"""
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert printed.split() == ["[]", "[]"]


@pytest.mark.parametrize("name", dir(bw))
def test_every_public_name_resolves(name):
    found = getattr(bw, name)
    assert found.__name__.endswith(name)
    assert found.__doc__


def test_every_error_is_public_and_also_a_built_in():
    for kind in bw.Error.__subclasses__():
        assert getattr(bw, kind.__name__) is kind
        assert kind.__bases__[1].__module__ == "builtins"
        assert str(kind("Plain.").within("Here")) == "Here: Plain."
