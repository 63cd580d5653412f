"""What each column type keeps, and what it refuses."""

from datetime import datetime, timedelta, timezone
from enum import Enum

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import batchwell as bw

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "float32", "float64"]


class Series:
    """Like a pandas column: an array behind an index of its own."""

    def __init__(self, values):
        self._values = np.fromiter(values, object)

    def to_numpy(self):
        return self._values

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self._values, dtype)

    def __iter__(self):
        return iter(self._values)

    def __getitem__(self, label):
        raise KeyError(label)


class Progress:
    """Like tqdm around a generator: it has `__len__`, and no length."""

    def __iter__(self):
        yield from (1, 2)

    def __len__(self):
        raise TypeError


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_keep_their_extremes_and_refuse_one_more(stored, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    for values in [low, high], [low, high, 1.0], np.array([low, high], dtype):
        read = stored(bw.Array(dtype), values)["x"][:]
        assert (read.dtype, read.tolist()) == (dtype, list(values))
    for values in [low - 1], [high + 1], [1.0, high + 1], np.array([float(high + 1)]):
        with pytest.raises(bw.DataError, match=f"fit {dtype}"):
            stored(bw.Array(dtype), values)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("source", ["bool", *INTEGERS, *FLOATS])
def test_every_dtype_goes_into_every_other_where_it_fits(source):
    for target in "bool", *INTEGERS, *FLOATS:
        assert bw.Array(target).encode(np.array([0, 1], source)).tolist() == [0, 1]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    values=st.lists(st.integers(-(2**65), 2**65) | st.floats() | st.booleans(), max_size=3),
    dtype=st.sampled_from(INTEGERS),
)
def test_an_integer_column_is_exact_or_refuses(values, dtype):
    limits = np.iinfo(dtype)
    if all(limits.min <= value <= limits.max and value % 1 == 0 for value in values):
        assert bw.Array(dtype).encode(values).tolist() == values
    else:
        with pytest.raises(bw.DataError):
            bw.Array(dtype).encode(values)


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_round_and_keep_nan_and_infinity(stored, dtype):
    values = [0.1, -0.0, 3, np.nan, np.inf, -np.inf]
    assert stored(bw.Array(dtype), values)["x"][:].tobytes() == np.array(values, dtype).tobytes()


@pytest.mark.parametrize(
    ("column", "good", "bad"),
    [
        *((bw.Array("int32"), 1, bad) for bad in (1.5, np.nan, np.inf, "1", b"1", [1], {})),
        *((bw.Array(), 1, bad) for bad in ("1.0", 1e39, 10**400, 1j)),
        (bw.Array("int64"), 1, np.timedelta64(1, "ns")),
        (bw.Array("int64"), 1, np.datetime64(1, "ns")),
        (bw.Array("uint64"), 1, np.int64(-1)),
        (bw.Array("int64"), 1, np.uint64(2**63)),
        (bw.Array("float16"), 1, 70_000),
        (bw.Array(bool), True, 2),
        (bw.Array(bool), True, 0.5),
        (bw.Array(), 1, torch.ones((), requires_grad=True)),
        (bw.Array(), 1, torch.ones((), dtype=torch.bfloat16)),
        *((bw.Array(shape=2), [1, 2], bad) for bad in (1, [1], [[1, 2]], [1, None], [1, [2]])),
        (bw.Array(shape=2), [1, 2], np.ma.array([1, 2], mask=[0, 1])),
        *((bw.Array(shape=(None, 2)), [[1, 2]], bad) for bad in ([1, 2], [[1]], [[1], []])),
        *((bw.Text(), "a", bad) for bad in (1, b"a", np.nan, ["a"])),
        *((bw.Bytes(), b"a", bad) for bad in (1, "a")),
        *((bw.Label(["a", "b"]), "a", bad) for bad in ("c", "A", 2, -1, 0.5, [0], b"a")),
        *((bw.Label(), 1, bad) for bad in (0.5, 2**63)),
    ],
)
@pytest.mark.parametrize("container", [list, iter])
def test_a_value_that_would_change_is_refused_by_row(stored, column, good, bad, container):
    with pytest.raises(bw.DataError, match="Column 'x', row 1 of this write"):
        stored(column, container([good, bad, good]))


@pytest.mark.parametrize("shape", [(2, 3), (None, 3), (None, None)])
@pytest.mark.parametrize(
    "form",
    [np.ndarray.tolist, np.asfortranarray, list, iter, torch.tensor, Series],
    ids=lambda form: form.__name__,
)
def test_arrays_go_in_from_any_container(stored, shape, form):
    values = np.arange(24).reshape(4, 2, 3)
    assert np.array_equal(stored(bw.Array("int16", shape), form(values))["x"][:], values)


@pytest.mark.parametrize(
    "values",
    [
        torch.tensor([1, 2]),
        [torch.tensor(1.0), torch.tensor(2.0)],
        np.array([1, 2], ">i4"),
        {"a": 1, "b": 2}.values(),
        Series([1, 2.0]),
        Progress(),
    ],
    ids=lambda values: type(values).__name__,
)
@pytest.mark.parametrize("column", [bw.Array("int8"), bw.Label()], ids=repr)
def test_scalars_go_in_from_any_container(stored, column, values):
    assert stored(column, values)["x"][:].tolist() == [1, 2]


def test_ragged_values_keep_their_shapes(stored):
    read = stored(bw.Array("float32", (None, 4)), [np.ones((3, 4)), [], [[1, 2, 3, 4]]])["x"][:]
    assert [value.shape for value in read] == [(3, 4), (0, 4), (1, 4)]
    assert read[2].tolist() == [[1, 2, 3, 4]]


@pytest.mark.parametrize("buffer", [np.zeros(1), torch.zeros(1), [0], bytearray(1)], ids=repr)
def test_a_generator_may_refill_one_buffer(stored, buffer):
    def refilled():
        for n in range(200):
            buffer[0] = n
            yield buffer

    assert np.ravel(stored(bw.Array(shape=None), refilled())["x"][:]).tolist() == list(range(200))


def test_a_zone_may_move_a_moment_past_the_years_of_datetime(stored):
    last = datetime(9999, 12, 31, 23, tzinfo=timezone(timedelta(hours=-2)))
    assert stored(bw.Timestamp("s"), [last])["x"][0] == np.datetime64("10000-01-01T01")
    with pytest.raises(bw.DataError, match="does not fit the unit 'ns'"):
        stored(bw.Timestamp(), [last])


def test_text_comes_back_the_same(stored):
    values = ["", "a\0", "naïve 猫 🐈", "line\r\n", "bad name \udcff", "long " * 10_000]
    assert stored(bw.Text(), values)["x"][:] == values
    assert stored(bw.Text(), np.array(["a", "bc"]))["x"][:] == ["a", "bc"]


def test_bytes_and_files_come_back_the_same(stored, tmp_path):
    (tmp_path / "f").write_bytes(b"file")
    values = [b"", b"\0\xff\0", bytearray(b"ab"), memoryview(b"abcd")[::2], tmp_path / "f"]
    column = stored(bw.Bytes(), values)["x"]
    assert column[:] == column.raw(slice(None)) == [b"", b"\0\xff\0", b"ab", b"ac", b"file"]


@pytest.mark.parametrize("name", ["missing", "", "long" * 100, "a\0b"])
def test_a_path_that_cannot_be_read_is_a_bad_value(stored, tmp_path, name):
    with pytest.raises(bw.DataError, match="row 0"):
        stored(bw.Bytes(), [tmp_path / name])


def test_given_classes_fix_the_numbering(stored):
    ds = stored(bw.Label(["dog", "cat"]), ["cat", "dog", 1])
    assert (ds["x"][:].tolist(), ds.schema["x"].names) == ([1, 0, 1], ["dog", "cat"])
    with pytest.raises(bw.DataError, match="Did you mean 'cat'"), ds.write() as w:
        w.append({"x": "cats"})


def test_an_enum_of_text_stands_for_its_values(stored):
    pet = Enum("Pet", {"CAT": "cat", "DOG": "dog"}, type=str)
    for column in bw.Label(), bw.Label(list(pet)), bw.Label(["cat", "dog"]):
        ds = stored(column, [pet.DOG, "cat"])
        assert (ds.schema["x"].names, ds["x"][:].tolist()) == (["cat", "dog"], [1, 0])


def test_new_classes_never_renumber_old_ones(stored):
    ds = stored(bw.Label(), ["dog", "cat"])
    with ds.write() as w:
        w.extend({"x": ["eel", "ant", "dog"]})
        w.append({"x": "bee"})
    assert bw.open(ds.source.storage).schema["x"].names == ["cat", "dog", "ant", "eel", "bee"]
    assert ds["x"][:].tolist() == [1, 0, 3, 2, 1, 4]
    assert bw.open(ds.source.storage, 1).schema["x"].names == ["cat", "dog"]


@pytest.mark.parametrize("form", [list, np.array, Series])
def test_classes_are_sorted_over_a_whole_extend(form):
    ds = bw.create("memory://", {"label": bw.Label(), "file": bw.Bytes()})
    with ds.write() as w:
        w.extend({"label": form(["dog"] * 99 + ["cat"]), "file": [b""] * 100})
    assert ds.schema["label"].names == ["cat", "dog"]


def test_a_refused_row_adds_no_class():
    ds = bw.create("memory://", {"label": bw.Label(), "word": bw.Text()})
    with ds.write() as w:
        with pytest.raises(bw.DataError):
            w.append({"label": "ant", "word": 5})
        w.append({"label": "bee", "word": ""})
    assert ds.schema["label"].names == ["bee"]


def test_changing_the_list_of_names_renumbers_nothing_stored(stored):
    ds = stored(bw.Label(), ["cat", "dog"])
    with pytest.raises(bw.ReadOnlyError, match="copy"):
        ds.schema["x"].names.insert(0, "background")
    with ds.write() as w:
        w.append({"x": "cat"})
    assert (ds["x"][:].tolist(), ds.schema["x"].names) == ([0, 1, 0], ["cat", "dog"])


def test_integer_labels_keep_their_values_and_take_no_names(stored):
    ds = stored(bw.Label(), [7, -1, 1000])
    assert ds["x"][:].tolist() == [7, -1, 1000]
    with pytest.raises(bw.DataError, match="holds integers"), ds.write() as w:
        w.append({"x": "cat"})


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((bw.Array, {"dtype": dtype}) for dtype in ("str", "complex64", "nope", object)),
        *((bw.Array, {"shape": shape}) for shape in (0, -1, (2, 1.5), (2**16, 2**16))),
        *((bw.Label, {"names": n}) for n in ("ab", 3, [1], ["a", "a"], {"a"}, {"b": 1, "a": 0})),
        *((bw.Text, {"chunk_bytes": size}) for size in (0, "1MB", 2**31)),
        (bw.Image, {"format": "gif"}),
        (bw.Image, {"format": "jpeg"}),
        (bw.Image, {"quality": 90}),
        (bw.Image, {"format": "jpeg", "quality": 101}),
        (bw.Image, {"max_side": 0}),
    ],
)
def test_bad_options_are_refused(kind, options):
    with pytest.raises(bw.OptionError):
        kind(**options)


@pytest.mark.parametrize(
    "column",
    [
        bw.Array(np.uint16, [None, np.int64(3)], chunk_bytes=np.int32(99)),
        bw.Label(np.array(["b", "a"]), grow=np.True_),
        bw.Embedding(2, nonzero=np.True_),
        bw.Image("JPG", 80, max_side=64),
    ],
    ids=repr,
)
def test_a_type_is_stored_with_its_options(stored, column):
    assert stored(column, []).schema == {"x": column}
