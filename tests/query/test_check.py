import json
import shutil

import numpy as np
import pytest
import typer
from multimodal import recordings
from query.tables import Lists, extended, stored
from sources.samples import folder
from typer.testing import CliRunner

import batchwell as bw
from batchwell.cli.check import check
from batchwell.store.media.frames import Painter


def run(*args):
    app = typer.Typer()
    app.command()(check)
    return CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)


@pytest.fixture
def photos(tmp_path):
    """Rows 0 and 3 are the same file, as are 4 and 5. Rows 1 and 6 do not decode."""
    root = folder(tmp_path / "photos", "cat/a.jpg", "cat/b.jpg", "cat/c.png", "dog/e.png")
    shutil.copy(root / "cat/a.jpg", root / "dog/d.jpg")
    shutil.copy(root / "dog/e.png", root / "dog/f.png")
    (root / "cat/b.jpg").write_bytes((root / "cat/b.jpg").read_bytes()[:-100])
    (root / "dog/g.png").write_bytes(b"<html>")
    return root


def test_a_folder_is_checked_in_place(photos):
    report = bw.source(photos).check(["image.width == 24", "label == 'dog'"])
    assert [(one.row, one.column) for one in report.unreadable] == [(1, "image"), (6, "image")]
    assert report.duplicates == [("image", [0, 3], ["label"]), ("image", [4, 5], [])]
    assert report.classes == {"label": {"cat": 3, "dog": 4}}
    assert [(r.failed.tolist(), r.unknown) for r in report.rules] == [([], 2), ([0, 1, 2], 0)]
    assert not report.ok


def test_damage_is_reported_and_the_rest_is_checked(tmp_path):
    rng = np.random.default_rng(0)
    files = [rng.bytes(100_000) for _ in range(4)]
    ds = bw.create(tmp_path, {"file": bw.Bytes()})
    with ds.write() as writer:
        writer.extend({"file": [*files, files[0]]})
    pack = max((p for p in tmp_path.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size)
    pack.write_bytes(pack.read_bytes().replace(files[2][:9], bytes(9)))
    report = bw.open(tmp_path).check()
    assert [one.row for one in report.unreadable] == [2]
    assert report.duplicates == [("file", [0, 4], [])]


def test_every_frame_of_a_video_is_decoded(tmp_path, monkeypatch):
    clips = [
        recordings.video(tmp_path / f"{n}.mp4", images=recordings.pictures(n)) for n in (5, 9, 5)
    ]
    sound = recordings.audio(tmp_path / "a.flac", "flac", seconds=0.1)
    ds = stored(clip=(bw.Video(), clips), sound=(bw.Audio(), [sound] * 3))
    painted, paint = [], Painter.paint
    monkeypatch.setattr(Painter, "paint", lambda *args: painted.append(paint(*args)))
    report = ds.check(["clip.frames < 9 and clip.fps == 25", "0.09 < sound.duration < 0.11"])
    assert (len(painted), report.unreadable) == (19, [])
    assert [rule.failed.tolist() for rule in report.rules] == [[1], []]
    assert [one.rows for one in report.duplicates] == [[0, 2], [0, 1, 2]]


def test_a_null_fails_only_a_rule_that_forbids_it():
    source = Lists(
        age=(bw.Array(), [30, None, -1, np.nan]),
        label=(bw.Label(["a", "b"]), [0, 0, None, 0]),
        file=(bw.Bytes(), [None, None, b"x", b"y"]),
    )
    report = bw.View(source).check(["0 <= age <= 120", "age is not None"])
    assert [(r.failed.tolist(), r.unknown) for r in report.rules] == [([2, 3], 1), ([1], 0)]
    assert (report.classes, report.duplicates) == ({"label": {"a": 3, "b": 0, None: 1}}, [])


def test_pixels_are_duplicates_only_in_the_same_shape_and_masks_never():
    blanks = [np.zeros(shape, np.uint8) for shape in [(2, 3), (3, 2), (2, 3)]]
    ds = stored(image=(bw.Image(), blanks), mask=(bw.Mask(), blanks), n=(bw.Label(), [9, -1, 9]))
    assert ds.check().duplicates == [("image", [0, 2], [])]
    assert ds.check().classes == {"n": {-1: 1, 9: 2}}
    assert ds.check(duplicates=False).ok
    assert ds[:0].check(["n > 0"]).ok


def test_a_wrong_rule_is_refused_before_anything_is_read():
    source = Lists(age=(bw.Array(), [1]))
    with pytest.raises(bw.ColumnError, match=r"Rule 'aeg > 0'.*Did you mean 'age'"):
        bw.View(source).check(["age > 0", "aeg > 0"])
    assert source.cells_read == 0


def test_the_command_names_the_files_and_exits_with_3(photos):
    result = run(photos, "--rule", "path != 'cat/c.png'")
    assert result.exit_code == 3
    for text in [
        "row 1 (cat/b.jpg), column image",
        "image, with a different label: row 0 (cat/a.jpg), row 3 (dog/d.jpg)",
        "false of 1 row\n  row 2 (cat/c.png)",
        "57.1%",
    ]:
        assert text in result.stdout
    assert run(photos, "--where", "_id in [0, 2, 3]", "--allow-duplicates").exit_code == 0
    assert run(photos, "--rules").exit_code == 2


def test_json_gives_rows_of_the_dataset_also_under_where(photos):
    result = run(photos, "--where", "label == 'dog'", "--rule", "_id != 3", "--json")
    report = json.loads(result.stdout)
    assert [one["row"] for one in report.pop("unreadable")] == [6]
    assert report == {
        "ok": False,
        "rows": 4,
        "duplicates": [{"column": "image", "rows": [4, 5], "differ": []}],
        "classes": {"label": [{"class": "cat", "rows": 0}, {"class": "dog", "rows": 4}]},
        "rules": [{"rule": "_id != 3", "failed": [3], "unknown": 0}],
    }


def test_the_command_checks_the_version_that_it_is_given(tmp_path):
    ds = bw.create(tmp_path, {"age": bw.Array()})
    extended(extended(ds, age=[30]), age=[-1])
    rule = ("--rule", "age >= 0")
    assert [run(tmp_path, *rule, "--version", n).exit_code for n in (1, "main")] == [0, 3]
