"""The example of search by meaning, with the real DINOv2."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import batchwell as bw

EXAMPLES = Path(__file__).parents[3] / "examples"


def run(name, *args):
    online = os.environ | {"HF_HUB_OFFLINE": "0"}  # The first run downloads the model.
    return subprocess.check_output([sys.executable, EXAMPLES / name, *args], text=True, env=online)


def test_a_photos_neighbours_are_of_its_class_and_a_second_run_embeds_nothing(tmp_path):
    run("make_photos.py", tmp_path / "photos")
    for photo in tmp_path.glob("photos/*/*.jpg"):
        if int(photo.stem) >= 12:
            photo.unlink()
    arguments = "similar_images.py", tmp_path / "photos", tmp_path / "ds"
    assert run(*arguments).startswith("Embedded 48 of 48 photos.")
    assert run(*arguments).startswith("Embedded 0 of 48 photos.")
    ds = bw.open(tmp_path / "ds")
    nearest = [hits["label"][1] for hits in ds.search("embedding", ds["embedding"][:], k=2)]
    assert np.mean(nearest == ds["label"][:]) > 0.9
