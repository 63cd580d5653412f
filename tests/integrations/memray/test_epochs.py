"""The Memray example finds the loader's memory flat, and finds a leak where there is one."""

import runpy
import subprocess
import sys
from pathlib import Path

import memray
import pytest
from sources.samples import folder

import batchwell as bw

EXAMPLE = Path(__file__).parents[3] / "examples/memray/epochs.py"


@pytest.fixture
def ds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [f"{kind}/{number}.jpg" for kind in ["cat", "dog"] for number in range(64)]
    return bw.ingest(folder(tmp_path / "pets", *names, size=(96, 64)), "pets.well")


def test_memory_is_flat_over_many_epochs(ds):
    command = [sys.executable, EXAMPLE, ds.location, "--epochs=600"]
    assert subprocess.check_output(command, text=True).endswith("Memory is flat.\n")
    # The example allows for buffers. Even one object kept for each epoch would show here.
    kept = memray.FileReader("epochs.bin").get_leaked_allocation_records(merge_threads=True)
    assert 0 < max(record.n_allocations for record in kept) < 600
    subprocess.check_call(
        [sys.executable, "-m", "memray", "flamegraph", "--temporal", "epochs.bin"]
    )


def test_a_small_leak_on_the_loaders_threads_is_caught(ds):
    leaked = []

    def leak(sample, rng):
        leaked.append(bytearray(100))
        return sample

    example = runpy.run_path(EXAMPLE)
    example["profile"](bw.Loader(ds, 32, columns=["label"], transforms=[leak]), 100, "leak.bin")
    with pytest.raises(SystemExit, match="Memory grows by"):
        example["check"]("leak.bin")
