"""Derived columns are computed once, and again only where their inputs change."""

import numpy as np
import pytest
from history.doing import again, do, values

import batchwell as bw
from batchwell import transforms as T

INT = bw.Array("int64")


class Doubler:
    def __init__(self, source, fail_at=None, error=KeyboardInterrupt):
        self.source, self.seen, self.fail_at, self.error = source, [], fail_at, error

    def __call__(self, batch):
        if self.fail_at in batch[self.source]:
            raise self.error
        self.seen += batch[self.source].tolist()
        return batch[self.source] * 2


def derive(ds, name="twice", source="n", function=None, **options):
    """The values that the function was called on."""
    function = function or Doubler(source)
    ds.derive(name, function, inputs=[source], **{"type": INT, "batch_size": 8} | options)
    return function.seen


def stale(ds):
    return {name: (status.stale, status.waits_for) for name, status in ds.status().items()}


@pytest.fixture
def ds():
    ds = bw.create("memory://", {"n": INT, "note": bw.Text()})
    return do(ds, "extend", {"n": range(100), "note": [""] * 100})


def test_only_new_and_changed_rows_are_computed(ds):
    assert derive(ds) == list(range(100))
    do(ds, "append", {"n": 100, "note": ""})
    do(do(ds, "update", 7, {"n": -7}), "update", 8, {"note": "no input"})
    do(do(ds, "delete", 0), "rename_column", "n", "m")
    ds.compact()
    assert again(ds).status() == {"twice": (["m"], "", 2, [])}
    assert derive(ds, source="m") == [-7, 100]
    assert values(again(ds), "twice") == [2 * n for n in values(ds, "m")]
    version = ds.version
    assert (derive(ds, source="m"), ds.version, stale(ds)) == ([], version, {"twice": (0, [])})


def test_another_version_input_or_type_computes_all_again(ds):
    derive(ds, version=1)
    derive(ds, "other")
    assert len(derive(ds, version=2)) == len(derive(ds, source="other", version=2)) == 100
    assert len(derive(ds, source="other", version=2, type=bw.Array("float32"))) == 100
    assert (derive(ds, source="other", version=2, type=None), ds["twice"][1]) == ([], 4.0)


def test_status_follows_a_chain(ds):
    for name, source in ("a", "n"), ("b", "a"), ("c", "b"):
        derive(ds, name, source)
    do(ds, "update", [1, 2], {"n": 0})
    assert stale(ds) == {"a": (2, []), "b": (2, ["a"]), "c": (2, ["b"])}
    derive(ds, "a")
    assert stale(ds) == {"a": (0, []), "b": (2, []), "c": (2, ["b"])}
    do(ds, "drop_column", "a")
    assert (ds.status()["b"].inputs, stale(ds)["c"]) == ([None], (100, ["b"]))


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
@pytest.mark.parametrize(("commit_every_s", "commits"), [(0, 6), (60, 1)])
def test_an_interrupted_run_keeps_its_work(ds, error, commit_every_s, commits):
    with pytest.raises(error):
        derive(ds, function=Doubler("n", 50, error), commit_every_s=commit_every_s)
    assert (again(ds).version, stale(again(ds))) == (1 + commits, {"twice": (52, [])})
    assert derive(again(ds)) == list(range(48, 100))


def test_a_null_input_gives_a_null(ds):
    derive(ds)
    do(ds, "update", [3, 4], {"n": [None, 40]})
    assert (derive(ds), values(ds, "twice")[2:5], stale(ds)["twice"][0]) == ([40], [4, None, 80], 0)


def test_an_empty_dataset_gets_the_column():
    ds = bw.create("memory://", {"n": INT})
    assert (derive(ds), stale(ds)) == ([], {"twice": (0, [])})


def test_other_writers_go_on_meanwhile(ds):
    def meddling(batch):
        if 16 in batch["n"]:
            with again(ds).write() as w:
                w.update([0, 90], {"n": -1})
                w.delete([17, 91])
                w.append({"n": 100, "note": ""})
        return batch["n"] * 2

    ds.derive("twice", meddling, inputs=["n"], type=INT, batch_size=8, commit_every_s=0)
    assert derive(ds) == [-1, -1, 100]
    assert values(ds, "twice") == [2 * n for n in values(ds, "n")]


def test_a_merge_brings_derived_values_and_knows_which_are_right(ds):
    side = ds.branch("side")
    derive(side)
    do(do(ds, "update", 5, {"n": -5}), "append", {"n": 100, "note": ""})
    ds.merge(side)
    assert derive(ds) == [-5, 100]
    do(side, "update", 6, {"n": -6})
    derive(side)
    ds.merge(side)
    assert (derive(ds), values(ds, "twice")[5:7]) == ([], [-10, -12])


def test_an_ingest_appends_without_the_derived_column(ds):
    more = ds[:2]
    derive(ds)
    assert derive(bw.ingest(more, ds.source.storage, if_exists="append")) == [0, 1]


def test_images_come_as_a_list_or_through_transforms():
    images = [np.full((4 + n, 6, 3), n, np.uint8) for n in range(3)]
    ds = do(bw.create("memory://", {"image": bw.Image()}), "extend", {"image": images})
    options = {"inputs": ["image"], "type": INT}
    for transforms, expected in (
        ([], [4, 5, 6]),
        ([T.Resize((2, 2))], [2] * 3),
        ([T.Resize((3, 3))], [3] * 3),
    ):
        ds.derive("rows", lambda batch: map(len, batch["image"]), transforms=transforms, **options)
        assert values(ds, "rows") == expected


@pytest.mark.parametrize(
    ("function", "options", "words"),
    [
        (lambda batch: np.where(batch["n"][:, None] == 70, np.nan, [1, 1]), {}, "row 70: .* nan"),
        (lambda batch: np.ones((len(batch["n"]), 3)), {}, r"row 0: .*\(2,\)"),
        (lambda batch: np.ones((5, 2)), {}, "5 values for the 64 rows"),
        (lambda batch: None, {}, "a list of values"),
        (len, {"inputs": "n"}, "inputs is a list"),
        (len, {"inputs": ["m"]}, "no column 'm'"),
        (len, {"type": None}, "needs a type"),
        (len, {"name": "note"}, "not derived"),
        (len, {"name": "n"}, "from itself"),
        ("len", {}, "takes a function"),
    ],
)
def test_a_mistake_is_named_and_commits_nothing(ds, function, options, words):
    options = {"name": "x", "inputs": ["n"], "type": bw.Embedding(2)} | options
    with pytest.raises(bw.Error, match=words):
        ds.derive(function=function, **options)
    assert again(ds).version == 1
