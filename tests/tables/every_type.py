"""A source with a column of each type, and ways to compare and store tables."""

import io
import wave
from datetime import datetime

import numpy as np
from sources.samples import noise

import batchwell as bw
from batchwell.store.sources import open_source


def table(data, **options):
    return bw.View(open_source(data, **options))


def picture(name, format="jpeg"):
    noise(name).save(file := io.BytesIO(), format)
    return file.getvalue()


def sound():
    with wave.open(file := io.BytesIO(), "wb") as out:
        out.setparams((1, 2, 8000, 0, "NONE", ""))
        out.writeframes(np.arange(800, dtype="<i2").tobytes())
    return file.getvalue()


def film():
    import av

    with av.open(file := io.BytesIO(), "w", "mp4") as out:
        stream = out.add_stream("mpeg4", 10, width=32, height=32)
        for name in "abc":
            out.mux(stream.encode(av.VideoFrame.from_image(noise(name, (32, 32)))))
        out.mux(stream.encode())
    return file.getvalue()


def every_type():
    """Three rows, of which the middle one is null."""
    boxes = {"boxes": [[0.1, 0, 4, 5]], "labels": ["b"]}
    columns = {
        "image": (bw.Image(), picture("a"), picture("b", "png")),
        "label": (bw.Label(["zebra", "unused", "ant"]), "ant", "zebra"),
        "number": (bw.Label(grow=False), -3, 7),
        "big": (bw.Array("uint64"), 2**64 - 1, 0),
        "long": (bw.Array("int64"), -(2**63), 2**53 + 1),
        "real": (bw.Array("float32"), np.nan, -0.1),
        "half": (bw.Array("float16"), 0.1, np.inf),
        "flag": (bw.Array("bool"), True, False),
        "grid": (bw.Array("int16", (2, 2)), [[1, 2], [3, 4]], [[5, 6], [7, 8]]),
        "ragged": (bw.Array("int8", (None, None)), [[1, 2, 3]], [[4], [5]]),
        "wide": (bw.Array("bool", (2, None)), [[True], [False]], [[], []]),
        "vector": (bw.Embedding(3), [1, 2, 3], [0.1, 0.2, 0.3]),
        "cloud": (bw.Points(), [], [[1, 2, 3], [4, 5, 6]]),
        "text": (bw.Text(chunk_bytes=999), "", "héllo"),
        "when": (bw.Timestamp("s"), datetime(1, 1, 1), datetime(2024, 5, 1, 12)),
        "exact": (bw.Timestamp(), "2024-05-01T12:00:00.123456789Z", "1970-01-01"),
        "json": (bw.Json(), {"a": [1, None, 2**70]}, "-text"),
        "bytes": (bw.Bytes(), b"", b"\0\xff"),
        "mask": (bw.Mask(), np.eye(3, dtype=int), np.ones((2, 4), int)),
        "boxes": (bw.Boxes(["b", "a"]), boxes, {"boxes": [], "labels": []}),
        "audio": (bw.Audio(), sound(), sound()),
        "video": (bw.Video(), film(), film()),
    }
    values = {name: [first, None, last] for name, (_, first, last) in columns.items()}
    return table(values, schema={name: column[0] for name, column in columns.items()})


def contents(view):
    files = bw.Image | bw.Audio | bw.Video
    return {
        name: view[name].raw(slice(None)) if isinstance(kind, files) else list(view[name])
        for name, kind in view.schema.items()
    }


def assert_same(view, other):
    assert dict(view.schema) == dict(other.schema)
    np.testing.assert_equal(contents(view), contents(other))
