"""Exported databases, read by the native Data layer of real Caffe."""

import io

import numpy as np
import pytest
from PIL import Image

import batchwell as bw

FORWARD = """
import caffe, numpy
net = caffe.Net("net.prototxt", caffe.TEST)  # Its blobs last only as long as it does.
numpy.savez("batch", **net.forward())
"""
NET = """
layer { name: "in" type: "Data" top: "data" top: "label"
        data_param { source: "exported" backend: LMDB batch_size: %d } }
"""


def native_batch(caffe, tmp_path, column, values, **options):
    """The data that Caffe reads from an export of `values`, once it has got their labels right."""
    labels = list(range(-1, len(values) - 1))
    dataset = bw.create("ds", {"data": column, "label": bw.Label()})
    with dataset.write() as writer:
        writer.extend({"data": values, "label": labels})
    dataset.export("exported", format="lmdb", **options)
    (tmp_path / "net.prototxt").write_text(NET % len(values))
    caffe.run(FORWARD)
    batch = np.load("batch.npz")
    assert batch["label"].tolist() == labels
    return batch["data"]


def saved(image, format, orientation=1):
    file, exif = io.BytesIO(), Image.Exif()
    exif[274] = orientation
    image.save(file, format, exif=exif, quality=100)
    return file.getvalue()


@pytest.mark.parametrize("gray", [False, True])
@pytest.mark.parametrize("encoded", [False, True])
def test_caffe_sees_every_kind_of_image_upright_and_in_bgr(caffe, tmp_path, encoded, gray):
    rows, columns = np.mgrid[:32, :48]
    rgb = Image.fromarray(np.dstack([rows * 4 + 120, columns * 3, rows + 40]).astype(np.uint8))
    on_its_side, palette = rgb.transpose(Image.Transpose.ROTATE_90), rgb.quantize()
    exact = [
        (saved(rgb, "png"), rgb),
        (saved(on_its_side, "png", orientation=6), rgb),
        (saved(rgb.convert("RGBA"), "png"), rgb),
        (saved(rgb.convert("L"), "png"), rgb.convert("L")),
        (saved(palette, "png"), palette),
        (saved(rgb, "bmp"), rgb),
        (np.array(rgb), rgb),
        (np.array(rgb, np.uint16) * 257, rgb),
    ]
    lossy = [
        (saved(rgb, "jpeg"), rgb),
        (saved(on_its_side, "jpeg", orientation=6), rgb),
        (saved(rgb.convert("CMYK"), "jpeg"), rgb),
    ]
    files, shown = zip(*exact, *lossy, strict=True)
    data = native_batch(caffe, tmp_path, bw.Image(), files, encoded=encoded, gray=gray)
    wanted = np.array([np.atleast_3d(image.convert("L" if gray else "RGB")) for image in shown])
    errors = np.abs(data - wanted.transpose(0, 3, 1, 2)[:, ::-1]).max(axis=(1, 2, 3))
    assert errors[: len(exact)].max() <= gray  # Pillow and OpenCV round gray differently.
    assert errors[len(exact) :].max() <= 10


@pytest.mark.parametrize(
    ("dtype", "shape", "in_caffe"), [("float32", (5,), (5, 1, 1)), ("uint8", (4, 2, 3), (4, 2, 3))]
)
def test_caffe_reads_arrays_as_they_were(caffe, tmp_path, dtype, shape, in_caffe):
    values = (np.random.default_rng(0).random((3, *shape)) * 255).astype(dtype)
    data = native_batch(caffe, tmp_path, bw.Array(dtype, shape), values)
    assert np.array_equal(data, values.reshape(3, *in_caffe))
