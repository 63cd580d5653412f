import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from datetime import datetime

import h5py
import pytest
from formats.databases import FIXTURES
from sources.samples import folder

import batchwell as bw

COMMAND = [sys.executable, "-c", "from batchwell.cli import main; main()"]


def test_ingest_info_and_log_print_the_dataset(run):
    summary = "Ingested 3 rows. Version 1 of out has 3 rows: image, label, path.\n"
    assert run("ingest", "pets", "out", "-m", "First pets") == (0, summary, "")
    info = run("info", "out")[1].splitlines()
    assert info[0] == "out, version 1: 3 rows"
    assert [line.split()[0] for line in info[3:]] == ["image", "label", "path"]
    assert "['cat', 'dog']), 2 classes" in info[4]
    log = [line.split() for line in run("log", "out")[1].splitlines()[1:]]
    assert [(row[0], *row[2:]) for row in log] == [
        ("1", "3", "First", "pets"),
        ("0", "0", "Create"),
    ]


def test_a_class_file_has_a_name_on_each_line_commas_and_all(run):
    run("ingest", "pets", "out", "--classes", "dog\r\ntench, Tinca tinca\n\ncat\n")
    assert list(bw.open("out").schema["label"].names) == ["dog", "tench, Tinca tinca", "cat"]


def test_json_holds_the_same_facts(run, tmp_path):
    run("ingest", "pets", "out", "--classes", 'dog, cat,"fox, red"')
    report = json.loads(run("ingest", "pets", "out", "--if-exists", "append", "--json")[1])
    place = str(tmp_path / "out")
    assert report == {"location": place, "version": 2, "rows": 6, "added": 3, "skipped": []}
    info = json.loads(run("info", "out", "--version", "1", "--json")[1])
    assert (info["version"], info["rows"]) == (1, 3)
    assert info["columns"][1]["type"]["names"] == ["dog", "cat", "fox, red"]
    log = json.loads(run("log", "out", "--json")[1])
    assert [(entry["version"], entry["rows"]) for entry in log] == [(2, 6), (1, 3), (0, 0)]
    assert datetime.fromisoformat(log[0]["time"]) == bw.open("out").log()[0].time


def test_labels_and_lossy_options_reach_the_dataset(run, tmp_path):
    (tmp_path / "list.txt").write_text("dog/c.jpg 5\n")
    run("ingest", "pets", "out", "--labels", "list.txt", "--max-side", "12", "--quality", "70")
    dataset = bw.open("out")
    assert (dataset[0]["label"], dataset[0]["image"].shape) == (5, (8, 12, 3))
    assert dataset.schema["image"].quality == 70


def test_skipped_images_are_listed(run, tmp_path):
    (tmp_path / "pets/cat/b.jpg").write_bytes(b"")
    status, out, errors = run("ingest", "pets", "out", "--skip-bad")
    assert (status, errors) == (0, f"Skipped: {tmp_path}/pets/cat/b.jpg: The file is empty.\n")
    assert out.startswith("Ingested 2 rows and skipped 1.")
    report = json.loads(run("ingest", "pets", "again", "--skip-bad", "--json")[1])
    assert [(bad["row"], bad["path"]) for bad in report["skipped"]] == [(1, "cat/b.jpg")]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("info gone", "no dataset"),
        ("log out --version 7", "no version 7"),
        ("ingest gone new", "no folder or dataset"),
        ("ingest pets out --json", "--if-exists"),
        ("ingest pets new --quality 101", "quality"),
        ("ingest pets new --classes cat", "'dog'"),
        ("ingest pets new --labels pets", "Is a directory"),
        ("ingest pets pets/cat/a.jpg", "Cannot write"),
    ],
)
def test_an_error_is_one_line_and_status_1(run, args, cause):
    run("ingest", "pets", "out")
    status, out, errors = run(*args.split())
    assert (status, out, len(errors.splitlines())) == (1, "", 1)
    assert errors.startswith("Error: ")
    assert cause in errors


def test_other_peoples_text_is_printed_as_text(run):
    text, shown = "[red]é\x1b[2J\n\udce9[/x]", r"[red]é\x1b[2J\n\udce9[/x]"
    run("ingest", "pets", "out", "-m", text)
    assert shown in run("log", "out")[1]
    assert shown in run("info", text)[2]
    assert json.loads(run("log", "out", "--json")[1])[0]["message"] == text


def test_a_terminal_gets_a_progress_bar(tmp_path):
    folder(tmp_path / "pets", "cat/a.jpg", "dog/b.jpg")
    ours, theirs = pty.openpty()
    command, shown = [*COMMAND, "ingest", "pets", "out", "--json"], b""
    with subprocess.Popen(
        command, cwd=tmp_path, env={"TERM": "xterm"}, stdout=subprocess.PIPE, stderr=theirs
    ) as process:
        os.close(theirs)
        with suppress(OSError):  # Linux ends a terminal's output with an error.
            while data := os.read(ours, 4096):
                shown += data
        os.close(ours)
        assert json.load(process.stdout)["added"] == 2
    assert b"Ingesting" in shown
    assert b"2/2" in shown


def test_a_locale_that_cannot_spell_a_path_is_named(tmp_path):
    (tmp_path / "list.txt").write_text("é.jpg 0\n", encoding="utf-8")
    command = [*COMMAND, "ingest", ".", "out", "--labels", "list.txt"]
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0"}
    result = subprocess.run(command, cwd=tmp_path, env=ascii_only, capture_output=True)
    assert result.returncode == 1
    assert result.stderr.startswith(b"Error: list.txt, line 1: This locale cannot spell")


def test_ingest_reads_caffes_formats(run):
    assert run("ingest", str(FIXTURES / "raw_lmdb"), "a")[1].endswith("image, label, key.\n")
    with h5py.File("in.h5", "w") as file:
        file.update(x=[1, 2], y=[3, 4], classes=[0])
    assert run("ingest", "in.h5", "b", "--columns", "y,x")[1].endswith("2 rows: y, x.\n")


def test_a_type_without_its_column_is_a_wrong_option(run):
    status, _, errors = run("ingest", "pets", "out", "--type", "image")
    assert (status, "COLUMN=TYPE" in errors) == (2, True)


def test_a_numeral_that_overflows_is_not_stored_as_infinity(run):
    run("ingest", "pets", "ds")
    run("column", "add", "ds", "score", "float64")
    update = "update", "ds", "--where", "True", "--set"
    assert "1e999 is too large" in run(*update, "score=1e999")[2]
    assert run(*update, "score=Infinity")[0] == 0
    assert bw.open("ds")["score"][:].tolist() == [float("inf")] * 3


def test_export_takes_a_version_and_a_filter(run):
    run("ingest", "pets", "ds")
    run("ingest", "pets", "ds", "--if-exists", "append")
    export = ("export", "ds", "db", "--format", "lmdb", "--version", "1", "--resize", "4x6")
    assert run(*export, "--where", "label == 'cat'") == (0, "Exported 2 rows to db.\n", "")
    assert bw.source("db")["key"][:] == ["00000000_cat/a.jpg", "00000001_cat/b.jpg"]
    assert bw.source("db")["image"][0].shape == (4, 6, 3)
    assert "overwrites nothing" in run(*export)[2]
    report = run("export", "ds", "all", "--format", "lmdb", "--json")[1]
    assert json.loads(report) == {"rows": 6, "warnings": []}


@pytest.mark.parametrize(
    ("options", "status", "problem"),
    [
        (["--where", "label == 'dgo'"], 1, "Did you mean 'dog'"),
        (["--where", "_id > 9"], 1, "No row of pets matches"),
        (["--resize", "big"], 2, "256x256"),
    ],
)
def test_a_wrong_export_is_named_and_writes_nothing(run, tmp_path, options, status, problem):
    result = run("export", "pets", "db", "--format", "lmdb", *options)
    assert (result[0], problem in result[2]) == (status, True)
    assert not (tmp_path / "db").exists()
