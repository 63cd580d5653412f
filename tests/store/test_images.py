"""Images as people have them, and files that only claim to be images."""

import io
import struct
import zlib

import cv2
import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageFile, ImageOps, ImageSequence

import batchwell as bw
from batchwell.store.images import pillow
from batchwell.store.images.limits import MAX_PIXELS


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(np.iinfo(dtype).max, size=shape).astype(dtype)


RGB = noise(24, 40, 3)
DEEP = noise(24, 40, 3, dtype=np.uint16)


def saved(image, format, **options):
    out = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(out, format, **options)
    return out.getvalue()


def opened(file):
    return Image.open(io.BytesIO(file))


def exif(orientation):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    return tags


def turned(array, orientation):
    """As Pillow turns each channel."""
    planes = [Image.fromarray(array[..., channel]) for channel in range(3)]
    for plane in planes:
        plane.info["exif"] = exif(orientation).tobytes()
    return np.dstack([np.asarray(ImageOps.exif_transpose(plane)) for plane in planes])


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def deep_png(orientation):
    file = cv2.imencode(".png", DEEP[..., ::-1])[1].tobytes()
    return file[:33] + png_chunk(b"eXIf", exif(orientation).tobytes()[6:]) + file[33:]


def deep_tiff(orientation):
    height, width, _ = DEEP.shape
    tags = {256: width, 257: height, 258: 16, 259: 1, 262: 2, 273: 8, 274: orientation}
    tags |= {277: 3, 278: height, 279: DEEP.nbytes}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    head = b"II*\0" + struct.pack("<I", 8 + DEEP.nbytes)
    return head + DEEP.tobytes() + struct.pack("<H", len(tags)) + entries + bytes(4)


def assert_holds(ds, expected):
    """Row 0 reads as `expected`, and the size that crops are planned from agrees."""
    np.testing.assert_array_equal(ds["x"][0], expected, strict=True)
    [facts] = ds.source.cells("x", np.array([0])).facts
    assert (facts["height"], facts["width"]) == expected.shape[:2]


@pytest.mark.parametrize("format", ["jpeg", "png", "webp", "bmp", "tiff", "gif", "ppm"])
def test_a_file_comes_back_byte_for_byte_whatever_its_name(stored, tmp_path, format):
    file, path = saved(RGB, format), tmp_path / "image.JPEG"
    path.write_bytes(file)
    ds = stored(bw.Image(), [path, str(path), file, bytearray(file), memoryview(file)])
    assert ds["x"].raw(slice(None)) == [file] * 5
    assert_holds(ds, np.asarray(opened(file).convert("RGB")))
    assert ds["x"].pil(0).size == (40, 24)


@pytest.mark.parametrize("size", [(1, 1), (5, 9), (70, 90)])
@pytest.mark.parametrize(
    ("dtype", "channels"),
    [
        *(("uint8", channels) for channels in [(), (2,), (3,), (4,)]),
        *(("uint16", channels) for channels in [(), (3,), (4,)]),
        ("int32", ()),
        ("float32", ()),
    ],
)
def test_pixels_are_stored_without_loss(stored, size, dtype, channels):
    array = (noise(*size, *channels, dtype=np.int32) - 2**30).astype(dtype)
    ds = stored(bw.Image(), [array])
    assert_holds(ds, array)
    assert_holds(stored(bw.Image(), [ds["x"].raw(0)]), array)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (Image.fromarray(RGB), RGB),
        (torch.tensor(RGB), RGB),
        (RGB[::-1, ::2], RGB[::-1, ::2]),
        (RGB[..., :1], RGB[..., 0]),
        (DEEP.astype(">u2"), DEEP),
        (Image.fromarray(RGB[..., 0] > 99), (RGB[..., 0] > 99) * np.uint8(255)),
    ],
)
def test_pixels_go_in_from_any_container(stored, given, expected):
    assert_holds(stored(bw.Image(), [given]), expected)


def test_a_generator_may_reuse_one_pil_image(stored):
    first, *rest = (Image.new("L", (4, 4), n) for n in range(40))
    frames = opened(saved(first, "tiff", save_all=True, append_images=rest))
    ds = stored(bw.Image(), ImageSequence.Iterator(frames))
    assert [image[0, 0] for image in ds["x"]] == list(range(40))


@pytest.mark.parametrize(
    ("mode", "format", "options", "read_as"),
    [
        ("L", "jpeg", {}, "L"),
        ("CMYK", "jpeg", {}, "RGB"),
        ("RGB", "jpeg", {"progressive": True}, "RGB"),
        ("RGB", "jpeg", {"exif": b"Exif\0\0not a TIFF header", "dpi": (72, 72)}, "RGB"),
        ("RGB", "png", {"exif": b"Exif\0\0II*\0"}, "RGB"),
        ("RGB", "jpeg", {"exif": exif(9)}, "RGB"),
        ("P", "png", {}, "RGB"),
        ("P", "png", {"transparency": 0}, "RGBA"),
        ("LA", "png", {}, "LA"),
        ("RGBA", "png", {}, "RGBA"),
        ("1", "png", {}, "L"),
    ],
)
def test_unusual_files_read_as_they_look(stored, mode, format, options, read_as):
    file = saved(Image.fromarray(RGB).convert(mode), format, **options)
    ds = stored(bw.Image(), [file])
    assert_holds(ds, np.asarray(opened(file).convert(read_as)))
    assert ds["x"].pil(0).mode == mode


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["jpeg", "png", "tiff", "webp"])
def test_a_rotated_image_is_upright_everywhere(stored, format, orientation):
    file = saved(RGB, format, exif=exif(orientation))
    expected = turned(np.asarray(opened(saved(RGB, format))), orientation)
    ds = stored(bw.Image(), [file])
    assert_holds(ds, expected)
    assert np.array_equal(ds["x"].pil(0), expected)
    assert pillow.examine(file, verify=False, keep_pixels=0)[0] == expected.shape[:2]
    for image in opened(file), ds["x"].pil(0):
        assert_holds(stored(bw.Image(), [image]), expected)
    assert_holds(stored(bw.Image(recode=True), [file]), expected)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("make", [deep_png, deep_tiff])
def test_16_bit_colour_keeps_its_depth_and_is_upright(stored, make, orientation):
    file, expected = make(orientation), turned(DEEP, orientation)
    assert_holds(stored(bw.Image(), [file]), expected)
    assert pillow.examine(file, verify=False, keep_pixels=0)[0] == expected.shape[:2]


def test_8_bit_scales_depth_and_drops_alpha():
    assert pillow.to_8_bit(np.array([[0, 257, 32896, 65535]], "u2")).tolist() == [[0, 1, 128, 255]]
    assert pillow.to_8_bit(np.array([[0, 0.2, 1]], "f4")).tolist() == [[0, 51, 255]]
    assert np.array_equal(pillow.to_8_bit(np.dstack([RGB, RGB[..., 0]])), RGB)
    assert np.array_equal(pillow.to_8_bit(RGB[..., :2]), RGB[..., 0])
    with pytest.raises(bw.DataError, match="scales to 8 bits"):
        pillow.to_8_bit(np.array([[2.0]], "f4"))


@pytest.mark.parametrize("format", ["jpeg", "webp"])
def test_a_named_format_applies_to_pixels_and_to_files_only_if_asked(stored, format):
    png, lossy = saved(RGB, "png"), saved(RGB, format, quality=70)
    assert stored(bw.Image(format, 70), [RGB, png])["x"].raw([0, 1]) == [lossy, png]
    assert stored(bw.Image(format, 70, recode=True), [png])["x"].raw(0) == lossy


@pytest.mark.parametrize(
    "column", [bw.Image(), bw.Image("jpeg", 90), bw.Image("webp", 90)], ids=repr
)
def test_pixels_too_wide_for_their_format_are_refused(stored, column):
    with pytest.raises(bw.DataError, match="cannot be saved"):
        stored(column, [np.zeros((1, 1_100_000, 3), np.uint16)])


def test_max_side_shrinks_and_never_enlarges(stored):
    ds = stored(bw.Image(max_side=20), [saved(RGB, "png"), RGB[:5, :7]])
    assert_holds(ds, np.asarray(Image.fromarray(RGB).resize((20, 12), Image.Resampling.BILINEAR)))
    assert np.array_equal(ds["x"][1], RGB[:5, :7])


BAD_FILES = {
    "empty": b"",
    "text": b"<html>Not found</html>",
    "postscript": saved(RGB, "eps"),
    "only a marker": b"\xff\xd8",
    "cut progressive": saved(RGB, "jpeg", progressive=True)[:-200],
    "cut deep png": deep_png(1)[:-200],
    **{f"cut {f}": saved(RGB, f)[:-200] for f in ["jpeg", "png", "webp", "bmp", "tiff", "gif"]},
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_refused_by_its_path(stored, tmp_path, name):
    (tmp_path / "bad.jpg").write_bytes(BAD_FILES[name])
    with pytest.raises(bw.DataError, match=r"row 1 of this write: .*bad\.jpg: The"):
        stored(bw.Image(), [RGB, tmp_path / "bad.jpg"], at=tmp_path / "ds")
    assert bw.open(tmp_path / "ds").version == 0


@pytest.mark.parametrize(
    "value",
    [
        *(3, "missing.jpg", RGB.tolist(), opened(BAD_FILES["cut png"])),
        *(RGB / 255, RGB.astype(int), RGB.transpose(2, 0, 1), RGB[:0], RGB[0, 0], RGB[None]),
        torch.ones(4, 4, requires_grad=True),
    ],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.parametrize("container", [list, iter])
def test_what_is_no_image_is_refused_by_row(stored, value, container):
    with pytest.raises(bw.DataError, match="Column 'x', row 1"):
        stored(bw.Image(), container([RGB, value]))


def claiming(format, side):
    """A small file whose header says that it is `side` pixels square."""
    file = saved(RGB, format)
    if format == "png":
        return (
            file[:8] + png_chunk(b"IHDR", struct.pack(">II", side, side) + file[24:29]) + file[33:]
        )
    at = file.index(b"\xff\xc0") + 5
    return file[:at] + struct.pack(">HH", side, side) + file[at + 4 :]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("format", ["png", "jpeg"])
def test_an_image_past_the_limit_is_refused_before_decoding(stored, monkeypatch, format):
    side = int(MAX_PIXELS**0.5) + 1
    file = claiming(format, side)
    values = (
        file,
        claiming(format, 60_000),
        opened(file),
        np.broadcast_to(RGB[0, 0], (side, side, 3)),
    )
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("It was decoded."))
    for value in values:
        with pytest.raises(bw.DataError, match="limit of 150,000,000 pixels"):
            stored(bw.Image(), [value])


def test_a_webp_gives_pillows_pixels_or_an_error_however_it_is_damaged():
    rng, outcomes = np.random.default_rng(0), set()
    for turn in range(150):
        pixels = rng.integers(256, size=(*rng.integers(1, 90, 2), 3), dtype=np.uint8)
        file = bytearray(saved(pixels, "webp", quality=80))
        file[rng.integers(len(file))] ^= turn % 3
        file = bytes(file if turn % 10 else file[:-5])
        try:
            [found] = bw.Image().decode(bw.Image().encode([file]))
        except bw.DataError:
            outcomes.add("refused")
        else:
            assert np.array_equal(found, Image.open(io.BytesIO(file)))
            outcomes.add("equal")
    assert outcomes == {"refused", "equal"}
