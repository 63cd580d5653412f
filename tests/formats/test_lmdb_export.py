import io
import resource
import signal
import subprocess
import sys

import numpy as np
import pytest
from formats.databases import FIXTURES, pixels, stored
from PIL import Image
from sources.samples import folder

import batchwell as bw
from batchwell.store.export import caffe_lmdb
from batchwell.store.sources.datum import Datum


def dataset(root, schema, **columns):
    made = bw.create(root / "ds", schema)
    with made.write() as writer:
        writer.extend(columns)
    return made


def datums(path):
    return [Datum.parse(message) for _, message in stored(path)]


@pytest.fixture
def listed():
    return bw.source(FIXTURES / "images", labels=FIXTURES / "list.txt")


@pytest.mark.parametrize(
    ("name", "gray", "levels"), [("raw_lmdb", False, 0), ("gray_lmdb", True, 2)]
)
def test_the_export_is_what_convert_imageset_wrote(listed, tmp_path, name, gray, levels):
    result = listed.export(tmp_path / "db", format="lmdb", resize=(40, 48), gray=gray)
    assert result == (12, [])
    ours, theirs = bw.source(tmp_path / "db"), bw.source(FIXTURES / name)
    assert ours["key"][:] == theirs["key"][:]
    assert np.array_equal(ours["label"][:], theirs["label"][:])
    np.testing.assert_allclose(np.array(ours["image"], int), theirs["image"][:], atol=levels)


def test_encoded_keeps_plain_files_and_converts_the_rest(listed, tmp_path):
    (warning,) = listed.export(tmp_path / "db", format="lmdb", encoded=True).warnings
    assert "crop_size" in warning
    files = [datum.value for datum in datums(tmp_path / "db")]
    assert [row for row in range(12) if files[row] != listed["image"].raw(row)] == [5]
    assert np.array_equal(Image.open(io.BytesIO(files[5])), np.dstack([listed["image"][5]] * 3))


def test_shuffle_mixes_by_its_seed_and_sorted_labels_are_warned_of(tmp_path):
    rows = np.arange(100)
    ds = dataset(tmp_path, {"data": bw.Array(), "label": bw.Label()}, data=rows, label=rows // 50)
    assert "--shuffle" in ds.export(tmp_path / "sorted", format="lmdb").warnings[0]
    orders = []
    for name, seed in {"a": 0, "b": 0, "c": 1}.items():
        assert not ds.export(tmp_path / name, format="lmdb", shuffle=True, seed=seed).warnings
        pairs = [(int(datum.value.item()), datum.label) for datum in datums(tmp_path / name)]
        assert sorted(pairs) == [(row, row // 50) for row in range(100)]
        orders.append(pairs)
    assert orders[0] == orders[1] != orders[2]


def test_keys_are_renumbered_and_fit_lmdb(tmp_path):
    bw.source(FIXTURES / "raw_leveldb")[[7, 2]].export(tmp_path / "a", format="lmdb")
    assert bw.source(tmp_path / "a")["key"][:] == ["00000000_with space.png", "00000001_02.png"]
    ds = dataset(tmp_path, {"data": bw.Array(), "path": bw.Text()}, data=[1], path=["x" * 600])
    assert "every label is 0" in ds.export(tmp_path / "b", format="lmdb").warnings[0]
    assert stored(tmp_path / "b")[0][0] == b"00000000_" + b"x" * 502


def test_an_export_larger_than_the_first_map_is_whole(tmp_path):
    data = np.broadcast_to(np.arange(40, dtype="u1")[:, None, None], (40, 1000, 1000))
    ds = dataset(tmp_path, {"data": bw.Array("u1", (1000, 1000))}, data=data)
    ds.export(tmp_path / "db", format="lmdb")
    assert [datum.value[0, -1, -1] for datum in datums(tmp_path / "db")] == list(range(40))


def test_an_unclear_column_must_be_chosen(tmp_path):
    schema = {"left": bw.Image(), "right": bw.Image(), "a": bw.Label(), "b": bw.Label()}
    ds = dataset(tmp_path, schema, left=[pixels(2, 2)], right=[pixels(3, 3)], a=[1], b=[2])
    with pytest.raises(bw.OptionError, match=r"left, right.*--column"):
        ds.export(tmp_path / "db", format="lmdb")
    with pytest.raises(bw.OptionError, match=r"a, b.*--label-column"):
        ds.export(tmp_path / "db", format="lmdb", column="right")
    ds.export(tmp_path / "db", format="lmdb", column="right", label_column="b")
    assert [(datum.value.shape, datum.label) for datum in datums(tmp_path / "db")] == [
        ((3, 3, 3), 2)
    ]


@pytest.mark.parametrize("label", [0.5, 2.0**31])
def test_a_label_that_caffe_cannot_hold_names_its_row(tmp_path, label):
    ds = dataset(tmp_path, {"data": bw.Array(), "label": bw.Array()}, data=[1, 2], label=[0, label])
    with pytest.raises(bw.DataError, match=r"row 1: .* does not fit int32"):
        ds.export(tmp_path / "db", format="lmdb")


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"format": "lmbd"}, "Did you mean 'lmdb'"),
        ({"grey": True}, "Did you mean 'gray'"),
        ({"resize": 3}, r"\(height, width\)"),
        ({"resize": (0, 3)}, "at least 1"),
        ({"resize": (10**6, 10**6)}, "past the limit"),
        ({"column": "path"}, "a Datum holds"),
        ({"label_column": "path"}, "one whole number"),
    ],
)
def test_a_wrong_option_is_named_and_writes_nothing(listed, tmp_path, options, problem):
    with pytest.raises(bw.OptionError, match=problem):
        listed.export(tmp_path / "db", **{"format": "lmdb"} | options)
    assert not list(tmp_path.iterdir())


def test_nothing_is_overwritten_even_in_a_race(listed, tmp_path, monkeypatch):
    write = caffe_lmdb.write_lmdb

    def write_after_another(*args):
        folder(tmp_path / "db", "mine.png")
        write(*args)

    monkeypatch.setattr(caffe_lmdb, "write_lmdb", write_after_another)
    for dest in ("db", "db", "db/mine.png"):
        with pytest.raises(bw.ExistsError):
            listed.export(tmp_path / dest, format="lmdb")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["db", "mine.png"]


def test_a_bad_image_is_named_and_leaves_nothing(tmp_path):
    root = folder(tmp_path / "in", "a/1.jpg", "a/2.jpg", size=(64, 64))
    (root / "a/2.jpg").write_bytes((root / "a/2.jpg").read_bytes()[:1000])
    with pytest.raises(bw.DataError, match=r"row 1 \(a/2\.jpg\)"):
        bw.source(root).export(tmp_path / "db", format="lmdb", encoded=True)
    assert list(tmp_path.iterdir()) == [root]


def test_a_write_that_runs_out_of_room_leaves_nothing(tmp_path):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    command = [sys.executable, "-B", "-c", "from batchwell.cli import main; main()", "export"]
    command += [FIXTURES / "raw_lmdb", tmp_path / "db", "--format", "lmdb"]
    result = subprocess.run(command, preexec_fn=limit, capture_output=True, text=True)
    assert result.stderr.startswith("Error: Cannot write an LMDB")
    assert not list(tmp_path.iterdir())
