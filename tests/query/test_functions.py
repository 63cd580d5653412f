import numpy as np
import pytest
from query.tables import Lists, Watched, ids, stored

import batchwell as bw


@pytest.fixture(scope="module")
def ds():
    return stored(
        image=(bw.Image(), [np.full((2, 2), n, np.uint8) for n in range(6)]),
        n=(bw.Array("int32"), range(6)),
        path=(bw.Text(), [f"{n}.png" for n in range(6)]),
    )


def test_a_function_reads_only_what_it_touches(ds, monkeypatch):
    monkeypatch.setattr("batchwell.store.query.functions.STEP_ROWS", 4)
    watched = Watched(ds)
    found = bw.View(watched).filter(
        lambda row: (
            "path" in row and row["n"] % 2 == 1 and row["image"].min() + row["image"][0, 0] > 2
        )
    )
    assert ids(found) == [3, 5]
    reads = [("n", [0, 1, 2, 3]), ("image", [1]), ("image", [3]), ("n", [4, 5]), ("image", [5])]
    assert watched.reads == reads


def test_a_row_is_a_mapping_of_its_values_and_stays_right_when_kept(ds):
    rows = []
    ds[::-1].filter(lambda row: rows.append(row) is None)
    assert [(r["_id"], r["image"][0, 0], r.get("nothing")) for r in rows[:2]] == [
        (5, 5, None),
        (4, 4, None),
    ]
    assert list(rows[0]) == ["image", "n", "path"]


def test_a_function_sees_a_null_as_none():
    view = bw.View(Lists(n=(bw.Array(), [1, None, 3]), t=(bw.Text(), ["a", "b", None])))
    assert ids(view.filter(lambda row: row["n"] is None or row["t"] is None)) == [1, 2]


def test_its_exception_names_the_row(ds):
    with pytest.raises(ZeroDivisionError, match=r"row 3 \(3.png\)"):
        ds[2:].filter(lambda row: 1 / (int(row["n"]) - 3) > 0)
    with pytest.raises(bw.ColumnError, match="Did you mean 'path'"):
        ds.filter(lambda row: row["paht"] == "")


@pytest.mark.parametrize("answer", [None, 1, "yes", np.array([True])])
def test_an_answer_that_is_no_bool_is_refused(ds, answer):
    with pytest.raises(bw.OptionError, match=r"True or False, and for row 0 \(0.png\)"):
        ds.filter(lambda _: answer)
