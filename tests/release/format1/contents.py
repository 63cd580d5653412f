"""What the stores in this folder hold, in plain Python and numpy. `make.py` wrote them from it.

Encoders change from one release to the next, so the files that went in are kept in files/.
"""

from collections import Counter, OrderedDict, namedtuple
from pathlib import Path
from typing import NamedTuple

import numpy as np

import batchwell as bw

HERE = Path(__file__).parent
FILES = HERE / "files"
FIRST_ROWS = 64
SAMPLE_RATE = 8000
CLASSES = [f"class number {number:03}" for number in range(70)]  # Too many to lie in an entry.

SCHEMA = {
    "image": bw.Image(),
    "mask": bw.Mask("uint16"),
    "video": bw.Video(),
    "audio": bw.Audio(),
    "label": bw.Label(CLASSES),
    "number": bw.Label(),
    "narrow": bw.Array("int64", chunk_bytes=48),  # Enough chunks for a page.
    "score": bw.Array("float32"),
    "flag": bw.Array("bool"),
    "grid": bw.Array("uint64", (2, 2)),
    "ragged": bw.Array("float16", (None, 2)),
    "embedding": bw.Embedding(4),
    "points": bw.Points(4),
    "boxes": bw.Boxes(["car", "bus"], fields={"score": "float32", "crowd": "bool"}),
    "cuboids": bw.Boxes(["car", "bus"], dimensions=3),
    "text": bw.Text(),
    "time": bw.Timestamp("ms"),
    "json": bw.Json(),
    "bytes": bw.Bytes(),
    "doomed": bw.Text(),
}


class Media(NamedTuple):
    """An image, a mask or a recording: what it shows, and the file that it came in, if any."""

    values: np.ndarray
    file: str | None = None
    options: dict | None = None
    """The encoder's."""
    error: float = 0
    """How far a lossy file is from `values`, on average."""

    @property
    def written(self):
        return FILES / self.file if self.file else self.values


def picture(height, width, channels=3, dtype="uint8"):
    """Steps that differ along each axis, so that a turn or a swap shows."""
    y, x, channel = np.indices((height, width, channels))
    pixels = (20 + y // 4 * 5 + x // 4 * 3 + channel * 25).astype(dtype)
    return pixels[..., 0] if channels == 1 else pixels


def _film(frames):
    return np.stack([picture(32, 48) + 12 * frame for frame in range(frames)])


def _sound(samples, channels):
    """Whole 16-bit steps, which a lossless codec keeps."""
    steps = np.arange(samples)[:, None] % 200 * 100 - 3000 * np.arange(1, channels + 1)
    return (steps / 2**15).astype("float32")


MEDIA = {
    "image": [
        Media(picture(72, 96), "baseline.jpg", {}, 2),
        Media(picture(40, 56), "restarts.jpg", {"subsampling": 0, "restart_marker_rows": 1}, 2),
        Media(picture(40, 24, 1), "gray.jpg", {}, 2),
        Media(picture(24, 40), "turned.jpg", {"orientation": 6}, 2),
        Media(picture(72, 80), "progressive.jpg", {"progressive": True}, 2),
        Media(picture(8, 12), "tiny.png"),
        Media(picture(70, 90), "large.png"),
        Media(picture(9, 7, 4), "alpha.png"),
        Media(picture(7, 9, 1, "uint16") * 257, "deep.png"),
        Media(picture(6, 10)),
        Media(picture(10, 6, 1)),
        Media(picture(66, 68)),
    ],
    "mask": [
        Media(picture(72, 96, 1, "uint16") // 40, "mask.png"),
        Media(picture(40, 56, 1, "uint16") // 30 * 1000),
        Media(np.arange(120, dtype="uint16").reshape(10, 12)),  # Too noisy for runs.
    ],
    "video": [
        Media(_film(6), "film.mp4", {"codec": "libx264"}, 4),
        Media(_film(8), "film.ts", {"codec": "libx264"}, 4),  # Scattered packets, so patches.
    ],
    "audio": [
        Media(_sound(300, 2), "sound.wav", {"codec": "pcm_s16le"}),
        Media(_sound(1500, 1), "sound.ogg", {"codec": "flac"}),
    ],
}


def row(id):
    """The row as it was appended, with each value as it reads. Every plain column has nulls."""
    count = id % 3
    corners = np.arange(count, dtype="float32")[:, None] + id / 4
    labels = np.arange(count) % 2
    plain = {
        "label": id * 11 % len(CLASSES),
        "number": id % 5 * 1000 - 2000,
        "narrow": np.int64(2**40 + id * id),
        "score": np.float32([np.nan, -np.inf][id] if id < 2 else id / 7),
        "flag": np.bool_(id % 3 == 0),
        "grid": np.array([[id, 2**64 - 1], [0, 2**53 + id]], "uint64"),
        "ragged": np.arange(2 * count, dtype="float16").reshape(count, 2) - np.float16(id / 2),
        "embedding": np.array([id, id * id % 17, id * 7 % 13, -1], "float32") / 4,
        "points": corners * np.float32([1, -1, 0.5, 2]),
        "boxes": {
            "boxes": corners + np.float32([0, 1, 5, 9]),
            "labels": labels,
            "score": corners[:, 0] / 32,
            "crowd": labels == 0,
        },
        "cuboids": {"boxes": corners + np.arange(7, dtype="float32"), "labels": 1 - labels},
        "text": ["", f"naïve 猫 {id}", f"lone \udce9 {id}"][count],
        "time": np.datetime64("1969-12-31T23:59:58", "ms") + np.timedelta64(id * 250, "ms"),
        "json": [f"row {id}", {"id": [id, None, 2**70]}, [0.5, True]][count],
        "bytes": bytes([0, 255, id]) * count,
        "doomed": "gone",
    }
    media = {name: cells[id] if id < len(cells) else None for name, cells in MEDIA.items()}
    return media | {
        name: None if id % 23 == 4 + at else value for at, (name, value) in enumerate(plain.items())
    }


# Each is enough separate ranges for a stored level of its map.
UPDATES = {id: {"score": np.float32(-id)} for id in range(2, 42, 2)}
UPDATES |= {1: {"text": None}, 20: {"image": MEDIA["image"][5]}}
DELETED = list(range(25, FIRST_ROWS, 2))
ON_BRANCH = {3: {"label": 69}, 24: {"embedding": np.float32([9, 9, 9, 9])}}
ON_MAIN = {3: {"number": 7}, 6: {"label": 0}}
BRANCH_ID, MAIN_ID = FIRST_ROWS + 1, FIRST_ROWS + 2  # The first went to a row that gc erased.
AFTER_INDEX = {8: {"embedding": np.float32([-5, 0, 1, 2])}, 9: {"narrow": np.int64(-1)}}
LAST_UPDATES, LAST_DELETED = {10: {"caption": "last"}}, [22]
VIEW_IDS, VIEW_COLUMNS = [40, 3, 3, 12, 0], ["caption", "label"]


def written(row):
    return {name: cell.written if isinstance(cell, Media) else cell for name, cell in row.items()}


def derive(dataset):
    kind = bw.Array("int64")
    return dataset.derive("double", lambda b: b["narrow"] * 2, inputs=["narrow"], type=kind)


def _changed(rows, updates=None, added=(), deleted=()):
    rows = rows | {id: _reshaped(row(id)) for id in added}
    kept = sorted(rows.keys() - deleted)
    return {id: rows[id] | (updates or {}).get(id, {}) for id in kept}


def _reshaped(row):
    return {{"text": "caption"}.get(name, name): row[name] for name in row if name != "doomed"}


def _derived(row):
    return row | {"double": None if row["narrow"] is None else row["narrow"] * 2}


def _versions():
    first = {id: row(id) for id in range(FIRST_ROWS)}
    edited = _changed(first, UPDATES, deleted=DELETED)
    reshaped = {id: _reshaped(row) for id, row in edited.items()}
    fix = _changed(reshaped, ON_BRANCH, [BRANCH_ID])
    merged = _changed(fix, ON_MAIN, [MAIN_ID])
    indexed = _changed({id: _derived(row) for id, row in merged.items()}, AFTER_INDEX)
    main = _changed(indexed, LAST_UPDATES, deleted=LAST_DELETED)
    names = "first", "edited", "fix", "merged", "indexed", "compacted", "main"
    return dict(zip(names, (first, edited, fix, merged, indexed, indexed, main), strict=True))


VERSIONS = _versions()
"""For each tag and branch, its rows by id."""


def loader(dataset):
    """The one whose state was saved, `LOADER_STEPS` into its second epoch."""
    return bw.Loader(dataset.filter("_id != 5"), 4, shuffle=True, seed=7, columns=["_id"])


LOADER_STEPS = 3
LOADED_FROM = "memory://format1"
"""A state names its dataset, and a folder's name would be that of one machine."""

Moments = namedtuple("Moments", "mean count")
DTYPES = [
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("float16", "float32", "float64", "complex64", "complex128"),
]
ODD_DTYPES = [
    "bfloat16",
    *(f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")),
]
"""numpy has them only through ml_dtypes."""
JAX_SEED = 42


def bits(dtype):
    """Six values, each with bytes of its own."""
    return np.arange(1, 1 + 6 * np.dtype(dtype).itemsize, dtype="uint8").view(dtype).reshape(2, 3)


def model(step):
    """Only the head changes with the step, and the decoder is tied to the encoder."""
    encoder = np.arange(600, dtype="float32").reshape(20, 30) / 8
    return OrderedDict(encoder=encoder, decoder=encoder, head=np.full((4, 5), step, "float16"))


def plain():
    return {
        "arrays": {dtype: bits(dtype) for dtype in DTYPES},
        "shapes": [np.array(True), np.empty((0, 3), "int8"), np.eye(3, dtype=bool)[:2].T],
        "numbers": (None, True, -(2**80), 2**53, 0.1, np.nan, -np.inf, 1 - 2j, np.float16(1.5)),
        "texts": ["naïve \udce9", b"\0\xff"],
        "sets": [{1, 2}, frozenset(["a"])],
        "keys": {3: "int", (1, "a"): "tuple", "tensor": "text"},
        "counts": Counter(cat=2),
        "moments": Moments(np.float32([1, 2]), 3),
    }


METRICS = {"loss": 0.25, "step": 2, "gradient": np.inf}
