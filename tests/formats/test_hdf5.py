import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from formats.databases import contents

import batchwell as bw

DATA = np.arange(60, dtype="f4").reshape(10, 2, 3)
LABEL = np.arange(10, dtype=">i4").reshape(10, 1)


def h5(path, **datasets):
    with h5py.File(path, "w") as file:
        file.update(datasets)
    return path


@pytest.fixture
def listed(tmp_path):
    """The rows in three files, of which one is empty and one is compressed."""
    h5(tmp_path / "a.h5", data=DATA[:4], label=LABEL[:4])
    h5(tmp_path / "none.h5", data=DATA[:0], label=LABEL[:0])
    with h5py.File(tmp_path / "b 2", "w") as file:
        file.create_dataset("data", data=DATA[4:], compression="gzip")
        file["label"] = LABEL[4:]
    (tmp_path / "list.txt").write_text("\ufeffa.h5 \r\n\r\nnone.h5\r\nb 2")
    return tmp_path / "list.txt"


def test_a_list_is_its_files_end_to_end(listed, tmp_path):
    rows = [9, 0, 3, 4, 4, 5, 1]
    view = bw.source(listed)
    for same in (view, pickle.loads(pickle.dumps(view)), bw.ingest(listed, tmp_path / "out")):
        assert same.schema == {"data": bw.Array("f4", (2, 3)), "label": bw.Array("i4", (1,))}
        assert np.array_equal(same["data"][rows], DATA[rows])
        assert same.filter("label >= 8")["_id"][:].tolist() == [8, 9]


def test_threads_and_the_loader_read_it_and_change_nothing(listed, tmp_path):
    before, view = contents(tmp_path), bw.source(listed)
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(view["data"].__getitem__, range(10))), DATA)
    for batch in bw.Loader(view, batch_size=4, shuffle=True):
        assert np.array_equal(batch["data"], DATA[batch["label"][:, 0]])
    assert contents(tmp_path) == before


def test_the_working_folder_comes_first_as_in_caffe(listed, tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    h5(tmp_path / "work/a.h5", data=DATA[9:], label=LABEL[9:])
    monkeypatch.chdir(tmp_path / "work")
    assert bw.source(listed)["label"][:2].tolist() == [[9], [4]]


def test_groups_and_links_are_columns_and_single_values_are_not(tmp_path):
    members = {"in/x": DATA, "y": h5py.SoftLink("/in/x"), "version": 3}
    view = bw.source(h5(tmp_path / "no_suffix", **members))
    assert list(view.schema) == ["in/x", "y"]
    assert np.array_equal(view["y"][:], DATA)


@pytest.mark.parametrize(
    ("other", "problem"),
    [
        (np.zeros(3), "differ in length.*--columns"),
        ([b"name"] * 10, "'other' in .* cannot be a column.*--columns"),
        (h5py.ExternalLink("far.h5", "x"), "other files"),
    ],
)
def test_columns_leaves_out_a_dataset_that_cannot_be_one(tmp_path, other, problem):
    h5(tmp_path / "far.h5", x=LABEL)
    path = h5(tmp_path / "a.h5", data=DATA, other=other)
    with pytest.raises(bw.DataError, match=problem):
        bw.source(path)
    assert list(bw.ingest(path, tmp_path / "out", columns=["data"]).schema) == ["data"]
    with pytest.raises(bw.ColumnError, match="Did you mean 'data'"):
        bw.source(path, columns=["date"])


def test_dtypes_may_differ_between_files_and_shapes_may_not(listed, tmp_path):
    h5(tmp_path / "none.h5", data=np.full((1, 2, 3), 0.1), label=LABEL[:1])
    assert bw.source(listed)["data"][4][0, 0] == 0.1
    h5(tmp_path / "none.h5", data=DATA[:1, :1], label=LABEL[:1])
    with pytest.raises(bw.DataError, match=r"none\.h5 is .*\(1, 3\)"):
        bw.source(listed)


def test_dtypes_that_would_round_integers_are_refused(listed, tmp_path):
    h5(tmp_path / "none.h5", data=DATA[:1], label=np.array([[2**63 + 1]], np.uint64))
    with pytest.raises(bw.DataError, match=r"'label' is uint64 in .*none\.h5"):
        bw.source(listed)


def test_missing_cut_and_changed_files_are_named(listed, tmp_path):
    view = bw.source(listed)
    h5(tmp_path / "a.h5", data=DATA[:3], label=LABEL[:3])
    with pytest.raises(bw.StorageError, match=r"a\.h5 has changed"):
        view[0]
    (tmp_path / "a.h5").write_bytes((tmp_path / "a.h5").read_bytes()[:900])
    with pytest.raises(bw.StorageError, match=r"a\.h5 as HDF5"):
        bw.source(listed)
    (tmp_path / "a.h5").unlink()
    with pytest.raises(bw.DataError, match=r"line 1: There is no file 'a\.h5'"):
        bw.source(listed)


def test_identity_follows_the_rows_and_not_the_place(tmp_path):
    paths = [h5(tmp_path / f"{n}.h5", data=data) for n, data in enumerate([DATA, DATA, -DATA])]
    first, copy, other = (bw.source(path).source.identity for path in paths)
    assert first == copy != other


def test_a_missing_extra_is_named(listed, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(bw.MissingExtraError, match=r"\[hdf5\]"):
        bw.source(listed)
