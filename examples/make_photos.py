"""Writes class folders of generated JPEGs, for trying batchwell without data of your own."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

# Stripes at these angles. A flip leaves each class as it is.
CLASSES = {"columns": [0], "rows": [90], "grid": [0, 90], "diamonds": [45, 135]}

rng = np.random.default_rng(0)
for name, angles in CLASSES.items():
    folder = Path(sys.argv[1], name)
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(200):
        y, x = np.indices(rng.integers(160, 240, 2))
        turns, period = np.radians(angles) + rng.normal(0, 0.08), rng.uniform(3, 6)
        pattern = np.mean([np.sin((x * np.cos(t) + y * np.sin(t)) / period) for t in turns], 0)
        pixels = rng.uniform(80, 176, 3) + pattern[..., None] * rng.uniform(40, 80, 3)
        pixels += rng.normal(0, 8, pixels.shape)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{number:03}.jpg")
