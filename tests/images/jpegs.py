"""Makes JPEG files of every kind, and decodes them both ways."""

import io
import struct
from unittest import mock

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

import batchwell as bw
from batchwell.store.images import planes
from batchwell.store.native.scratch import Scratch

WINDOWED = ["gray", "444", "422", "420", "440"]
DQT, SOF0, SOF1, DHT, SOS = (bytes([0xFF, marker]) for marker in (0xDB, 0xC0, 0xC1, 0xC4, 0xDA))


def picture(rng, height, width, content="photo"):
    if content == "flat":
        return np.full((height, width, 3), rng.integers(256, size=3), np.uint8)
    noise = rng.integers(256, size=(height, width, 3), dtype=np.uint8)
    if content == "noise":
        return noise
    if content == "muted":
        return noise // 2 + 64
    if content == "harsh":
        return noise // 128 * 255
    smooth = cv2.resize(noise[::12, ::12], (width, height), interpolation=cv2.INTER_CUBIC)
    return cv2.add(smooth, noise // 16)


def jpeg(pixels, sampling="420", quality=85, *, optimise=False, restart=0, progressive=False):
    """Through OpenCV, since Pillow cannot write every sampling."""
    options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_OPTIMIZE, optimise]
    options += [cv2.IMWRITE_JPEG_RST_INTERVAL, restart, cv2.IMWRITE_JPEG_PROGRESSIVE, progressive]
    if sampling == "gray":
        pixels = pixels[..., 0]
    else:
        factor = getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{sampling}")
        options += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, factor]
    return cv2.imencode(".jpg", pixels, list(map(int, options)))[1].tobytes()


def any_jpeg(rng, height, width, sampling=None, *, progressive=False):
    pixels = picture(rng, height, width, rng.choice(["photo", "noise", "harsh", "flat"]))
    return jpeg(
        pixels,
        sampling or rng.choice(WINDOWED),
        rng.choice([1, 100, *rng.integers(1, 101, 4)]),
        optimise=rng.random() < 0.5,
        restart=0 if progressive else rng.choice([0, 0, 0, 1, 2, 7, 100]),
        progressive=progressive,
    )


def saved(image, format="jpeg", **options):
    out = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(out, format, **options)
    return out.getvalue()


def segment(marker, body):
    return bytes([0xFF, marker]) + struct.pack(">H", len(body) + 2) + body


def turned(file, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = int(orientation)
    return file[:2] + segment(0xE1, exif.tobytes()) + file[2:]


def by_pillow(file):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB"))


def cells_of(*files):
    return bw.Image().encode(files)


def any_window(rng, height, width):
    """((top, height), (left, width)), which often touches an edge or just misses one."""

    def span(side):
        places = np.clip(
            [0, 0, 1, side - 2, side - 1, side - 1, *rng.integers(side, size=6)], 0, None
        )
        first, last = sorted(np.minimum(rng.choice(places, 2, replace=False), side - 1))
        return first, last + 1 - first

    return span(height), span(width)


def cut(pixels, window):
    (top, height), (left, width) = window
    return pixels[top : top + height, left : left + width]


class DirtyScratch(Scratch):
    """Hands out junk, so that nothing can rely on what an earlier decode left."""

    def take(self, name, items, dtype=np.uint8):
        buffer = super().take(name, items, dtype)
        if buffer.dtype == np.uint8:
            buffer[:] = 0xA5
        elif name == "decoder":  # All but its rows of coefficients, which take 9 MB.
            buffer.view(np.uint8)[buffer.dtype.fields["steps"][1] : buffer.dtype.itemsize] = 0xA5
        return buffer


def _raise(i, error):
    raise error


def decode(cells, windows, scratch=DirtyScratch()):  # noqa: B008 (shared, as in a producer)
    """Each cell's window as RGB, and how many of them took a full decode."""
    with mock.patch.object(planes, "_decode_other", wraps=planes._decode_other) as whole:
        images = planes.decode(cells, np.array(windows, np.int64), scratch, "image", _raise)
    results = []
    for start, layout, window in zip(images.starts, images.facts, windows, strict=True):
        (top, height), (left, width) = window
        at, plane = start + top * layout["pitch"] + left, layout["plane"] * (layout["channels"] > 1)
        strides = (layout["pitch"], 1, plane)
        results.append(np.ndarray((height, width, 3), np.uint8, images.data, at, strides).copy())
    return results, whole.call_count


def check(rng, file, *, windowed=True, windows=None):
    expected = by_pillow(file)
    height, width, _ = expected.shape
    if windows is None:
        windows = [((0, height), (0, width)), *(any_window(rng, height, width) for _ in range(7))]
    results, full_decodes = decode(cells_of(file).take(np.zeros(len(windows), int)), windows)
    assert full_decodes == (0 if windowed else len(windows))
    for result, window in zip(results, windows, strict=True):
        assert np.array_equal(result, cut(expected, window)), (expected.shape, window)
