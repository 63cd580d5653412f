"""The DVC example, run by the real `dvc repro`."""

import json
import shutil
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
from sources.samples import folder

import batchwell as bw

EXAMPLE = Path(__file__).parents[3] / "examples/dvc"


def dvc(*args):
    return subprocess.check_output([sys.executable, "-m", "dvc", *args], text=True)


def trained():
    """Runs the pipeline. Gives the training stage's metrics, or None if DVC skipped that stage."""
    log = dvc("repro")
    if "Stage 'train' didn't change, skipping" in log:
        return None
    assert "Running stage 'train'" in log
    return json.loads(Path("metrics.json").read_text())


@pytest.fixture
def ds(tmp_path, monkeypatch):
    """A project whose pipeline has run once."""
    monkeypatch.chdir(shutil.copytree(EXAMPLE, tmp_path / "project"))
    monkeypatch.setenv("DVC_NO_ANALYTICS", "1")
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path / "site"))
    monkeypatch.setenv("DVC_GLOBAL_CONFIG_DIR", str(tmp_path))
    (tmp_path / "config").write_text("[core]\nanalytics = false\ncheck_update = false\n")
    dvc("init", "--no-scm")
    folder(Path("photos"), "cat/a.jpg", "cat/b.jpg", "dog/c.jpg", "dog/d.jpg")
    ds = bw.ingest("photos", "photos.well")
    assert trained() == {"version": 1, "rows": 4}
    return ds


def test_training_reruns_after_a_commit_and_not_after_a_tag_another_branch_or_gc(ds):
    ds.tag("v1")
    assert trained() is None

    with ds.branch("fix").write() as w:
        w.delete([0])
    assert trained() is None

    assert ds.gc(keep_last=1, grace=timedelta(0)).versions
    assert trained() is None

    weights = Path("weights.npy").read_bytes()
    with ds.write() as w:
        w.update(0, {"label": "dog"})
    assert trained() == {"version": ds.version, "rows": 4}
    assert Path("weights.npy").read_bytes() != weights


def test_training_reruns_for_a_new_dataset_with_the_same_version_number(ds):
    shutil.rmtree("photos.well")
    Path("photos/cat/a.jpg").rename("photos/dog/a.jpg")
    bw.ingest("photos", "photos.well")
    assert trained() == {"version": 1, "rows": 4}
