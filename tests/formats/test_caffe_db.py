import gc
import io
import multiprocessing
import pickle
import shutil
import sys
import tempfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from formats.databases import FIXTURES, contents, keyed, lmdb_of, pixels, stored
from PIL import Image

import batchwell as bw
from batchwell.store.images import cell
from batchwell.store.sources.datum import Datum


@pytest.fixture(params=["raw_lmdb", "raw_leveldb"])
def database(request, tmp_path):
    return shutil.copytree(FIXTURES / request.param, tmp_path / "db")


def loaded(view, **options):
    return next(iter(bw.Loader(view, batch_size=len(view), **options)))


def test_raw_datums_are_the_rgb_of_the_same_images_as_png(database):
    view = bw.source(database)
    names = [line.rsplit(" ", 1)[0] for line in (FIXTURES / "list.txt").read_text().splitlines()]
    assert view["key"][:] == [f"{row:08}_{name}" for row, name in enumerate(names)]
    assert view["label"][:].tolist() == [0, 1, 2, 3] * 3
    files = [
        Image.open(io.BytesIO(f)) for f in bw.source(FIXTURES / "png_lmdb")["image"].raw([0, 7])
    ]
    assert np.array_equal(view["image"][[0, 7]], files)
    assert np.array_equal(loaded(view)["image"][[0, 7]], files)


def test_gray_datums_are_what_caffes_own_layer_gave():
    native = np.load(FIXTURES / "data_gray.npz")["data"].reshape(15, 40, 48)[:12]
    assert np.array_equal(bw.source(FIXTURES / "gray_lmdb")["image"][:], native * 256)


@pytest.mark.parametrize("name", ["raw_lmdb", "gray_lmdb", "jpeg_lmdb", "png_lmdb", "raw_leveldb"])
def test_ingest_keeps_what_the_source_shows(name, tmp_path):
    view, dataset = bw.source(FIXTURES / name), bw.ingest(FIXTURES / name, tmp_path / "out")
    for column in ("image", "label", "key"):
        assert np.array_equal(dataset[column][:], view[column][:])


def test_encoded_datums_keep_their_bytes(tmp_path):
    messages = [
        message for _, message in stored(shutil.copytree(FIXTURES / "jpeg_lmdb", tmp_path / "db"))
    ]
    files = bw.ingest(tmp_path / "db", tmp_path / "out")["image"].raw(slice(None))
    assert files == [message[3:-4] for message in messages]


@pytest.mark.parametrize("orientation", [3, 6, 7, 8])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"format": "png"}])
def test_exif_does_not_turn_an_encoded_datum(tmp_path, orientation, options):
    file, exif = io.BytesIO(), Image.Exif()
    exif[274] = orientation
    Image.fromarray(pixels(16, 24, 3)).save(file, **{"format": "jpeg"} | options, exif=exif)
    path = lmdb_of(tmp_path / "db", [Datum(file.getvalue())])
    for view in (bw.source(path), bw.ingest(path, tmp_path / "out")):
        assert np.array_equal(view["image"][0], Image.open(file))
        assert np.array_equal(loaded(view)["image"][0], Image.open(file))


def test_large_raw_datums_reach_the_loader_as_bare_pixels(tmp_path):
    planes = pixels(3, 200, 300)
    view = bw.source(lmdb_of(tmp_path / "db", [Datum(planes)] * 2))
    assert view.source.cells("image", np.arange(2)).facts["kind"].tolist() == [cell.PLANES] * 2
    assert view.source.row_bytes("image") == planes.size
    assert np.array_equal(loaded(view)["image"][1], planes[::-1].transpose(1, 2, 0))


@pytest.mark.parametrize(
    ("arrays", "column"),
    [
        ([pixels(3, 2, 2, seed=n) / np.float32(7) for n in range(3)], bw.Array("f4", (3, 2, 2))),
        ([pixels(6, 2, 2, seed=n) for n in range(3)], bw.Array("u1", (6, 2, 2))),
        ([pixels(2, n, 4) for n in (1, 2, 3)], bw.Array("u1", (2, None, 4))),
    ],
)
def test_floats_and_other_channel_counts_are_an_array(tmp_path, arrays, column):
    path = lmdb_of(tmp_path / "db", map(Datum, arrays))
    for view in (bw.source(path), bw.ingest(path, tmp_path / "out")):
        assert list(view.schema) == ["data", "label", "key"]
        assert view.schema["data"] == column
        assert [value.tolist() for value in view["data"]] == [array.tolist() for array in arrays]


def test_reading_changes_nothing_and_leaves_nothing(database, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    before = contents(database)
    for path in (*database.iterdir(), database):
        path.chmod(0o555)
    assert len(bw.source(database)["image"][:]) == 12
    gc.collect()
    assert contents(database) == before
    assert not list(scratch.iterdir())


def test_a_leveldb_with_tables_is_read_while_its_writer_holds_it(tmp_path):
    with pytest.importorskip("plyvel").DB(str(tmp_path / "db"), create_if_missing=True) as writer:
        for key, message in keyed(Datum(pixels(1, 4, 4), row) for row in range(50)):
            writer.put(key, message)
        writer.compact_range()
        assert list((tmp_path / "db").glob("*.ldb"))
        assert bw.source(tmp_path / "db")["label"][:].tolist() == list(range(50))


def test_two_sources_on_one_path_serve_many_threads(database, tmp_path):
    (tmp_path / "link").symlink_to(database)
    views = [bw.source(database), bw.source(tmp_path / "link")]
    images = views[0]["image"][:]
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda n: views[n % 2]["image"][n % 12], range(240)))
    assert np.array_equal(found, images * 20)
    assert views[0].source.identity == views[1].source.identity


def test_a_forked_child_reads_and_leaves_its_parent_reading(database, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    view = bw.source(database)
    images, in_use = view["image"][:], list(scratch.iterdir())

    def read():
        views = (view, bw.source(database), pickle.loads(pickle.dumps(view)))
        sys.exit(not all(np.array_equal(one["image"][:], images) for one in views))

    child = multiprocessing.get_context("fork").Process(target=read)
    child.start()
    child.join()
    assert child.exitcode == 0
    assert list(scratch.iterdir()) == in_use
    assert np.array_equal(view["image"][:], images)


def test_a_pickle_outlives_its_source(database):
    data = pickle.dumps(bw.source(database)[[7]])
    gc.collect()
    assert pickle.loads(data)[0]["label"] == 3


def test_identity_tells_databases_with_the_same_keys_apart():
    raw, leveldb, gray = (bw.source(FIXTURES / n) for n in ("raw_lmdb", "raw_leveldb", "gray_lmdb"))
    assert raw.source.identity == leveldb.source.identity != gray.source.identity


@pytest.mark.parametrize("bad", [b"\x22\x7fcut", Datum(b"no image"), Datum(pixels(4, 2, 2))])
def test_a_bad_datum_names_its_key_and_spoils_no_other(tmp_path, bad):
    path = lmdb_of(tmp_path / "db", [Datum(pixels(3, 2, 2), 5), bad, Datum(pixels(3, 2, 2), 6)])
    view = bw.source(path)
    assert view[2]["label"] == 6
    for attempt in (lambda: view[1], lambda: loaded(view), lambda: bw.ingest(path, tmp_path / "a")):
        with pytest.raises(bw.DataError, match="00000001_x"):
            attempt()
    assert bw.ingest(path, tmp_path / "b", skip_bad=True)["label"][:].tolist() == [5, 6]


def test_a_database_of_other_things_or_of_nothing_is_refused(tmp_path):
    with pytest.raises(bw.DataError, match="Bad Datum '00000000_x'"):
        bw.source(lmdb_of(tmp_path / "other", [b"\xff\xd8 a bare file"]))
    with pytest.raises(bw.DataError, match="is empty"):
        bw.source(lmdb_of(tmp_path / "empty", []))


@pytest.mark.parametrize("size", [0, 100, 8192, 50_000])
def test_a_cut_lmdb_is_an_error_and_no_crash(tmp_path, size):
    (tmp_path / "data.mdb").write_bytes((FIXTURES / "raw_lmdb/data.mdb").read_bytes()[:size])
    with pytest.raises(bw.Error, match=r"data\.mdb"):
        bw.source(tmp_path)


def test_a_damaged_leveldb_loses_no_rows_in_silence(tmp_path):
    log = shutil.copytree(FIXTURES / "raw_leveldb", tmp_path / "db") / "000003.log"
    data = bytearray(log.read_bytes())
    data[1000] ^= 1
    log.chmod(0o644)
    log.write_bytes(data)
    with pytest.raises(bw.StorageError, match="checksum"):
        bw.source(log.parent)


def test_options_of_other_sources_and_a_missing_extra_are_named(tmp_path, monkeypatch):
    with pytest.raises(bw.OptionError, match="classes goes with a folder"):
        bw.source(FIXTURES / "raw_lmdb", classes=["a"])
    with pytest.raises(bw.OptionError, match="columns goes with an HDF5 file"):
        bw.source(FIXTURES / "raw_lmdb", columns=["a"])
    monkeypatch.setitem(sys.modules, "plyvel", None)
    with pytest.raises(bw.MissingExtraError, match=r"\[leveldb\]"):
        bw.source(shutil.copytree(FIXTURES / "raw_leveldb", tmp_path / "db"))


def test_tables_that_a_killed_writer_left_are_not_written_over(tmp_path):
    path = shutil.copytree(FIXTURES / "raw_leveldb", tmp_path / "db")
    for number in range(4, 9):
        (path / f"{number:06}.ldb").write_bytes(b"half a table")
    before = contents(path)
    assert len(bw.source(path)["image"][:]) == 12
    assert contents(path) == before


def test_a_cut_file_in_a_sound_datum_names_its_key(tmp_path):
    file = bw.source(FIXTURES / "jpeg_lmdb")["image"].raw(0)
    view = bw.source(lmdb_of(tmp_path / "db", [Datum(file), Datum(file[:-300])]))
    for attempt in (lambda: view["image"][:], lambda: loaded(view)):
        with pytest.raises(bw.DataError, match="00000001_x"):
            attempt()


def test_a_filter_does_not_hold_the_images_that_it_passes(tmp_path, monkeypatch):
    planes = pixels(3, 200, 200)
    view = bw.source(lmdb_of(tmp_path / "db", (Datum(planes, row % 2) for row in range(200))))
    monkeypatch.setattr("batchwell.store.query.keep_freed_pages", int)  # It only moves a limit.
    tracemalloc.start()
    found = view.filter("label == 1")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found) == 100
    assert peak < 10 * planes.size


def test_one_thread_can_open_a_database_while_another_lets_go_of_it(database):
    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(lambda _: len(bw.source(database)), range(400))) == {12}
