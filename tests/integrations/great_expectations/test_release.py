"""The Great Expectations example."""

import runpy
import sys
from pathlib import Path

import pytest
from sources.samples import folder

import batchwell as bw

EXAMPLE = Path(__file__).parents[3] / "examples/great_expectations/release.py"


@pytest.fixture
def ds(tmp_path, monkeypatch):
    """Its ids are 1 to 4."""
    monkeypatch.setenv("GX_ANALYTICS_ENABLED", "false")
    folder(tmp_path / "pets", "cat/a.jpg", "cat/b.jpg", "cat/c.jpg", "dog/d.jpg", "dog/e.jpg")
    ds = bw.ingest(tmp_path / "pets", tmp_path / "pets.well")
    with ds.write() as w:
        w.delete([0])
    monkeypatch.setattr(sys, "argv", ["release.py", ds.location, "v1"])
    return ds


@pytest.mark.parametrize(
    ("rows", "change", "reason"),
    [
        ([1], {"label": None}, "label fails expect_column_values_to_not_be_null: ids [2]"),
        ([3], {"path": "cat/b.jpg"}, "path fails expect_column_values_to_be_unique: ids [1, 4]"),
        ([2, 3], {"label": "cat"}, "label fails expect_column_unique_value_count_to_be_between"),
    ],
)
def test_a_version_that_fails_is_not_tagged_and_its_repair_is(ds, rows, change, reason, capsys):
    with ds.write() as w:
        w.update(rows, change)
    with pytest.raises(SystemExit, match="Version 3 is not tagged"):
        runpy.run_path(EXAMPLE)
    assert reason in capsys.readouterr().out
    assert ds.tags() == {}

    ds.restore(2)
    runpy.run_path(EXAMPLE)
    assert ds.tags() == {"v1": 4}


def test_a_commit_during_the_validation_does_not_get_the_tag(ds, monkeypatch):
    to_arrow = bw.View.to_arrow

    def read_and_be_overtaken(view, columns):
        with ds.write() as w:
            w.update(0, {"label": None})
        return to_arrow(view, columns)

    monkeypatch.setattr(bw.View, "to_arrow", read_and_be_overtaken)
    runpy.run_path(EXAMPLE)
    assert (ds.version, ds.tags()) == (3, {"v1": 2})
