"""The examples that need no framework run, and say what they should."""

import subprocess
import sys
from pathlib import Path

from sources.samples import folder

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name, *args):
    return subprocess.check_output([sys.executable, EXAMPLES / name, *args], text=True).splitlines()


def test_pets_goes_from_an_ingest_to_a_merge_and_back(tmp_path):
    folder(tmp_path / "pets", "cat/a.jpg", "cat/b.jpg", "dog/c.jpg", "dog/d.jpg")
    lines = run("pets.py", tmp_path / "pets", tmp_path / "pets.well")
    assert lines[1:3] == ["3 are now dog.", "Relabelled ids [0 1], and removed [3]."]
    assert lines[-1] == "Version 1 still has 4 photos, and its first is of cat."


def test_driving_finds_pedestrians_near_a_point_and_loads_them(tmp_path):
    found, first, *batches = run("driving.py", tmp_path / "drive.well")
    assert 5 < int(found.split()[0]) < 33
    assert "pedestrian" in first
    assert batches[0].startswith("(8, 64, 64, 3) (8, 64, 64) [")
    assert batches[len(batches) // 2].startswith("(8, 4, 96, 160, 3) (8, ")
