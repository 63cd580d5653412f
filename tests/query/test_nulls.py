import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from query.tables import Lists, ids

import batchwell as bw

ROWS = list(
    itertools.product([None, 0, 2], [None, 0.5, 2.0], [None, "", "ab"], [None, True, False])
)
A, B, TEXT, OK = map(list, zip(*ROWS, strict=True))
DTYPES = {"a": "Int64", "b": "Float64", "text": "string[python]", "ok": "boolean"}
FRAME = pd.DataFrame(ROWS, columns=list(DTYPES), dtype=object).astype(DTYPES)


@pytest.fixture(scope="module")
def view():
    columns = {"a": (bw.Array("int8"), A), "b": (bw.Array(), B), "ok": (bw.Array("bool"), OK)}
    return bw.View(Lists(**columns, text=(bw.Text(), TEXT)))


@pytest.mark.parametrize(
    "expression",
    [
        "a > 0",
        "a != 2",
        "a + b > 1",
        "a == b",
        "ok",
        "(a > 0) & ok",
        "(a > 0) | ok",
        "~((a > 0) | ~ok) | (text == 'ab')",
        "(a > 0) == ok",
        "a.isna() | (b < 1)",
        "(a * b).notnull() & text.isnull()",
        "text.str.startswith('a') | ok.notna()",
        "text != ''",
        "abs(a - 1) < b",
    ],
)
def test_nulls_go_as_in_pandas_nullable_types(view, expression):
    for test in (expression, f"~({expression})"):
        mask = eval(test, dict(FRAME.items()))
        expected = np.flatnonzero(mask.fillna(False)).tolist()
        assert ids(view.filter(test)) == ids(view[mask]) == expected


def test_a_null_is_neither_in_a_list_nor_out_of_it(view):
    assert set(view.filter("a not in [2]")["a"]) == {0}
    assert set(view.filter("text not in ['ab'] or len(text) > 9")["text"]) == {""}


def test_a_null_guard_keeps_its_row_from_failing(view):
    assert len(view.filter("a != 0 and b / a == 1")) == 9
    assert len(view.filter("a is None or not a == 0 and 2 // a == 1")) == 54


def test_any_column_can_be_tested_for_nulls_without_reading_it():
    source = Lists(
        image=(bw.Image(), [None, np.zeros((2, 3), np.uint8)]), notes=(bw.Json(), [{}, None])
    )
    view = bw.View(source)
    assert ids(view.filter("image is None and notes.notna()")) == [0]
    assert source.cells_read == 0
    assert ids(view.filter("not image.width > 5")) == [1]
    assert ids(view[:1].filter("image.width > 0")) == []


def test_isna_counts_nan_as_pandas_does_and_is_none_does_not():
    view = bw.View(Lists(x=(bw.Array(), [1, np.nan, None])))
    assert ids(view.filter("x.isna()")) == [1, 2]
    assert ids(view.filter("x is None")) == [2]


def test_a_series_of_bools_is_a_mask(view):
    chosen = [at for at, ok in enumerate(OK) if ok]
    assert ids(view[pl.Series(OK)]) == ids(view[FRAME.ok.astype("bool[pyarrow]")]) == chosen
    assert ids(view[pd.Series([bool(ok) for ok in OK])]) == chosen
    with pytest.raises(bw.RowError, match="reordered"):
        view[FRAME.sort_values("b").ok]
    with pytest.raises(bw.RowError, match="mask has 2 entries"):
        view[pl.Series([True, None])]
