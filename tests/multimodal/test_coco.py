"""COCO detection JSON as a source."""

import json
import pickle

import numpy as np
import pytest
from PIL import Image

import batchwell as bw
from batchwell.store.sources.coco import Coco

CROWD_ID = 900100000139


@pytest.fixture
def document():
    return {
        "info": {},
        "images": [
            {"id": 42, "file_name": "a.jpg", "width": 40, "height": 30},
            {"id": "7", "file_name": "no boxes.png", "width": 8, "height": 9},
            {"id": 9, "file_name": "sub\\c.jpg", "width": 20.0, "height": 50},
        ],
        "annotations": [
            {"id": 5, "image_id": 9, "category_id": 90, "bbox": [1, 2, 3, 4.5], "area": 7},
            {"id": CROWD_ID, "image_id": 42, "category_id": 3, "bbox": [0, 0, 5, 6], "iscrowd": 1},
            {"id": 1, "image_id": "9", "category_id": 3, "bbox": [5, 5, 0, 1], "segmentation": []},
        ],
        "categories": [
            {"id": 90, "name": "ant "},
            {"id": 3, "name": "car"},
            {"id": 4, "name": "x"},
        ],
    }


@pytest.fixture
def coco(tmp_path, document):
    """Opens the document as it then stands."""
    (tmp_path / "sub").mkdir()
    for name, size in {"a.jpg": (40, 30), "no boxes.png": (8, 9), "sub/c.jpg": (20, 50)}.items():
        Image.new("RGB", size).save(tmp_path / name)

    def opened(text=None, fixed=None):
        (tmp_path / "all.json").write_text(text or json.dumps(document), "utf-8-sig")
        return Coco(tmp_path / "all.json", tmp_path, fixed)

    return opened


def test_ids_and_images_without_boxes_are_kept(coco, tmp_path):
    ds = bw.ingest(pickle.loads(pickle.dumps(coco())), "memory://")
    assert ds["image_id"][:].tolist() == [42, 7, 9]
    assert ds["path"][:] == ["a.jpg", "no boxes.png", "sub/c.jpg"]
    assert ds["image"].raw(2) == (tmp_path / "sub/c.jpg").read_bytes()
    assert ds.schema["boxes"].names == ["car", "x", "ant"]
    first, empty, last = ({k: a.tolist() for k, a in row.items()} for row in ds["boxes"])
    assert (first["id"], first["iscrowd"], first["area"]) == ([CROWD_ID], [1], [30])
    assert empty["boxes"] == []
    assert last == {
        "boxes": [[1, 2, 4, 6.5], [5, 5, 5, 6]],
        "labels": [2, 0],
        "category_id": [90, 3],
        "id": [5, 1],
        "iscrowd": [0, 0],
        "area": [7, 0],
    }
    in_place, stored = (list(bw.Loader(data, 2, ragged=["image"])) for data in (coco(), ds))
    np.testing.assert_equal(in_place, stored)


def test_classes_fix_the_numbering(coco):
    rows = bw.ingest(coco(fixed=bw.Label(["background", "ant", "car"])), "memory://")["boxes"]
    assert rows[2]["labels"].tolist() == [1, 2]
    with pytest.raises(bw.DataError, match=r"'ant' is not one of classes.*'ants'"):
        coco(fixed=bw.Label(["ants", "car"]))


def test_categories_with_one_name_stay_apart(coco, document):
    document["categories"][2]["name"] = "car"
    assert coco().schema["boxes"].names == ["car (3)", "car (4)", "ant"]


def test_a_test_set_needs_no_annotations_or_sizes_and_may_have_text_ids(coco, document):
    del document["annotations"]
    document["images"] = [{"id": "007", "file_name": "a.jpg"}]
    row = bw.ingest(coco(), "memory://")[0]
    assert (row["image_id"], len(row["boxes"]["boxes"])) == ("007", 0)


@pytest.mark.parametrize(
    ("listed", "change", "message"),
    [
        ("annotations", {"image_id": 8}, r"annotations\[1\].*image_id 8, which is not among"),
        ("annotations", {"category_id": 8}, r"annotations\[1\].*category_id 8"),
        ("annotations", {"bbox": [0, 0, -1, 1]}, r"annotations\[1\].bbox\[2\]"),
        ("annotations", {"bbox": [0, np.nan, 1, 1]}, r"annotations\[1\].bbox\[1\]"),
        ("annotations", {"bbox": [0, 0, 1]}, r"annotations\[1\].bbox"),
        ("images", {"id": 42}, "Two images have the id 42"),
        ("images", {"file_name": "../b.png"}, r"images\[1\].*outside"),
        ("images", {"file_name": None}, r"images\[1\].file_name"),
        ("categories", {"id": 4}, "Two categories have the id 4"),
    ],
)
def test_a_fault_is_named_by_file_and_place(coco, document, listed, change, message):
    document[listed][1] |= change
    with pytest.raises(bw.DataError, match=f"all.json.*{message}"):
        coco()


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"images": [\n}', "line 2"), ("[]", "object"), ("{}", "images"), ('{"a":' * 999, "JSON")],
    ids=range(4),
)
def test_other_json_is_refused(coco, text, message):
    with pytest.raises(bw.DataError, match=f"all.json is not COCO.*{message}"):
        coco(text)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"width": 16}, "no boxes.png is 8 wide and 9 high, and all.json says 16 and 9"),
        ({"file_name": "gone.png"}, "gone.png cannot be read"),
    ],
)
def test_a_wrong_size_or_a_missing_file_is_a_bad_image(coco, document, change, message):
    document["images"][1] |= change
    with pytest.raises(bw.DataError, match=message):
        bw.ingest(coco(), "memory://")
    with pytest.raises(bw.DataError, match=message):
        list(bw.Loader(coco(), 1))
    assert bw.ingest(coco(), "memory://", skip_bad=True)["image_id"][:].tolist() == [42, 9]


def test_sizes_are_those_of_the_upright_image(coco, document, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (40, 30)).save(tmp_path / "a.jpg", exif=exif)
    with pytest.raises(bw.DataError, match="EXIF orientation"):
        bw.ingest(coco(), "memory://")
    document["images"][0] |= {"width": 30, "height": 40}
    assert bw.ingest(coco(), "memory://")["image"][0].shape == (40, 30, 3)
