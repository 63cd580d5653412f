"""The FiftyOne example, on a real MongoDB."""

import atexit
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from sources.samples import folder

import batchwell as bw

EXAMPLE = Path(__file__).parents[3] / "examples/fiftyone/review.py"


@pytest.fixture(scope="module", autouse=True)
def mongodb(tmp_path_factory):
    home = tmp_path_factory.mktemp("mongodb")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address = ["--bind_ip=127.0.0.1", f"--port={port}", "--nounixsocket"]
    server = subprocess.Popen(["mongod", "--dbpath", home, *address], stdout=subprocess.DEVNULL)
    # FiftyOne uses the server as Python exits, and the first handler to be registered runs last.
    atexit.register(server.kill)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("FIFTYONE_DO_NOT_TRACK", "true")
        patch.setenv("FIFTYONE_DATABASE_URI", f"mongodb://127.0.0.1:{port}")
        yield


@pytest.fixture
def ds(tmp_path):
    """Ids differ from positions, and the two label columns number their classes differently."""
    names = [f"{kind}/{number}.jpg" for kind in ["cat", "dog"] for number in range(5)]
    ds = bw.ingest(folder(tmp_path / "pets", *names), tmp_path / "pets.well")
    predictions = ["dog", "cat", "dog", None, "cat", "dog", "cat", "dog", "dog", "fox"]
    with ds.write() as w:
        w.add_column("prediction", bw.Label(["fox", "dog", "cat"]), predictions)
    with ds.write() as w:
        w.delete([0])
    return ds


def review(ds, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["review.py", ds.location])
    return runpy.run_path(EXAMPLE)


def test_the_wrong_predictions_come_back_as_their_rows(ds, monkeypatch, capsys):
    review(ds, monkeypatch)
    wrong = bw.open(ds.location).view("wrong")
    assert list(wrong["path"]) == ["cat/2.jpg", "dog/1.jpg", "dog/4.jpg"]
    assert list(wrong["_id"]) == list(ds.filter("label != prediction")["_id"]) == [2, 6, 9]
    assert "3 of 8 predictions are wrong" in capsys.readouterr().out


def test_each_sample_has_its_rows_own_file_and_classes(ds, monkeypatch, tmp_path):
    view = ds[[8, 1, 4]]
    samples = list(review(ds, monkeypatch)["send"](view, tmp_path / "sent"))
    assert [sample.row_id for sample in samples] == [9, 2, 5]
    assert [sample.ground_truth.label for sample in samples] == ["dog", "cat", "dog"]
    assert [sample.prediction.label for sample in samples] == ["fox", "dog", "dog"]
    for sample, path in zip(samples, view["path"], strict=True):
        assert Path(sample.filepath).read_bytes() == (tmp_path / "pets" / path).read_bytes()


def test_no_wrong_prediction_gives_an_empty_view(ds, monkeypatch):
    with ds.write() as w:
        w.delete(ds.filter("label != prediction"))
    review(ds, monkeypatch)
    assert len(ds.view("wrong")) == 0
