"""A pass over whole chunks gives what reading the same rows one by one does."""

import numpy as np
import pytest

import batchwell as bw

ROWS = 3000


@pytest.mark.parametrize("nulls", [False, True])
@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("int64", 0, 200),
        ("int64", 200, 300),
        ("int64", 65_500, 65_600),
        ("int16", -100, 100),
        ("uint64", 2**63, 2**63 + 999),
        ("int64", -(2**62), 2**62),
    ],
)
def test_integers_keep_their_values_however_narrowly_they_are_stored(dtype, low, high, nulls):
    numbers = np.sort(np.random.default_rng(0).integers(low, high, ROWS, dtype))
    values = [None if nulls and row % 7 == 0 else n for row, n in enumerate(numbers.tolist())]
    ds = bw.create("memory://", {"n": bw.Array(dtype, chunk_bytes=4000)})
    with ds.write() as w:
        w.extend({"n": values})
    middle = int(numbers[ROWS // 2])
    tests = {f"n >= {middle}": lambda n: n >= middle, "n != -1": lambda n: n != -1}
    if high < 2**32:
        tests["n * n - 250 > n"] = lambda n: n * n - 250 > n
    for text, test in [*tests.items()] * 3:  # By then the column is in memory.
        expected = [row for row, n in enumerate(values) if n is not None and test(n)]
        assert ds.filter(text)["_id"][:].tolist() == expected
    assert ds["n"][:].dtype == dtype
    assert ds["n"][:].tolist() == values


def test_many_texts_are_matched_by_all_their_bytes():
    rng = np.random.default_rng(0)
    texts = ["x" * 70 + "".join(rng.choice(list("aé"), rng.integers(4))) for _ in range(ROWS)]
    texts[::9] = ["", "a"] * (len(texts[::9]) // 2)
    ds = bw.create("memory://", {"t": bw.Text(chunk_bytes=50_000)})
    with ds.write() as w:
        w.extend({"t": texts})
    for part in "a", "x", "éa", "x" * 70 + "aé", "x" * 70:
        for text, test in [
            (f"t == {part!r}", str.__eq__),
            (f"t.str.startswith({part!r})", str.startswith),
            (f"t.str.endswith({part!r})", str.endswith),
        ]:
            expected = [row for row, value in enumerate(texts) if test(value, part)]
            assert ds.filter(text)["_id"][:].tolist() == expected
