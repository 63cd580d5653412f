"""The Aim example, read back with Aim's own API."""

import subprocess
import sys
from pathlib import Path

import pytest
from aim import Run
from sources.samples import folder

import batchwell as bw

EXAMPLE = Path(__file__).parents[3] / "examples/aim/train.py"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Four epochs of two batches, on version 2 of a dataset."""
    project = tmp_path_factory.mktemp("project")
    names = [f"{kind}/{number}.jpg" for kind in ["cat", "dog"] for number in range(21)]
    ds = bw.ingest(folder(project / "pets", *names), project / "pets.well")
    with ds.write() as w:
        w.delete([0, 1])
    command = [sys.executable, EXAMPLE, "pets.well", "--epochs=4"]
    run_hash = subprocess.check_output(command, cwd=project, text=True).split()[-1]
    # Aim reads runs through an index, which `aim up` would keep.
    subprocess.check_call(["aim", "storage", "reindex", "--yes"], cwd=project)
    return Run(run_hash, repo=str(project), read_only=True)


def tracked(run, field="val"):
    """Each metric's values, or its epochs, in the order of its steps."""
    return {
        metric.name: [value for _, (value,) in sorted(metric.data.view(field).items())]
        for metric in run.metrics()
    }


def test_the_run_names_the_version_that_it_trained_on(run):
    dataset = run["dataset"]
    assert dataset["version"] == 2
    assert len(bw.open(dataset["location"], dataset["version"])) == dataset["rows"] == 40


def test_the_run_holds_each_steps_loss(run):
    loss = tracked(run)["loss"]
    assert tracked(run, "epoch")["loss"] == [0, 0, 1, 1, 2, 2, 3, 3]
    assert 0 < loss[-2] < loss[0]


def test_the_run_holds_each_epochs_loader_stats(run):
    values = tracked(run)
    assert values["rows"] == [40, 80, 120, 160]
    assert len(values["rows_per_s"]) == len(values["waited_share"]) == len(values["decode_s"]) == 4
    assert min(values["rows_per_s"] + values["decode_s"]) > 0
    assert all(0 < share <= 1 for share in values["waited_share"])
