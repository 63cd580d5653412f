"""Boxes keep their places, classes and fields together."""

import json

import numpy as np
import pytest

import batchwell as bw
from batchwell.store.columns import type_from_json

SCORED = bw.Boxes(["cat", "dog"], fields={"score": "float32", "id": "int64"})
ROW = {
    "boxes": [[0, 1, 2, 3], [4, 4, 4, 9.5]],
    "labels": ["dog", 0],
    "score": [1, 0],
    "id": [2**60, 1],
}


def dataset(kind, rows):
    ds = bw.create("memory://", {"boxes": kind})
    with ds.write() as w:
        w.extend({"boxes": rows})
    return ds


def of(*labels):
    return {"boxes": [[0, 0, 1, 1]] * len(labels), "labels": list(labels)}


def test_rows_read_as_dicts_of_arrays_and_may_be_empty():
    ds = dataset(SCORED, [ROW, {"boxes": []}, ROW])
    assert {key: array.tolist() for key, array in ds["boxes"][2].items()} == ROW | {
        "labels": [1, 0]
    }
    assert {key: (a.shape, a.dtype.name) for key, a in ds["boxes"][1].items()} == {
        "boxes": ((0, 4), "float32"),
        "labels": ((0,), "int64"),
        "id": ((0,), "int64"),
        "score": ((0,), "float32"),
    }
    cells = ds.source.cells("boxes", np.array([1, 2, 0]))
    assert SCORED.attribute("count", cells.facts).tolist() == [0, 2, 2]
    np.testing.assert_equal(SCORED.classes_of(cells), ([1, 1, 2, 2], [1, 0, 1, 0]))


def test_3d_boxes_have_a_centre_a_size_and_a_yaw():
    box, kind = [-1, 2, 3, 4, 2, 1.5, -3], bw.Boxes(dimensions=3)
    assert dataset(kind, [{"boxes": [box], "labels": [7]}])[0]["boxes"]["boxes"].tolist() == [box]
    with pytest.raises(bw.DataError, match="negative size"):
        dataset(kind, [{"boxes": [[0, 0, 0, 1, -1, 1, 0]], "labels": [7]}])


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"boxes": [[0, 0, 1, np.nan], [0, 0, 1, 1]]}, "finite"),
        ({"boxes": [[0, 0, 1, 1], [5, 0, 1, 1]]}, "ends before it starts"),
        ({"boxes": [0, 0, 1, 1]}, r"shape \(N, 4\)"),
        ({"labels": ["cat"]}, "'labels'.*each of 2 boxes"),
        ({"labels": "cat"}, "'labels'.*a value for each box"),
        ({"labels": ["cat", "cow"]}, "'cow' is not a class"),
        ({"labels": [0, 2]}, "2 is not a class"),
        ({"score": 0.5}, "'score'.*a value for each box"),
        ({"id": [0.5, 1]}, "'id'.*0.5 does not fit"),
        ({"scores": [1, 1]}, "Did you mean 'score'"),
    ],
)
def test_a_bad_row_is_refused_by_number(change, reason):
    with pytest.raises(bw.DataError, match=f"row 1.*{reason}"):
        dataset(SCORED, [ROW, ROW | change])


@pytest.mark.parametrize("row", [[[0, 0, 1, 1]], {}, {"boxes": [[0, 0, 1, 1]]}, of([1], [2, 3])])
def test_a_growing_column_refuses_what_is_no_row(row):
    with pytest.raises(bw.DataError, match="row 0"):
        dataset(bw.Boxes(), [row])


def test_classes_grow_and_keep_their_numbers():
    ds = dataset(bw.Boxes(), [of()])
    for rows in ([of("dog", "cat")], [of("ant", "dog")]):
        with ds.write() as w:
            w.extend({"boxes": rows})
    assert ds.schema["boxes"].names == ["cat", "dog", "ant"]
    assert [row["labels"].tolist() for row in ds["boxes"]] == [[], [1, 0], [2, 1]]
    assert ds.source.read("boxes", np.array([2]))[0]["labels"] == ["ant", "dog"]


def test_types_unite_by_class_name_and_only_with_the_same_fields():
    ours, theirs = bw.Boxes(["b"], grow=True), bw.Boxes(["a", "b"], grow=True)
    united = ours.united(theirs)
    assert (united.names, united.reads(ours), united.reads(theirs)) == (["b", "a"], True, False)
    assert bw.Boxes(["b"]).united(theirs) is None
    for other in (bw.Boxes(["b"], dimensions=3), bw.Boxes(["b"], fields={"s": "f4"}), bw.Label()):
        assert (ours.united(other), ours.reads(other)) == (None, False)


def test_a_generator_may_refill_its_arrays():
    def rows(row):
        for number in range(300):
            row["labels"][:] = number
            yield row

    ds = dataset(bw.Boxes(), rows({"boxes": np.ones((1, 4)), "labels": np.zeros(1, int)}))
    assert [row["labels"][0] for row in ds["boxes"]] == list(range(300))


@pytest.mark.parametrize("kind", [SCORED, bw.Boxes(), bw.Boxes(dimensions=3, grow=False)])
def test_the_type_survives_json(kind):
    copy = type_from_json(json.loads(json.dumps(kind.to_json(), sort_keys=True)))
    assert (copy, copy.box) == (kind, kind.box)


@pytest.mark.parametrize(
    "options",
    [{"dimensions": 4}, {"fields": ["a"]}, {"fields": {"labels": "i4"}}, {"fields": {"a": str}}],
)
def test_a_bad_option_is_refused(options):
    with pytest.raises(bw.OptionError):
        bw.Boxes(**options)


def test_branches_that_learn_different_classes_merge_by_name():
    ds = dataset(bw.Boxes(), [of("cat")])
    fix = ds.branch("fix")
    with fix.write() as w:
        w.update(0, {"boxes": of("dog", "cat")})
        w.extend({"boxes": [None, of("ant")]})
    with ds.write() as w:
        w.append({"boxes": of("bee")})
    ds.merge("fix")
    names = ds.schema["boxes"].names
    (batch,) = bw.Loader(ds, 9)
    found = [row and [names[label] for label in row["labels"]] for row in batch["boxes"]]
    assert sorted(found, key=str) == [None, ["ant"], ["bee"], ["dog", "cat"]]
