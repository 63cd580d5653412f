"""Small image folders, generated."""

import zlib

import numpy as np
from PIL import Image


def noise(name, size=(24, 16)):
    """A picture that only `name` gives."""
    rng = np.random.default_rng(zlib.crc32(name.encode(errors="surrogateescape")))
    return Image.fromarray(rng.integers(0, 256, (size[1], size[0], 3), np.uint8))


def folder(root, *names, size=(24, 16)):
    """Makes each name under `root`: an empty folder if it ends in a slash, or else an image."""
    for name in names:
        path = root / name
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            noise(name, size).save(path, "png" if name.endswith(".png") else "jpeg")
    return root


def facts(view):
    """Every column but the images as a list, and the class names."""
    columns = {name: list(view[name]) for name in view.schema if name != "image"}
    names = view.schema["label"].names if "label" in view.schema else None
    return columns | ({"classes": list(names)} if names else {})
