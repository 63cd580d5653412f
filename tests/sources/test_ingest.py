import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from sources.samples import facts, folder, noise

import batchwell as bw

MANY = [f"{name}/{n:02}.jpg" for name in ("cat", "dog") for n in range(20)]


@pytest.fixture
def pets(tmp_path):
    return folder(tmp_path / "pets", *MANY)


@pytest.fixture
def dest(tmp_path):
    return tmp_path / "pets.well"


def test_files_go_in_byte_for_byte_as_one_commit(pets, dest):
    dataset = bw.ingest(pets, dest, message="Pets")
    assert (dataset.added, dataset.skipped) == (40, [])
    stored = bw.open(dest)
    assert facts(stored) == {"path": MANY, "label": [0] * 20 + [1] * 20, "classes": ["cat", "dog"]}
    assert stored["image"].raw(slice(None)) == [(pets / name).read_bytes() for name in MANY]
    assert [(v.version, v.message) for v in stored.log()] == [(1, "Pets"), (0, "Create")]


def test_a_label_file_ingests_as_it_reads(pets, dest):
    (pets / "labels.csv").write_text("path,label,age\ndog/03.jpg,9,1.5\ncat/00.jpg,4,2\n")
    assert facts(bw.ingest(pets, dest, labels="labels.csv")) == {
        "path": ["dog/03.jpg", "cat/00.jpg"],
        "label": [9, 4],
        "age": [1.5, 2.0],
    }


def test_unusual_images_read_right(tmp_path, dest):
    root = folder(tmp_path / "odd", "./")
    picture, deep = noise("x"), np.arange(384, dtype=np.uint16).reshape(16, 24) * 170
    exif = Image.Exif()
    exif[274] = 6
    picture.convert("L").save(root / "gray.jpg")
    picture.convert("CMYK").save(root / "cmyk.jpg")
    picture.save(root / "progressive.jpg", progressive=True)
    picture.save(root / "rotated.jpg", exif=exif)
    picture.convert("P").save(root / "palette.png")
    picture.convert("RGBA").save(root / "alpha.png")
    picture.save(root / "png.JPEG", "png")
    Image.fromarray(deep).save(root / "deep.png")

    def pillow(name, mode):
        with Image.open(root / name) as image:
            return np.asarray(image.convert(mode))

    expected = {
        name: pillow(name, "RGB") for name in ("cmyk.jpg", "progressive.jpg", "palette.png")
    }
    expected |= {
        "gray.jpg": pillow("gray.jpg", "L"),
        "rotated.jpg": np.rot90(pillow("rotated.jpg", "RGB"), -1),
        "alpha.png": np.asarray(picture.convert("RGBA")),
        "png.JPEG": np.asarray(picture),
        "deep.png": deep,
    }
    for view in bw.source(root), bw.ingest(root, dest):
        np.testing.assert_equal({row["path"]: row["image"] for row in view}, expected)


def huge_png():
    out = io.BytesIO()
    Image.new("L", (1, 1)).save(out, "png")
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + out.getvalue()[24:29]
    return (
        out.getvalue()[:12] + header + struct.pack(">I", zlib.crc32(header)) + out.getvalue()[33:]
    )


FAULTS = {
    "cannot be decoded": lambda file: file.write_bytes(file.read_bytes()[:-60]),
    "is empty": lambda file: file.write_bytes(b""),
    "is not an image": lambda file: file.write_text("<html>Not found</html>"),
    "past the limit": lambda file: file.write_bytes(huge_png()),
    "No such file": lambda file: (file.unlink(), file.symlink_to("gone.jpg")),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_image_stops_the_ingest_and_a_retry_works(pets, dest, cause):
    FAULTS[cause](pets / "dog/17.jpg")
    with pytest.raises(bw.DataError, match=rf"dog/17\.jpg.*{cause}.*skip_bad"):
        bw.ingest(pets, dest)
    with pytest.raises(bw.NotFoundError):
        bw.open(dest)
    (pets / "dog/17.jpg").unlink()
    dataset = bw.ingest(pets, dest)
    assert (len(dataset), dataset.version) == (39, 1)


def test_a_listed_image_that_is_missing_is_named(pets, dest):
    (pets / "list.txt").write_text("cat/00.jpg 0\ncat/gone.jpg 1\n")
    with pytest.raises(bw.DataError, match=r"cat/gone\.jpg.*No such file"):
        bw.ingest(pets, dest, labels="list.txt")


def test_skip_bad_leaves_out_and_lists_only_the_bad(pets, dest, caplog):
    causes = dict(zip([0, 15, 16, 17, 39], FAULTS, strict=True))
    for row, cause in causes.items():
        FAULTS[cause](pets / MANY[row])
    dataset = bw.ingest(pets, dest, skip_bad=True)
    assert [(bad.row, bad.path) for bad in dataset.skipped] == [(row, MANY[row]) for row in causes]
    assert all(causes[bad.row] in bad.reason for bad in dataset.skipped)
    assert all(MANY[row] in caplog.text for row in causes)
    good = [name for row, name in enumerate(MANY) if row not in causes]
    assert facts(dataset)["path"] == good
    assert facts(dataset)["label"] == [0] * 16 + [1] * 19
    assert dataset["image"].raw(slice(None)) == [(pets / name).read_bytes() for name in good]


def test_skipping_every_row_replaces_nothing(pets, dest):
    bw.ingest(pets, dest)
    for name in MANY:
        (pets / name).write_bytes(b"")
    with pytest.raises(bw.DataError, match="All 40 rows are bad"):
        bw.ingest(pets, dest, skip_bad=True, if_exists="replace")
    assert (bw.open(dest).version, len(bw.open(dest))) == (1, 40)


def test_an_existing_dataset_changes_only_when_asked_and_keeps_its_history(pets, dest, tmp_path):
    bw.ingest(pets, dest)
    other = folder(tmp_path / "other", "a.jpg")
    with pytest.raises(bw.ExistsError, match="append or replace"):
        bw.ingest(other, dest)
    with pytest.raises(bw.OptionError, match="if_exists"):
        bw.ingest(other, dest, if_exists="overwrite")
    dataset = bw.ingest(other, dest, if_exists="replace")
    assert (dataset.version, facts(dataset)) == (2, {"path": ["a.jpg"]})
    assert facts(bw.open(dest, 1))["path"] == MANY


@pytest.mark.parametrize("if_exists", ["error", "append", "replace"])
def test_a_folder_of_other_files_is_never_the_dest(pets, if_exists):
    with pytest.raises(bw.ExistsError, match="other files"):
        bw.ingest(pets, pets, if_exists=if_exists)


def test_an_append_never_renumbers(pets, dest, tmp_path):
    bw.ingest(pets, dest, if_exists="append")
    more = folder(tmp_path / "more", "ant/a.jpg", "dog/b.jpg")
    with pytest.raises(bw.OptionError, match="an append cannot"):
        bw.ingest(more, dest, classes=["ant", "cat", "dog"], if_exists="append")
    found = facts(bw.ingest(more, dest, if_exists="append"))
    assert found["classes"] == ["cat", "dog", "ant"]
    assert found["label"] == [0] * 20 + [1] * 20 + [2, 1]
    classes = ["cat", "dog", "ant", "yak", "bee"]
    found = facts(bw.ingest(more, dest, classes=classes, if_exists="append"))
    assert (found["classes"], found["label"][-2:]) == (classes, [2, 1])


def test_fixed_classes_refuse_a_new_name_even_when_skipping(pets, dest, tmp_path):
    bw.ingest(pets, dest, classes=["dog", "cat"])
    more = folder(tmp_path / "more", "ant/a.jpg", "dog/b.jpg")
    with pytest.raises(bw.DataError, match=r"ant/a\.jpg.*'ant' is not a class"):
        bw.ingest(more, dest, if_exists="append", skip_bad=True)
    assert bw.open(dest).version == 1


def test_an_append_needs_the_same_columns(pets, dest):
    bw.ingest(pets, dest)
    with pytest.raises(bw.DataError, match="image, label, path, and the source has image, path"):
        bw.ingest(pets / "cat", dest, if_exists="append")


@pytest.mark.parametrize("made", [[], ["copy/"], ["copy/data/"]])
def test_a_dest_inside_the_source_is_not_data(pets, made):
    clean = facts(bw.source(pets))
    folder(pets, *made)
    assert facts(bw.ingest(pets, pets / "copy")) == clean
    assert facts(bw.ingest(pets, pets / "copy", if_exists="replace")) == clean


def test_a_lossy_copy_is_made_once(tmp_path, dest):
    root = folder(tmp_path / "big", "a.png", "b.jpg", size=(200, 100))
    lossy = bw.ingest(root, dest, max_side=50)
    assert lossy.schema["image"] == bw.Image("jpeg", 90, max_side=50)
    assert [(lossy["image"].pil(row).format, lossy[row]["image"].shape) for row in (0, 1)] == [
        ("JPEG", (25, 50, 3))
    ] * 2
    files = lossy["image"].raw([0, 1])
    assert bw.ingest(dest, tmp_path / "copy")["image"].raw([0, 1]) == files
    assert bw.ingest(root, dest, if_exists="append")["image"].raw([2, 3]) == files
    with pytest.raises(bw.OptionError, match="an append cannot"):
        bw.ingest(root, dest, max_side=60, if_exists="append")


def test_quality_alone_keeps_the_size(pets, dest):
    dataset = bw.ingest(pets, dest, quality=10)
    assert dataset[0]["image"].shape == (16, 24, 3)
    assert len(dataset["image"].raw(0)) < (pets / MANY[0]).stat().st_size


def test_views_and_sources_are_copied(pets, dest, tmp_path):
    view = bw.ingest(pets, dest)[[30, 2]]
    expected = {"path": [MANY[30], MANY[2]], "label": [1, 0], "classes": ["cat", "dog"]}
    for name, source in {"view": view, "source": view.source}.items():
        copy = bw.ingest(source, tmp_path / name)
        assert facts(copy) == expected
        assert copy["image"].raw(0) == (pets / MANY[30]).read_bytes()
    with pytest.raises(bw.OptionError, match="classes goes with a folder"):
        bw.ingest(view, tmp_path / "other", classes=["dog", "cat"])
