"""Reading by row, slice, list and mask, and splitting."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import batchwell as bw

NUMBERS = np.arange(100, 110)


@pytest.fixture(scope="module")
def ds():
    ds = bw.create("memory://", {"n": bw.Array("int64"), "word": bw.Text(chunk_bytes=9)})
    with ds.write() as w:
        w.extend({"n": NUMBERS, "word": map(str, NUMBERS)})
    return ds


@pytest.mark.parametrize("row", [3, -7, np.uint8(3), np.array(3), torch.tensor(3)])
def test_a_position_gives_one_row(ds, row):
    assert ds[row] == {"n": 103, "word": "103"}
    assert (ds["word"][row], ds["_id"][row]) == ("103", 3)


@pytest.mark.parametrize(
    "key",
    [
        *(slice(None), slice(2, 5), slice(None, None, -3), slice(8, 99), slice(5, 2)),
        *([], [7, 0, 7, -1], range(3), np.array([9, 1], np.uint64), np.array([-1], np.int8)),
        *(NUMBERS % 3 == 0, [True, False] * 5, NUMBERS < 0),
    ],
    ids=str,
)
def test_many_rows_are_chosen_as_numpy_chooses_them(ds, key):
    expected = NUMBERS[key].tolist()
    assert ds["n"][key].tolist() == [row["n"] for row in ds[key]] == expected
    assert ds["word"][key] == ds[key]["word"][:] == list(map(str, expected))
    assert ds["n"][key].dtype == np.int64


def test_views_compose_and_keep_ids(ds):
    view = ds[::-1][2:8][[0, -1]]
    assert list(view["n"]) == [107, 102]
    assert np.asarray(view["_id"]).tolist() == [7, 2]


@pytest.mark.parametrize(
    "key",
    [
        *(10, -11, 2**70, [0, 10], np.array([2**64 - 1], np.uint64), [True, False]),
        *(1.0, True, None, [0.5], [[0]], [[0], [1, 2]], (3, 1), {1}),
        *(slice(0.5, 2), slice(0, 2, 0)),
    ],
    ids=str,
)
def test_what_names_no_rows_is_refused(ds, key):
    for rows in ds, ds["n"]:
        with pytest.raises(bw.RowError):
            rows[key]


def test_an_unknown_column_suggests_the_nearest(ds):
    with pytest.raises(bw.ColumnError, match="Did you mean 'word'"):
        ds["words"]


def test_a_ragged_column_is_no_array(stored):
    with pytest.raises(bw.DataError, match="Column 'x' does not fit one array"):
        np.asarray(stored(bw.Array("int8", (None,)), [[1], [1, 2]])["x"])


def test_a_long_key_is_cut_short_where_it_names_a_row():
    ds = bw.create("memory://", {"key": bw.Text(), "x": bw.Array()})
    with ds.write() as w:
        w.append({"key": "k" * 100_000, "x": None})
    with pytest.raises(bw.DataError, match=r"row 0 \(k{1000}\)"):
        next(iter(bw.Loader(ds, batch_size=1)))


def test_a_number_that_is_too_large_is_told_the_limit(ds):
    with pytest.raises(bw.OptionError, match=f"seed must be a whole number from 0 to {2**63 - 1}"):
        ds.split([0.5, 0.5], seed=2**63)


def test_only_files_are_read_raw(ds):
    with pytest.raises(bw.OptionError, match="'word' holds no files"):
        ds["word"].raw(0)


def test_pil_opens_one_row(stored):
    with pytest.raises(bw.RowError, match="one row"):
        stored(bw.Image(), [np.zeros((2, 2), np.uint8)])["x"].pil([0])


@pytest.mark.parametrize("shape", [(2,), (None,)])
def test_what_is_read_belongs_to_the_caller(stored, shape):
    column = stored(bw.Array("int8", shape), [[1, 2]])["x"]
    for _ in range(5):  # Past the point where the column is kept in memory.
        value = column[0]
        assert value.tolist() == [1, 2]
        value[:] = 0


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(
    commits=st.lists(
        st.lists(st.sampled_from([0, 1, 9, 3000, 8192, 20_000]), min_size=1), max_size=4
    ),
    chunk_bytes=st.sampled_from([1, 10, 20_000, 1 << 20]),
    seed=st.integers(0, 99),
)
def test_any_rows_read_back_however_they_were_cut(commits, chunk_bytes, seed):
    rng, expected = np.random.default_rng(seed), []
    schema = {
        "plain": bw.Bytes(chunk_bytes=chunk_bytes),
        "packed": bw.Array("uint8", None, chunk_bytes=chunk_bytes),
    }
    ds = bw.create("memory://", schema)
    for sizes in commits:
        values = [rng.integers(rng.choice([2, 256]), size=size, dtype=np.uint8) for size in sizes]
        expected += map(bytes, values)
        with ds.write() as w:
            w.extend({"plain": map(bytes, values), "packed": values})
    for count in 1, 3, len(ds), len(ds), len(ds):
        rows = rng.permutation(len(ds))[:count]
        assert ds["plain"][rows] == list(map(bytes, ds["packed"][rows]))
        assert ds["plain"][rows] == [expected[row] for row in rows]


def sides(view, shares, **options):
    return [side["x"][:].tolist() for side in view.split(shares, **options)]


def test_a_split_deals_every_row_once_in_about_its_shares(stored):
    ds = stored(bw.Array("int32"), range(10_000))
    parts = sides(ds, [0.7, 0.2, 0.1])
    assert sorted(row for part in parts for row in part) == list(range(10_000))
    assert [len(part) for part in parts] == pytest.approx([7000, 2000, 1000], abs=150)
    assert parts == sides(ds, [0.7, 0.2, 0.1], seed=0) != sides(ds, [0.7, 0.2, 0.1], seed=1)


def test_a_row_keeps_its_side_as_the_dataset_grows_or_is_reordered(stored):
    ds = stored(bw.Array("int32"), range(100))
    _, held_out = sides(ds, [0.8, 0.2])
    with ds.write() as w:
        w.extend({"x": range(100, 200)})
    assert [row for row in sides(ds, [0.8, 0.2])[1] if row < 100] == held_out
    assert sides(ds[99::-1], [0.8, 0.2])[1] == held_out[::-1]


@pytest.mark.parametrize("outer", [0, 1])
def test_a_side_can_be_split_again_with_the_same_seed(stored, outer):
    side = stored(bw.Array("int32"), range(10_000)).split([0.8, 0.2])[outer][::-1]
    shares = [len(part) / len(side) for part in side.split([0.75, 0.25])]
    assert shares == pytest.approx([0.75, 0.25], abs=0.03)


@pytest.mark.parametrize(
    "shares",
    [0.8, [], [80, 20], [1.5, -0.5], ["a"], [[0.5], 0.5], [np.nan, 1], [1 - 1e-9, 1e-9]],
    ids=str,
)
def test_bad_shares_and_empty_sides_are_refused(ds, shares):
    with pytest.raises(bw.OptionError, match="share"):
        ds.split(shares)


def test_scattered_rows_of_many_blocks_come_in_the_order_asked(tmp_path, monkeypatch):
    monkeypatch.setattr("batchwell.store.snapshot.KEPT_BYTES", 0)
    numbers = np.arange(30_000)
    columns = {"text": [f"{n:0200}" for n in numbers], "vector": np.tile(numbers, (25, 1)).T}
    ds, rows = bw.ingest(columns, tmp_path), np.random.default_rng(0).choice(numbers, 2000)
    assert list(map(int, ds["text"][rows])) == rows.tolist()
    assert np.array_equal(ds["vector"][rows], columns["vector"][rows])
