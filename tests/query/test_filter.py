import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from query.tables import Watched
from sources.samples import folder

import batchwell as bw

COLUMNS = {
    "label": (bw.Label(["cat", "dog", "fox"]), ["cat", "dog", "fox", "dog"]),
    "guess": (bw.Label(["fox", "dog", "cat"]), ["cat", "cat", "fox", "dog"]),
    "digit": (bw.Label(["1", "10", "2"]), ["1", "2", "10", "2"]),
    "plain": (bw.Label(), [7, -1, 7, 0]),
    "score": (bw.Array("float32"), [0.1, 0.9, np.nan, -2]),
    "small": (bw.Array("uint8"), [0, 200, 255, 3]),
    "signed": (bw.Array("int8"), [-128, 127, -1, 2]),
    "big": (bw.Array("int64"), [2**53, 2**53 + 1, 2**63 - 1, -(2**63)]),
    "huge": (bw.Array("uint64"), [2**64 - 1, 2**63, 0, 1]),
    "ok": (bw.Array("bool"), [True, False, False, True]),
    "name": (bw.Text(), ["a", "a\0", "é `b`", "dog"]),
    "größe (cm)": (bw.Array("int16", (1,)), [[1], [2], [3], [4]]),
    "box": (bw.Array("float32", (2,)), [[0, 1], [2, 3], [4, 0.1], [6, 7]]),
    "cloud": (bw.Points(), [np.zeros((count, 3)) for count in (0, 1, 5, 2)]),
    "mask": (bw.Mask(), [np.zeros((2, side), np.uint8) for side in (2, 4, 6, 8)]),
    "seen": (
        bw.Boxes(["car", "pedestrian"]),
        [{"boxes": [[0, 0, 1, 1]] * len(of), "labels": of} for of in ([], [0, 1], [0], [1, 1, 1])],
    ),
    "time": (
        bw.Timestamp(),
        ["2024-05-01", "2024-05-01T00:00:00.000000001", "1969-12-31T23:59:59.5", "2025-01-01"],
    ),
    "day": (bw.Timestamp("s"), ["2024-05-01", "2024-05-01", "1969-12-31T23:59:59", "3000-01-01"]),
    "image": (bw.Image(), [np.zeros((side, 5), np.uint8) for side in (2, 4, 6, 8)]),
}


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    made = bw.create(tmp_path_factory.mktemp("ds"), {n: kind for n, (kind, _) in COLUMNS.items()})
    with made.write() as writer:
        writer.extend({name: values for name, (_, values) in COLUMNS.items()})
    return made


def ids(view, expression):
    return view.filter(expression)["_id"][:].tolist()


@pytest.mark.parametrize(
    ("expression", "rows"),
    [
        ("label == 'dog'", [1, 3]),
        ("'dog' != label", [0, 2]),
        ("label in ('cat', 2)", [0, 2]),
        ("label not in {'cat'}", [1, 2, 3]),
        ("label == ['cat', 'fox']", [0, 2]),
        ("label in []", []),
        ("label == guess", [0, 2, 3]),
        ("label == name", [3]),
        ("label < 2 and plain in [-1, 0]", [1, 3]),
        ("digit == '10' or digit + 0 == 0", [0, 2]),
        ("score == 0.1", [0]),
        ("score > 0.1", [1]),
        ("score in [0.9, -2]", [1, 3]),
        ("score != score", [2]),
        ("score < 1e300", [0, 1, 3]),
        ("-3 < score <= 0.1 < small", [3]),
        ("small + small > 255", [1, 2]),
        ("small - 1 < 0", [0]),
        ("-signed == 128", [0]),
        ("small > -1 and small < 1000", [0, 1, 2, 3]),
        ("small in [256, -1, 3.0, 0.5, 1e999]", [3]),
        ("small / 2 == 1.5", [3]),
        ("small != 0 and 400 // small == 2", [1]),
        ("small == 0 or 7 % small == 1", [0, 3]),
        ("big == 9007199254740992.0", [0]),
        ("big in [9007199254740993, 0.5]", [1]),
        ("big == -9223372036854775808", [3]),
        ("big > 0 and big - 1 == 9223372036854775806", [2]),
        ("huge == 18446744073709551615", [0]),
        ("huge > big", [0, 1, 3]),
        ("huge % 10 == 5", [0]),
        ("ok", [0, 3]),
        ("not ok", [1, 2]),
        ("ok == 1 and ok in [True]", [0, 3]),
        ("~ok & (small > 200) | (_id == 0)", [0, 2]),
        ("name == 'a'", [0]),
        (r"name in ['a\0']", [1]),
        ("name > 'b'", [2, 3]),
        ("'é `b' in name and `größe (cm)` == 3", [2]),
        ("'a' not in name", [2, 3]),
        ("image.height > image.width", [2, 3]),
        ("image.width - `image`.height < -1", [3]),
        ("  _id % 2 == 1\n  and not\n ok ", [1]),
        ("box[0] > 3 or box[-1] == 1", [0, 2, 3]),
        ("box[1] == 0.1", [2]),
        ("abs(signed) == 128 or abs(score) > abs(-1)", [0, 3]),
        ("abs(score) == 0.1", [0]),
        ("len(name) == 5", [2]),
        ("len(cloud) >= 2", [2, 3]),
        ("mask.width > image.width", [2, 3]),
        ("'pedestrian' in seen", [1, 3]),
        ("0 not in seen and len(seen) > 0", [3]),
        ("name.str.startswith('a') and not name.endswith('a')", [1]),
        ("label.str.contains('o')", [1, 2, 3]),
        ("(small > 3) != ok", [0, 1, 2, 3]),
        ("score.isna()", [2]),
        ("score is None or image.isnull()", []),
        ("time == '2024-05-01T02:00+02:00'", [0]),
        ("'2024-05-01' < time <= '2024-05-01T00:00:00.000000001Z'", [1]),
        ("time < '9999-01-01' and time in ['2025-01-01', '0001-01-01']", [3]),
        ("day < '2024-05-01T00:00:00.5'", [0, 1, 2]),
        ("day == '2024-05-01T00:00:00.5'", []),
        ("time == day", [0]),
        ("time > day", [1, 2]),
        ("day >= time", [0, 3]),
        ("1 < 2", [0, 1, 2, 3]),
        ("False", []),
    ],
)
def test_an_expression_picks_its_rows(ds, expression, rows):
    assert ids(ds, expression) == rows


@pytest.mark.parametrize(
    ("expression", "problem"),
    [
        ("ok and lable == 1", r"character 8 \(lable\).*Did you mean 'label'"),
        ("name == 'é' or scor > 1", r"character 16 \(scor\)"),
        ("label == dog", "write 'dog' in quotes"),
        ("label == 'dgo'", "no class 'dgo'. Did you mean 'dog'"),
        ("label in ['cat', 3]", "no class 3"),
        ("label > 'cat'", "no order"),
        ("digit == 2 or digit == 10", "class named '10' has the number 1"),
        ("plain == '7'", "no names"),
        ("label = 'dog'", "character 7.*Compare with =="),
        ("label == 'dog", "character 10.*unterminated"),
        ("label ==", "invalid syntax"),
        ("small", "a number, not true or false"),
        ("small > 1 & small < 5", "parentheses"),
        ("small == '3'", "a number, and the other is text"),
        ("name in ['a', 1]", "text, and the other is a number"),
        ("small == True", "a number, and the other is true or false"),
        ("name * 9 == 'a'", "Arithmetic needs numbers"),
        ("small in [signed]", "only constants"),
        ("small in 3", "takes a list"),
        ("[1] == small", "on the right"),
        ("ok is True", "in place of `is`"),
        ("ok == ok == ok", "middle of a chain"),
        ("box > 0", "one number or text a row"),
        ("image > 0", r"image\.width"),
        ("image.widht > 0", "Did you mean 'width'"),
        ("name.size > 0", "no attribute 'size'"),
        ("[x for x in name]", "only columns"),
        ("name == None", "x is None"),
        ("max(small) > 0", "calls only"),
        ("name.str.upper('a')", "calls only"),
        ("name.str.contains('a', case=False)", "calls only"),
        ("name.str.contains('a|b')", r"write 'a\|b' in name"),
        ("small.str.startswith('1')", "a number, not text"),
        ("len(small) > 0", "len takes text"),
        ("box[2] > 0", r"shape is \(2,\)"),
        ("box[0, 0] > 0", "not one number"),
        ("box[small] > 0", "constant whole number"),
        ("cloud[0] > 0", "fixed shape"),
        ("cloud > 0", r"Use len\(cloud\)"),
        ("abs(big) > 0", r"\(abs\(big\)\).*does not fit"),
        ("time > 5", "a timestamp, and the other is a number"),
        ("time > 'yesterday'", "character 1.*a moment such as"),
        ("time - day > 0", "Arithmetic needs numbers"),
        ("'bus' in seen", "no class 'bus'"),
        ("seen == seen", "Boxes are not compared"),
        ("(ok and ok) == ok", "Joined conditions"),
        ("ok # and small > 1", "no comments"),
        ("big + 1 > 0", r"\(big \+ 1\).*does not fit"),
        ("-big > 0", "does not fit"),
        ("small ** 99 > 0", "does not fit"),
        ("9 ** 9 ** 9 ** 9 > 0", "does not fit"),
        ("small < 99999999999999999999", "past 64 bits"),
        ("1 / small > 0", "divides by zero"),
        ("2 ** signed > 0", "negative power"),
        (" ", "empty"),
        ("ok\0", "null"),
        (5, "A filter is text"),
        pytest.param("not " * 60 + "ok", "nests deeper", id="deep"),
        pytest.param("-" * 50_000 + "1", "nests deeper", id="deeper"),
        pytest.param("1+" * 40_000 + "1", "nests deeper", id="long sum"),
        pytest.param("(" * 500 + "ok" + ")" * 500, "too many nested", id="parentheses"),
        pytest.param("ok or " * 20_000 + "ok", "limit is 100,000", id="long"),
    ],
)
def test_a_mistake_is_named(ds, expression, problem):
    with pytest.raises(bw.Error, match=problem):
        ds.filter(expression)


def test_a_filter_is_checked_even_where_no_row_reaches_it(ds):
    assert ids(ds[:0], "ok") == []
    with pytest.raises(bw.ColumnError):
        ds[:0].filter("False and nothing")


def test_a_constant_is_not_copied_for_each_row():
    ds = bw.create("memory://", {"n": bw.Array("int8")})
    with ds.write() as w:
        w.extend({"n": np.zeros(1 << 18, np.int8)})
    assert len(ds.filter(f"'{'a' * 99_000}' is not None")) == len(ds)  # That would be 100 GB.


def test_code_in_a_filter_is_not_run(ds, tmp_path):
    with pytest.raises(bw.OptionError):
        ds.filter(f"open({str(tmp_path / 'made')!r}, 'w') == 1")
    assert not list(tmp_path.iterdir())


def test_filters_compose_and_keep_order_and_ids(ds):
    assert ids(ds[[3, 2, 1, 3]].filter("label != 'fox'"), "image.height > 2") == [3, 1, 3]


def test_only_named_columns_are_read_in_steps_and_no_pixels(ds, monkeypatch):
    watched = Watched(ds)
    monkeypatch.setattr("batchwell.store.query.STEP_ROWS", 3)
    test = "small > 0 and image.height > 4 and small < 255 and len(cloud) < len(seen)"
    assert ids(bw.View(watched), test) == [3]
    assert watched.reads == [("small", [0, 1, 2]), ("small", [3])]


def test_a_folder_is_filtered_in_place(tmp_path):
    folder(tmp_path, "cat/a.png", "dog/b.png")
    folder(tmp_path, "dog/c.png", size=(30, 9))
    view = bw.source(tmp_path).filter("label == 'dog' and image.width > 24")
    assert view["path"][:] == ["dog/c.png"]


def combined(parts, *operators):
    return st.builds("({} {} {})".format, parts, st.sampled_from(operators), parts)


ATOMS = st.sampled_from(["small", "signed", "big", "huge", "plain", "3", "-2", str(2**62)])
NUMBERS = st.recursive(ATOMS, lambda n: combined(n, "+", "-", "*", "//", "%"), max_leaves=3)
TESTS = combined(NUMBERS | st.just("9007199254740992.0"), "<", "<=", "==", "!=", ">")
CONDITIONS = st.recursive(TESTS, lambda c: combined(c, "and", "or", "and not"), max_leaves=3)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(CONDITIONS)
def test_an_answer_is_always_pythons(ds, expression):
    rows = [{name: values[row] for name, (_, values) in COLUMNS.items()} for row in range(4)]
    try:
        found = ids(ds, expression)
    except bw.Error as error:
        found = str(error)
    if isinstance(found, str):
        assert "does not fit" in found or "divides by zero" in found
    else:
        assert found == [at for at, row in enumerate(rows) if eval(expression, row)]
