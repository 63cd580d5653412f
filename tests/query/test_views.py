import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
from query.tables import Lists, extended, ids, stored
from sources.samples import folder

import batchwell as bw
from batchwell import transforms as T


def numbers(values):
    return stored(n=(bw.Array("int64"), values))


@pytest.fixture
def pets():
    return stored(label=(bw.Label(["cat", "dog"]), [0, 1, 1]), path=(bw.Text(), ["a", "bb", "c"]))


@pytest.fixture
def wild():
    return stored(path=(bw.Text(), ["ddd", "e"]), label=(bw.Label(["fox", "cat"]), [0, 1]))


def names(view):
    return [view.schema["label"].names[number] for number in view["label"]]


def test_by_id_keeps_the_order_of_its_ids():
    view = numbers(range(10, 20))[[7, 2, 5, 3]]
    for given in ([5, 7, 5], np.array([5, 7, 5], np.uint8), pd.Series([5, 7, 5])):
        assert view.by_id(given)["n"][:].tolist() == [15, 17, 15]
    assert (ids(view.by_id(3)), ids(view.by_id([]))) == ([3], [])


@pytest.mark.parametrize(
    ("given", "problem"),
    [([2, 1, 99], "id 1. "), ([-1], "id -1"), ([2.0], "whole"), ([True], "whole"), ("2", "whole")],
)
def test_an_id_that_no_row_has_is_refused(given, problem):
    with pytest.raises(bw.RowError, match=problem):
        numbers(range(5))[2:].by_id(given)


def test_select_keeps_some_columns(pets):
    view = pickle.loads(pickle.dumps(pets.select(["path"])[1:]))
    assert (list(view), ids(view)) == ([{"path": "bb"}, {"path": "c"}], [1, 2])
    with pytest.raises(bw.ColumnError):
        view.filter("label == 0")
    with pytest.raises(bw.OptionError, match="list"):
        pets.select("path")


def test_concat_matches_classes_by_name(pets, wild):
    both = pickle.loads(pickle.dumps(bw.concat([pets[1:], wild, pets[:1]])))
    assert names(both) == ["dog", "dog", "fox", "cat", "cat"]
    assert both[[3, 0, 4, 2]]["path"][:] == ["e", "bb", "a", "ddd"]
    assert both.filter("label == 'cat'")["path"][:] == ["e", "a"]
    assert both.by_id(both["_id"][[3, 0]])["path"][:] == ["e", "bb"]
    assert both.source.origin is None


def test_concat_matches_the_classes_of_boxes():
    row = {"boxes": [[0, 0, 1, 1]], "labels": [0]}
    both = bw.concat([stored(seen=(bw.Boxes([name]), [row])) for name in ("car", "bus")])
    assert [one["labels"].tolist() for one in both["seen"]] == [[0], [1]]
    assert ids(both.filter("'bus' in seen and len(seen) == 1")) == [2**40]


def test_concat_keeps_nulls():
    parts = [Lists(n=(bw.Array(), [1, None]), t=(bw.Text(), [None, t])) for t in "ab"]
    both = bw.concat(map(bw.View, parts))[[3, 0, 2, 1]]
    assert [(row["n"], row["t"]) for row in both] == [
        (None, "b"),
        (1, None),
        (1, None),
        (None, "a"),
    ]
    assert both.source.read("n", np.arange(4)).tolist() == [None, 1, 1, None]
    assert both.source.read("t", np.arange(4)) == ["b", None, None, "a"]


def test_views_of_one_dataset_stay_views_of_it(pets):
    both = bw.concat([pets[2:], bw.concat([pets[:1], pets])])
    assert (both.source.base, ids(both)) == (pets.source, [2, 0, 0, 1, 2])


def test_ids_and_sides_stay_as_datasets_grow_and_more_are_joined():
    a, b = numbers(range(50)), numbers(range(100, 150))
    before = bw.concat([a, b])
    extended(a, n=range(50, 80))
    after = bw.concat([bw.concat([a[::-1], b]), numbers(range(200, 220)), b[:0]])
    assert len(set(ids(after))) == len(after) == 150
    assert after.by_id(before["_id"][:])["n"][:].tolist() == before["n"][:].tolist()
    old, new = (set(view.split([0.7, 0.3])[1]["n"]) for view in (before, after))
    assert old == new & set(before["n"])


def test_a_concatenation_goes_wherever_a_dataset_goes(tmp_path):
    day = bw.source(folder(tmp_path / "day", "cat/0.png", "dog/0.jpg"))
    night = bw.source(folder(tmp_path / "night", "cat/0.png", "dog/0.jpg", size=(8, 8)))
    folder(tmp_path / "zoo", "ant/1.jpg", "dog/1.jpg")
    zoo = bw.ingest(tmp_path / "zoo", tmp_path / "zoo.well", max_side=12)
    both = bw.concat([day, night, zoo])
    assert names(both.filter("image.width < 24")) == ["cat", "dog", "ant", "dog"]

    resize = [T.Resize((4, 4))]
    [batch] = bw.Loader(both, 6, shuffle=True, columns=["image", "label", "_id"], transforms=resize)
    [again] = bw.Loader(both.by_id(batch["_id"]), 6, columns=["image", "label"], transforms=resize)
    assert all((batch[name] == again[name]).all() for name in again)

    copy = bw.ingest(both, tmp_path / "all.well")
    assert (names(copy), copy["image"].raw(slice(6))) == (names(both), both["image"].raw(slice(6)))
    assert both.export(tmp_path / "lmdb", format="lmdb", resize=(4, 4)).rows == 6


def test_columns_that_do_not_match_are_named(pets):
    with pytest.raises(bw.OptionError, match="views 1 and 2 has the columns 'path'"):
        bw.concat([pets, pets.select(["label"])])
    plain = stored(label=(bw.Label(), [4]))
    for views in ([pets.select(["label"]), plain], [plain, pets.select(["label"])]):
        with pytest.raises(bw.OptionError, match=r"Column 'label' is Label.* in view 2"):
            bw.concat(views)
    with pytest.raises(bw.OptionError, match=r"'n' is Array.*int8.*int64"):
        bw.concat([numbers([1]), stored(n=(bw.Array("int8"), [1]))])
    for wrong in ([], pets, [pets, "wild"]):
        with pytest.raises(bw.OptionError, match="list of one or more"):
            bw.concat(wrong)


def test_versions_share_their_ids_and_copies_that_grew_apart_do_not(tmp_path):
    ds = extended(bw.create(tmp_path / "a", {"n": bw.Array("int64")}), n=[0])
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    first, copy = bw.open(tmp_path / "a"), extended(bw.open(tmp_path / "b"), n=[2])
    both = bw.concat([first, extended(ds, n=[1]), copy[1:]])
    assert ids(both) == [0, 0, 1, 2**40 + 1]
    assert both[1:].by_id([2**40 + 1, 0, 1])["n"][:].tolist() == [2, 0, 1]
    again = bw.concat([ds, bw.open(tmp_path / "a")])
    assert (again.source.base, again.source.origin) == (ds.source, ds.source.origin)


def test_joined_views_of_a_dataset_can_be_edited_by_id():
    ds = numbers(range(6))
    with ds.write() as writer:
        writer.delete(bw.concat([ds.by_id([4]), ds.filter("n < 2")]))
    assert ds.by_id([5, 2])["n"][:].tolist() == [5, 2]
    for view in (ds, ds[:], ds[:0]):
        with pytest.raises(bw.RowError, match="id 4"):
            view.by_id([4])
