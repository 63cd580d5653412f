import resource
import signal
import subprocess
import sys

import numpy as np
import pytest
from sources.samples import folder
from tables.every_type import assert_same, every_type, picture, table

import batchwell as bw
from batchwell.store.export import staging


def files_in(root):
    found = (path for path in root.rglob("*") if path.is_file())
    return {str(p.relative_to(root)): p.read_bytes() for p in found if "metadata." not in p.name}


def command(*arguments, **options):
    start = [sys.executable, "-B", "-c", "from batchwell.cli import main; main()", "export"]
    return subprocess.run([*start, *arguments], capture_output=True, text=True, **options)


def test_a_folder_export_is_the_folder_that_was_ingested(tmp_path):
    root = folder(tmp_path / "in", "dog/a b.jpg", "cat/2020/-é.png", "cat/\udcff.jpg", "owl/")
    ds = bw.ingest(root, tmp_path / "ds", classes=["owl", "dog", "cat"])
    assert ds.export(tmp_path / "out", format="folder") == (3, [])
    assert files_in(tmp_path / "out") == files_in(root)
    assert_same(bw.ingest(tmp_path / "out", tmp_path / "again"), ds)


def test_a_folder_export_gives_back_every_type(tmp_path):
    rows = every_type()
    rows.export(tmp_path / "out", format="folder")
    assert_same(table(tmp_path / "out"), rows)
    names = {"image/ant/0.jpg", "image/zebra/2.png", "mask/ant/0.png", "audio/ant/0.wav"}
    assert names | {"video/ant/0.mp4", "bytes/ant/0.bin"} < files_in(tmp_path / "out").keys()


def test_the_table_decides_the_labels_and_not_the_folders(tmp_path):
    data = {"image": [picture("a")] * 2, "label": ["10", "2"], "path": ["2/a.jpg", "2/b.jpg"]}
    view = table(data, schema={"image": bw.Image(), "label": bw.Label()})
    view.export(tmp_path / "out", format="folder")
    assert_same(bw.ingest(tmp_path / "out", tmp_path / "a"), view)
    file = tmp_path / "out/metadata.csv"
    file.write_text(file.read_text().replace("'10", "owl"))
    edited = bw.ingest(tmp_path / "out", tmp_path / "b")
    assert (edited.schema["label"].names, list(edited["label"])) == (["10", "2", "owl"], [2, 1])


def test_no_stored_name_escapes_or_overwrites(tmp_path):
    paths = ["a", "A", "a", "a/b", "c/d", "C", "../up", f"{tmp_path}/abs", "..\\w", "", None, "."]
    paths += ["METADATA.csv/x", "metadata.csv", "é", "e\u0301", "x" * 300, "y/" * 3000, "\0\ud800"]
    view = table({"file": [b"%d" % n for n in range(len(paths))], "path": paths})
    [warning] = view.export(tmp_path / "deep/out", format="folder").warnings
    assert "'A' is at 'A~1'" in warning
    everything = [path for path in tmp_path.rglob("*") if path != tmp_path / "deep"]
    assert all(path.is_relative_to(tmp_path / "deep/out") for path in everything)
    assert len({str(path).casefold() for path in everything}) == len(everything)
    assert_same(table(tmp_path / "deep/out"), view)


def test_a_folder_s_table_reads_nothing_outside_it(tmp_path):
    table({"file": [b"x"]}).export(tmp_path / "out", format="folder")
    (tmp_path / "secret").write_text("mine")
    (tmp_path / "out/metadata.csv").write_text("file\n../secret\n")
    with pytest.raises(bw.DataError, match=r"line 2 of .* is outside"):
        bw.ingest(tmp_path / "out", tmp_path / "ds")


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_a_file_is_never_overwritten_even_in_a_race(tmp_path, monkeypatch, format):
    (tmp_path / "t").write_text("mine")
    with pytest.raises(bw.ExistsError):
        table({"x": [1]}).export(tmp_path / "t", format=format)
    monkeypatch.setattr(staging, "_check_vacant", lambda *_: None)
    with pytest.raises(bw.StorageError, match="exists"):
        table({"x": [1]}).export(tmp_path / "t", format=format)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("dest", ["out.csv", "out.parquet"])
def test_a_write_that_runs_out_of_room_leaves_nothing(tmp_path, dest):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    bw.ingest({"x": np.random.default_rng(0).random(9000)}, tmp_path / "ds")
    result = command("ds", dest, cwd=tmp_path, preexec_fn=limit)
    assert result.stderr.startswith("Error: Cannot write")
    assert [path.name for path in tmp_path.iterdir()] == ["ds"]


def test_the_command_infers_the_format_and_refuses_another_s_option(tmp_path):
    bw.ingest({"x": [4], "y": [5]}, tmp_path / "ds")
    assert command("ds", "t.TSV", "--columns", "_id,y", cwd=tmp_path).returncode == 0
    assert (tmp_path / "t.TSV").read_text() == "_id\ty\n0\t5\n"
    assert "Set format (--format)" in command("ds", "out", cwd=tmp_path).stderr
    assert "goes with the format lmdb" in command("ds", "t.csv", "--seed", "0", cwd=tmp_path).stderr


@pytest.mark.parametrize("column", ["data", "label"])
def test_lmdb_names_the_row_of_a_null(tmp_path, column):
    view = table({"data": [0.5, 1], "label": [0, 1], "path": [None, "b"]} | {column: [1, None]})
    with pytest.raises(bw.DataError, match=f"row 1: Column '{column}' is null"):
        view.export(tmp_path / "db", format="lmdb")
    assert view[:1].export(tmp_path / "db", format="lmdb").rows == 1


@pytest.mark.parametrize("dest", ["arrow", "t.parquet", "folder"])
def test_a_stored_dataset_exports_its_edits_and_nulls(tmp_path, dest):
    ds = bw.ingest(every_type(), tmp_path / "ds")
    assert_same(ds, every_type())
    with ds.write() as writer:
        writer.update(0, {"label": "unused", "text": None, "vector": None, "image": picture("c")})
        writer.update(1, {"text": "=new", "cloud": [[7, 8, 9]]})
        writer.delete([2])
    if dest != "arrow":
        ds.export(tmp_path / dest, format=dest.removeprefix("t."))
    again = bw.ingest(ds.to_arrow() if dest == "arrow" else tmp_path / dest, tmp_path / "again")
    assert_same(again, ds)
    assert (list(again["label"]), again["text"][:]) == ([1, None], [None, "=new"])
