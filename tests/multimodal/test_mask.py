"""A mask keeps its class numbers, however it is written."""

import io
import json

import numpy as np
import pytest
from PIL import Image

import batchwell as bw
from batchwell.store.columns import type_from_json

BLOCKS = np.kron(np.arange(12, dtype=np.uint8).reshape(3, 4) * 20, np.ones((30, 25), np.uint8))
NOISE = np.random.default_rng(0).integers(0, 256, (90, 100), np.uint8)


def saved(image, format="png", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def paletted(pixels):
    image = Image.fromarray(pixels).convert("P")
    image.putpalette(np.random.default_rng(0).integers(0, 256, 768).tolist())
    return image


def dataset(masks, dtype="uint8"):
    ds = bw.create("memory://", {"mask": bw.Mask(dtype)})
    with ds.write() as w:
        w.extend({"mask": masks})
    return ds


@pytest.mark.parametrize("pixels", [BLOCKS, NOISE], ids=["blocks", "noise"])
def test_every_way_to_write_a_mask_reads_and_loads_its_numbers(pixels, tmp_path):
    (tmp_path / "a.png").write_bytes(saved(paletted(pixels), transparency=0))
    files = [saved(paletted(pixels), format) for format in ("png", "tiff", "bmp")]
    values = [*files, tmp_path / "a.png", paletted(pixels), pixels, pixels.astype(int).T.copy().T]
    ds = dataset(values)
    expected = np.stack([pixels] * len(values))
    np.testing.assert_array_equal(np.stack(ds["mask"][:]), expected, strict=True)
    np.testing.assert_array_equal(next(iter(bw.Loader(ds, 9)))["mask"], expected, strict=True)
    assert ds["mask"].raw([0, 1, 2]) == files
    np.testing.assert_array_equal(ds["mask"].pil(5), pixels)
    copy = bw.ingest(ds, "memory://")
    assert copy["mask"].raw(slice(None)) == ds["mask"].raw(slice(None))


@pytest.mark.parametrize("pixels", [BLOCKS, NOISE], ids=["blocks", "noise"])
def test_16_bits_are_kept_or_refused_and_never_wrapped(pixels):
    deep = pixels.astype(np.uint16) * 251
    for value in (deep, saved(Image.fromarray(deep))):
        ds = dataset([value], "uint16")
        np.testing.assert_array_equal(ds["mask"][0], deep, strict=True)
        np.testing.assert_array_equal(next(iter(bw.Loader(ds, 1)))["mask"][0], deep, strict=True)
        with pytest.raises(bw.DataError, match=r'bw.Mask\("uint16"\)'):
            dataset([value])


def test_bools_and_runs_longer_than_16_bits_read_back():
    flags = np.zeros((400, 500), bool)
    flags[-1, 7:] = True
    ds = dataset([flags, saved(Image.fromarray(flags))])
    np.testing.assert_array_equal(ds["mask"][:], [flags * 1] * 2)
    np.testing.assert_array_equal(next(iter(bw.Loader(ds, 2)))["mask"], [flags * 1] * 2)


def test_a_mask_is_upright_as_its_image_is():
    exif = Image.Exif()
    exif[0x0112] = 6
    ds = dataset([saved(paletted(BLOCKS), exif=exif)])
    np.testing.assert_array_equal(ds["mask"][0], np.rot90(BLOCKS, -1))
    facts = ds.source.facts("mask", np.array([0]))
    assert [ds.schema["mask"].attribute(name, facts)[0] for name in bw.Mask.attributes] == [100, 90]


def test_a_generator_may_refill_its_array():
    def masks(pixels):
        for value in range(40):
            pixels[:] = value
            yield pixels

    assert [m[0, 0] for m in dataset(masks(np.zeros((2, 2), int)))["mask"]] == list(range(40))


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (saved(Image.new("RGB", (4, 4))), "colours are no class numbers"),
        (Image.new("RGBA", (4, 4)), "colours are no class numbers"),
        (saved(Image.new("L", (4, 4)), "jpeg"), "saved as JPEG"),
        (saved(Image.new("L", (4, 4)), "tiff", compression="jpeg"), "saved as JPEG"),
        (saved(paletted(NOISE))[:2000], "truncated"),
        (np.zeros((4, 4, 3), np.uint8), r"shape \(4, 4, 3\)"),
        (np.zeros((4, 4)), "float64"),
        (np.zeros((0, 4), int), r"shape \(0, 4\)"),
        (np.full((4, 4), -1), "from -1 to -1"),
        ("missing.png", "missing.png cannot be read"),
        (5, "Expected a path"),
    ],
    ids=range(11),
)
def test_what_is_no_mask_is_refused_with_its_row_and_reason(value, reason):
    with pytest.raises(bw.DataError, match=f"row 1.*{reason}"):
        dataset([BLOCKS, value])


def test_the_type_survives_json_and_takes_two_dtypes():
    kind = bw.Mask(np.uint16)
    assert type_from_json(json.loads(json.dumps(kind.to_json()))) == kind
    with pytest.raises(bw.OptionError, match="dtype"):
        bw.Mask("float32")
