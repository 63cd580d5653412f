"""The verbs that edit, name, join and look after versions."""

import json
import shlex
from pathlib import Path

import pytest

import batchwell as bw


@pytest.fixture
def say(run):
    """Runs a line on the ingested `pets`, and gives what it printed. It must succeed."""

    def say(line, status=0):
        code, out, errors = run(*shlex.split(line))
        assert code == status, errors
        return json.loads(out) if "--json" in line else out + errors

    say("ingest pets ds")
    return say


def labels(*args):
    ds = bw.open("ds", *args)
    return [label if label is None else ds.schema["label"].names[label] for label in ds["label"]]


def test_a_branch_is_edited_compared_merged_and_undone(say):
    say("tag ds v1")
    assert say("branch ds fix --json") == {"main": 1, "fix": 1}
    updated = say("update ds --branch fix --where '_id == 0' --set label=dog")
    assert updated == "Updated 1 row. Version 4 of fix has 3 rows.\n"
    assert say("delete ds --where \"label == 'dog'\" --json")["rows"] == 2
    assert say("diff ds main fix").splitlines() == [
        "Added 1 row: _id 2",
        "Changed label in 1 row: _id 0",
    ]
    assert say("merge ds fix").startswith("Merged. Version 6")
    assert say("merge ds fix").startswith("Already merged")
    assert (labels(), say("diff ds v1 --json")["removed"]) == (["dog", "cat"], [2])
    say("restore ds v1")
    assert (say("diff ds 1"), labels(6)) == ("Nothing differs.\n", ["dog", "cat"])
    log = say("log ds").splitlines()
    assert (log[4].endswith("(on fix)"), log[5].endswith("Ingest (v1)")) == (True, True)
    time = say("log ds -n 2 --json")[1]["time"]
    assert say(f"info ds --asof {time} --json")["version"] == 6
    assert say("branch ds --delete fix --json") == {"main": 7}


def test_a_conflict_is_an_error_until_a_side_is_preferred(say):
    say("branch ds fix")
    say("update ds --branch fix --where True --set label=ant")
    say("update ds --where '_id == 1' --null label")
    assert "id 1 is null in ours, and 'ant' in theirs" in say("merge ds fix", 1)
    say("merge ds fix --prefer ours")
    assert labels() == ["ant", None, "ant"]


@pytest.mark.parametrize(
    ("type", "text", "shown"),
    [
        ("text", "007", "007"),
        ("label", "7", 7),
        ("int8", "-7", -7),
        ("float32", "0.1", 0.1),
        ("bool", "True", True),
        ("json", '{"a": [1]}', {"a": [1]}),
        ("timestamp", "2024-05-01T12:00+02:00", "2024-05-01T10:00Z"),
        ("bytes", "pets/cat/a.jpg", "<Bytes"),
    ],
)
def test_a_new_column_takes_a_value_in_its_own_terms(say, type, text, shown):
    say(f"column add ds x {type}")
    say(f"update ds --where '_id > 0' --set {shlex.quote('x=' + text)}")
    say("column rename ds x y")
    say("column drop ds path")
    rows = say("filter ds --json")["first"]
    assert (list(rows[0]), rows[0]["y"]) == (["_id", "image", "label", "y"], None)
    assert rows[2]["y"] == shown or rows[2]["y"].startswith(shown)


def test_views_are_saved_and_go_wherever_a_dataset_goes(say):
    assert say("filter ds \"label == 'cat'\" --save cats").endswith(
        "2 rows, saved as the view cats.\n"
    )
    assert say("split ds a=0.5 b=0.5 --view cats --stratify label --json") == {"a": 1, "b": 1}
    say("delete ds --where True")
    assert say("views ds --delete b --json") == {"cats": 1, "a": 1}
    say("export ds out --format folder --view cats")
    assert Path("out/cat/b.jpg").read_bytes() == Path("pets/cat/b.jpg").read_bytes()
    assert say("concat pets out both --where \"label == 'cat'\" --json")["rows"] == 4


def test_verify_compact_and_gc_report_what_they_do(say):
    say("delete ds --where '_id == 0'")
    assert (say("verify ds"), say("status ds")) == ("No damage.\n", "No column is derived.\n")
    assert say("compact ds").startswith("Compacted")
    assert say("gc ds --keep-last 1 --dry-run").startswith(
        "Would remove 3 versions (0, 1, 2) and 1 file"
    )
    assert say("gc ds --older-than 30d --json")["versions"] == []
    say("gc ds --older-than 0s")
    [pack] = Path("ds/data").iterdir()
    pack.write_bytes(b"?" + pack.read_bytes()[1:])
    assert say("verify ds", 3).startswith("Version 3, column image, 2 rows (0, 1): ")


def test_status_stops_a_pipeline_on_a_stale_column(say):
    bw.open("ds").derive(
        "size", lambda batch: map(len, batch["path"]), inputs=["path"], type=bw.Array()
    )
    assert "up to date" in say("status ds")
    say("update ds --where '_id == 0' --set path=x")
    assert "1 row out of date" in say("status ds", 3)


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("update ds --where True", 2, "--set or --null"),
        ("update ds --where True --set label", 2, "COLUMN=VALUE"),
        ("update ds --where True --set lable=cat", 1, "Did you mean 'label'"),
        ("update ds --where True --set image=no.jpg", 1, "no.jpg cannot be read"),
        ("delete ds --where '_id > 9'", 1, "No row of ds matches"),
        ("delete ds", 2, "--where"),
        ("delete ds --where True --branch no", 1, "no branch or tag 'no'"),
        ("column add ds x str", 1, "A type is a dtype"),
        ("split ds a b", 2, "a name of its own"),
        ("split ds a=0.5 main=0.5 --stratify label", 1, "already has a branch"),
        ("filter pets --save x", 1, "no dataset"),
        ("filter ds --view x --version 1", 1, "its own version"),
        ("gc ds --older-than 30", 2, "such as 30d"),
        ("log ds --asof yesterday", 2, "write a time"),
        ("tag ds 12", 1, "not a number"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(say, line, status, words):
    assert words in say(line, status)
    assert len(list(Path("ds/log").iterdir())) == 3


def test_a_table_is_ingested_with_the_types_that_are_given(say):
    Path("pets/rows.csv").write_text("file,kind\ncat/a.jpg,cat\n")
    say("ingest pets/rows.csv rows --type file=image --type kind=label")
    assert bw.open("rows").schema == {"file": bw.Image(), "kind": bw.Label(["cat"], grow=True)}
