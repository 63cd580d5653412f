"""Lists, objects with `__len__` and `__getitem__`, and subclasses of `bw.Source`."""

import collections
import dataclasses
import itertools
import pickle
import time
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import torch

import batchwell as bw
from batchwell.store.sources.items import FIRST_ITEMS


class Items:
    def __init__(self, make, length=40, **attributes):
        self.make, self.length, self.fetched = make, length, []
        vars(self).update(attributes)

    def __len__(self):
        return self.length

    def __getitem__(self, row):
        assert type(row) is int
        self.fetched.append(row)
        return self.make(row)


class Unruly:
    """Each call gives a new number, in an image that it refills, and cannot overlap another."""

    def __init__(self, length):
        self.length, self.calls, self.busy = length, 0, False
        self.image = np.zeros((70, 70), np.uint8)

    def __len__(self):
        return self.length

    def __getitem__(self, row):
        assert not self.busy
        self.busy = True
        time.sleep(0)
        self.calls += 1
        self.image[:] = self.calls % 251
        self.busy = False
        return {"image": self.image, "draw": self.calls, "text": str(self.calls), "row": row}


def agree(image, draw, text):
    return np.unique(image).tolist() == [draw % 251] and text == str(draw)


def unruly(length):
    return bw.source(items := Unruly(length), schema={"image": bw.Image()}), items


def picture(row):
    return PIL.Image.new("RGB", (5, 4), (row, 0, 0))


Pair = collections.namedtuple("Pair", "x y")


@dataclasses.dataclass
class Review:
    words: str
    stars: float


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize(
    ("make", "schema"),
    [
        (lambda n: (picture(n), n), {"image": bw.Image(), "label": bw.Array("int64")}),
        (lambda n: [picture(n), "a"], {"image": bw.Image(), "label": bw.Text()}),
        (
            lambda n: (np.ones(3, "f4"), 0.5, "a"),
            {
                "input": bw.Array("float32", (3,)),
                "target": bw.Array("float64"),
                "column_3": bw.Text(),
            },
        ),
        (lambda n: [1] * (n + 1), {"input": bw.Array("int64", (None,))}),
        (picture, {"image": bw.Image()}),
        (lambda n: Pair(np.array(n), {"a": n}), {"x": bw.Array("int64"), "y": bw.Json()}),
        (lambda n: Review("a", 1.5), {"words": bw.Text(), "stars": bw.Array("float64")}),
    ],
)
def test_items_get_sensible_columns(make, schema, listed):
    ds = bw.ingest(list(map(make, range(40))) if listed else Items(make), "memory://")
    assert (dict(ds.schema), len(ds)) == (schema, 40)


def test_columns_names_a_tuple_and_picks_from_a_dict():
    named = bw.source(Items(lambda n: (n, -n)), columns=["a", "b"], schema={"b": bw.Array("int8")})
    assert (named[3], named.schema["b"]) == ({"a": 3, "b": -3}, bw.Array("int8"))
    picked = bw.source(Items(lambda n: {"a": n, "junk": object(), f"k{n}": 1}), columns=["a"])
    assert picked[39] == {"a": 39}


def test_a_torch_dataset_loads_as_its_tensors():
    x, y = torch.rand(20, 3, 2), torch.arange(20)
    [batch] = bw.Loader(bw.source(torch.utils.data.TensorDataset(x, y)), batch_size=20)
    assert np.array_equal(batch["input"], x)
    assert np.array_equal(batch["label"], y)


def test_classes_come_from_the_object_the_option_or_all_the_items():
    numbered = Items(lambda n: (picture(n), n % 2), classes=["dog", "cat"])
    assert bw.source(numbered).schema["label"].names == ["dog", "cat"]
    assert bw.source(numbered, classes=["a", "b"]).schema["label"].names == ["a", "b"]
    named = Items(lambda n: (picture(n), "z" if n < 30 else "a"))
    ds = bw.ingest(named, "memory://", schema={"label": bw.Label()})
    assert (ds.schema["label"].names, ds["label"][0]) == (["a", "z"], 1)
    assert ds["image"][39][0, 0].tolist() == [39, 0, 0]


def test_ingest_fetches_each_item_once_for_all_its_columns():
    view, items = unruly(200)
    ds = bw.ingest(view, "memory://")
    assert items.calls == FIRST_ITEMS + 200
    assert ds["row"][:].tolist() == list(range(200))
    assert all(agree(row["image"], row["draw"], row["text"]) for row in ds)


@pytest.mark.parametrize(("length", "threads"), [(200, 4), (4, 1)])
def test_a_loader_fetches_each_item_once_an_epoch(length, threads):
    view, _ = unruly(length)
    columns = ["image", "draw", "row"] + ["text"] * (length > 4)
    loader, draws = bw.Loader(view, batch_size=8, columns=columns, threads=threads), []
    for batch in itertools.chain(loader, loader, loader):
        texts = batch.get("text", map(str, batch["draw"]))
        assert all(map(agree, batch["image"], batch["draw"], texts))
        draws += batch["draw"].tolist()
    assert len(set(draws)) == 3 * length


def test_a_row_is_of_one_item_however_it_is_read():
    view, items = unruly(1100)
    assert all(agree(row["image"], row["draw"], row["text"]) for row in view)
    assert items.calls == FIRST_ITEMS + 1100
    for name in view.schema:
        view[name][5]
        assert agree(*list(view[5].values())[:3])


def test_a_random_object_keeps_its_identity_and_pickles():
    view, _ = unruly(20)
    twin = pickle.loads(pickle.dumps(view))
    assert twin.source.identity == view.source.identity != unruly(21)[0].source.identity
    assert twin["row"][7] == 7


def failing_at(bad):
    return Items(lambda n: (picture(n), 1 // (n != bad)))


@pytest.mark.parametrize("bad", [0, 30])
def test_an_exception_names_its_row_and_can_be_skipped(bad):
    with pytest.raises(bw.DataError, match=f"Item {bad} of Items raised ZeroDivision") as caught:
        bw.ingest(failing_at(bad), "memory://")
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    ds = bw.ingest(failing_at(bad), "memory://", skip_bad=True)
    assert ([row.row for row in ds.skipped], len(ds)) == ([bad], 39)
    [batch] = bw.Loader(bw.source(failing_at(bad)), batch_size=40, on_error="skip")
    assert np.flatnonzero(~batch["_valid"]).tolist() == [bad]


def test_a_failing_server_is_not_skipped_as_bad_rows():
    def make(row):
        if row > 20:
            raise ConnectionError("gone")
        return picture(row)

    with pytest.raises(bw.StorageError, match="ConnectionError: gone"):
        bw.ingest(Items(make), "memory://", skip_bad=True)


@pytest.mark.parametrize(
    ("data", "options", "problem"),
    [
        (Items(lambda n: {"a": 0.5 if n == 30 else 1}), {}, "'a', row 30: .*first items made it"),
        (Items(lambda n: {"a": 1, "ab"[n == 30]: 2}), {}, "Item 30 has the key 'b'"),
        (Items(lambda n: (1, 2, 3)[: 2 + (n == 30)]), {}, "Item 30 has 3 values"),
        ([(1, 2), (1,)], {}, "Item 1 has 1 values"),
        (Items(lambda n: (1, 2, 3)[: 2 + (n == 3)]), {}, "Item 3 has 3 values"),
        ([{"a": 1}, None], {}, "Item 1 has no names"),
        ([{"a": torch.ones((), requires_grad=True)}], {}, "Item 0: .* requires grad"),
        ({"a": torch.ones(2, requires_grad=True)}, {}, "Column 'a': .* requires grad"),
        ([(1, 2)], {"columns": ["a"]}, "columns has 1 names, and an item has 2"),
        ([{"a": 1}], {"columns": 1}, "columns is a list of one or more names, not 1"),
        ([{"a": 1}], {"schema": {"b": bw.Text()}}, "no column 'b'"),
        (["a.parquet", "b.parquet"], {}, "give their folder or a pattern"),
        ([Path("a.parquet")], {}, "give their folder or a pattern"),
        ([], {}, "has no items"),
        (iter([1]), {}, "not list_iterator"),
        (b"abc", {}, "not bytes"),
    ],
)
def test_items_that_cannot_be_read_say_why(data, options, problem):
    with pytest.raises(bw.Error, match=problem):
        bw.ingest(data, "memory://", **options)


class Own(bw.Source):
    def __init__(self, read, kind=None):
        self.schema, self._read, self.rows_read = {"a": kind or bw.Array("int64")}, read, []

    def __len__(self):
        return 10

    def read(self, column, rows):
        self.rows_read += rows.tolist()
        return self._read(rows)


def test_a_subclass_has_its_nulls_found_by_one_read():
    own = Own(lambda rows: [None if row % 3 else row for row in rows])
    ds = bw.ingest(own, "memory://")
    assert ds["a"][:].tolist() == [None if row % 3 else row for row in range(10)]
    assert own.rows_read == list(range(10))
    assert len(bw.source(own).filter("a > 3")) == 2


@pytest.mark.parametrize(
    ("read", "problem"),
    [
        (lambda rows: rows[1:], "Own.read of column 'a' gave 9 values for 10 rows"),
        (lambda rows: None, "Own.read of column 'a': Expected a list or an array, not NoneType"),
        (lambda rows: (row for row in rows), "not generator"),
        (lambda rows: np.where(rows == 7, 0.5, 1), "^Column 'a', row 7: [^:]*$"),
        (lambda rows: [{n: n for n in range(7)}[n] for n in rows], "row 7: Own.read raised KeyErr"),
    ],
)
def test_what_a_subclass_returns_is_checked(read, problem):
    with pytest.raises(bw.Error, match=problem):
        bw.ingest(Own(read), "memory://")
    with pytest.raises(bw.Error, match=problem):
        bw.source(Own(read))["a"][:]


def test_a_subclass_needs_a_schema_of_types():
    with pytest.raises(bw.OptionError, match="needs a type"):
        bw.source(Own(list, int))
    del (own := Own(list)).schema
    with pytest.raises(bw.OptionError, match="Own needs a schema"):
        bw.source(own)
