"""Import and export, checked against the safetensors package; and the command line."""

import json

import numpy as np
import pytest
from checkpoints.states import assert_same, damage, weights
from typer.testing import CliRunner

import batchwell as bw
from batchwell.cli.checkpoints import app
from batchwell.store.checkpoints.tensors import DTYPES

torch = pytest.importorskip("torch")
theirs = pytest.importorskip("safetensors.torch")


def by_name(state):
    return dict(sorted(state.items()))


def test_their_file_comes_in_and_goes_out_unchanged(memory, tmp_path):
    names = [name for name, dtype in DTYPES.items() if dtype.code]
    state = {name: torch.arange(1, 4).to(getattr(torch, name)) for name in names}
    state |= {
        "scalar": torch.tensor(1.5),
        "empty": torch.ones(0, 3),
        "größe": torch.rand(1_100_000),
    }
    theirs.save_file(state, tmp_path / "in", {"format": "pt", "licence": "MIT"})
    assert memory.import_safetensors(tmp_path / "in", tag="base") == 1
    assert_same(by_name(memory.load("base")), by_name(state))
    memory.export_safetensors(tmp_path / "out")
    assert_same(by_name(theirs.load_file(tmp_path / "out")), by_name(state))
    with theirs.safe_open(tmp_path / "out", "pt") as file:
        assert file.metadata() == {"format": "pt", "licence": "MIT"}


def test_an_export_names_tensors_by_path_and_repeats_tied_ones(memory, tmp_path):
    tied = torch.rand(3)
    memory.save({"model": {"in": tied, "blocks": [{"out": tied}], "note": "text"}, "x": weights(0)})
    memory.export_safetensors(tmp_path / "out", key="model")
    assert_same(by_name(theirs.load_file(tmp_path / "out")), {"blocks.0.out": tied, "in": tied})
    with pytest.raises(bw.ExistsError):
        memory.export_safetensors(tmp_path / "out")
    memory.save({"a.b": weights(0), "a": {"b": weights(1)}})
    with pytest.raises(bw.DataError, match=r"Two things would be named 'a\.b'"):
        memory.export_safetensors(tmp_path / "clash")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def file_of(header, data=bytes(8)):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def entry(**changes):
    return {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | changes


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "length of a header"),
        (b"version https://git-lfs", "length of a header"),
        (file_of(b"[" * 100_000), "recursion"),
        (file_of([]), "no JSON object"),
        (file_of(b'{"w": 1, "w": 2}'), "'w' twice"),
        (file_of({"w": entry()}, bytes(7)), "bytes, and its header says"),
        (file_of({"w": entry(shape=[2**50], data_offsets=[0, 2**52])}), "its header says"),
        (file_of({"w": entry(shape=[2**20, 2**20])}), "do not fit its shape"),
        (file_of({"w": entry(shape=[2**62, 2**62, 0], data_offsets=[0, 0])}, b""), "proper"),
        (file_of({"w": entry(), "v": entry()}), "do not fit"),
        (file_of({"w": entry(shape=[-2])}), "lacks a proper"),
        (file_of({"w": entry(dtype="F4")}), "dtype 'F4'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_false_file_is_refused_before_anything_is_allocated(memory, tmp_path, data, words):
    (tmp_path / "bad").write_bytes(data)
    with pytest.raises(bw.DataError, match=f"bad is no safetensors file: .*{words}"):
        memory.import_safetensors(tmp_path / "bad")
    assert memory.latest is None


def test_the_command_lists_converts_verifies_and_cleans_up(run, tmp_path):
    def command(*words, status=0):
        result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    run.save({"model": {"w": weights(0)}, "x": weights(1)}, metrics={"loss": np.nan, "step": 10**7})
    command("export", run.location, tmp_path / "file", "--key=model")
    assert "as version 2" in command("import", tmp_path / "file", run.location, "--tag=base")
    assert "loss=nan step=10000000" in command("log", run.location)
    newest, oldest = json.loads(command("log", run.location, "--json"))
    assert (newest["tags"], newest["added_bytes"], oldest["metrics"]["loss"]) == (
        ["base"],
        0,
        "nan",
    )
    assert "model.w  float32  [1000]" in command("show", run.location, "--version=1")
    damage(run, weights(1))
    assert "Version 1, tensor x:" in command("verify", run.location, status=3)
    assert "Removed 1 version" in command("gc", run.location, "--keep-last=1")
    assert command("verify", run.location) == "No damage.\n"
    with pytest.raises(bw.NotFoundError, match="no checkpoint"):
        command("log", tmp_path / "typo")
