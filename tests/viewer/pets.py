"""Small datasets whose every value a test can work out."""

import io

import numpy as np
from PIL import Image

import batchwell as bw

MARKUP = "<img src=x onerror=alert(1)>"
NAMES = ["cat", "dog", MARKUP]


def turned_jpeg():
    """Upright it is 400 wide and 200 high, and red from x 100 to 200 and y 50 to 150."""
    pixels = np.zeros((200, 400, 3), np.uint8)
    pixels[50:150, 100:200, 0] = 255
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(pixels)).save(file, "jpeg", quality=95, exif=exif)
    return file.getvalue()


def pets(location):
    """Row i has the class i % 3, and rows 1, 5 and 9 another prediction. Version 1 is "v1".

    Version 3 relabels row 0 as a dog, deletes row 2 and adds row 12.
    """
    mask = np.zeros((200, 400), np.uint8)
    mask[50:150, 100:200] = 1
    schema = {
        "image": bw.Image(),
        "label": bw.Label(NAMES),
        "prediction": bw.Label(NAMES),
        "boxes": bw.Boxes(NAMES),
        "mask": bw.Mask(),
        "embedding": bw.Embedding(2),
        f"<b>{MARKUP}": bw.Json(),
    }
    rows = [
        {
            "image": turned_jpeg(),
            "label": i % 3,
            "prediction": (i + (i % 4 == 1)) % 3,
            "boxes": {"boxes": [[100, 50, 200, 150]], "labels": [i % 3]},
            "mask": mask,
            "embedding": [np.cos(i * i / 100), np.sin(i * i / 100)],
            f"<b>{MARKUP}": {MARKUP: MARKUP},
        }
        for i in range(13)
    ]
    ds = bw.create(location, schema)
    with ds.write(MARKUP) as w:
        for row in rows[:12]:
            w.append(row)
    ds.tag("v1")
    with ds.write("Tidy") as w:
        w.update(0, {"label": "dog"})
        w.delete([2])
        w.append(rows[12])
    ds.branch(MARKUP)
    return ds


def damage(folder, content, at=0):
    """Flips one stored byte of `content`."""
    [pack] = [p for p in folder.rglob("*") if p.is_file() and content in p.read_bytes()]
    data = bytearray(pack.read_bytes())
    data[data.index(content) + at] ^= 0xFF
    pack.chmod(0o644)
    pack.write_bytes(data)
