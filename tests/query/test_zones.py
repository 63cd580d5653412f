import random
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from query.tables import Lists, Watched, ids, stored

import batchwell as bw

VALUES = {
    "n": (bw.Array("uint8"), [0, 1, 2, 3, 255]),
    "big": (bw.Array("int64"), [-(2**63), 0, 2**53, 2**53 + 1, 2**63 - 1]),
    "x": (bw.Array("float32"), [-np.inf, -0.0, 0.1, 2, 2**53, np.inf]),
    "label": (bw.Label(["a", "b", "c"]), [0, 1, 2]),
    "ok": (bw.Array("bool"), [False, True]),
}
CONSTANTS = ["0", "1", "2", "-1", "0.1", "2.5", "256", "1e999", str(2**53 + 1), f"{2**53}.0"]


def columns(rng):
    made = {}
    for name, (kind, choices) in VALUES.items():
        values = sorted(rng.choices(choices, k=40), reverse=rng.random() < 0.5)
        for odd in [None, None, rng.choice(choices), np.nan if name == "x" else None]:
            values[rng.randrange(40)] = odd
        made[name] = kind, values
    return made


def condition(rng, depth=3):
    if depth and rng.random() < 0.6:
        parts = [condition(rng, depth - 1) for _ in range(rng.randint(2, 3))]
        return f"{rng.choice(['', 'not '])}({rng.choice([' and ', ' or ']).join(parts)})"
    name, (a, b) = rng.choice(["n", "big", "x"]), rng.choices(CONSTANTS, k=2)
    op = rng.choice(["<", "<=", "==", "!=", ">", ">="])
    simple = [f"{name} {op} {a}", f"{a} {op} {name}", f"{a} <= {name} {op} {b}"]
    lists = [f"{name} in [{a}, {b}]", f"{name} not in [{a}]", "label in ['a', 'c']"]
    others = ["ok", "not ok", "ok == 0", "label != 'b'", f"{name} is None", "1 / n > 0.4", "n < x"]
    return rng.choice(2 * simple + lists + others)


def outcome(view, expression):
    try:
        return view.source.rows_of_ids(view.filter(expression)["_id"][:]).tolist()
    except bw.DataError as error:
        return str(error)


@pytest.mark.parametrize("seed", range(10))
def test_zones_change_no_result_and_no_error(seed):
    rng = random.Random(seed)
    first, second = columns(rng), columns(rng)
    second["label"] = bw.Label(["c", "a", "b"]), second["label"][1]
    some = sorted(rng.choices(range(80), k=50))
    views, sources = [], []
    for zone_rows in (None, rng.randint(1, 7)):
        sources.append(Lists(zone_rows, **first))
        both = bw.concat([bw.View(sources[-1]), bw.View(Lists(zone_rows and 5, **second))])
        views.append([bw.View(sources[-1]), both[some], both[::-3]])
    with patch("batchwell.store.query.STEP_ROWS", rng.choice([16, 100])):
        for expression in (condition(rng, rng.randint(0, 3)) for _ in range(40)):
            for plain, zoned in zip(*views, strict=True):
                assert outcome(zoned, expression) == outcome(plain, expression), expression
    assert sources[1].cells_read < sources[0].cells_read


@pytest.mark.parametrize(
    ("expression", "matches", "cells"),
    [
        ("n == 7", 1, 10),
        ("n in [7, 95, 500]", 2, 20),
        ("not (n < 35 or n > 44)", 10, 20),
        ("n == 7 or 90 <= n < 92", 3, 20),
        ("time >= '1970-01-01T00:01:35'", 5, 10),
        ("n / 2 > 1 and n < 5", 2, 10),
        ("n > 100", 0, 0),
    ],
)
def test_rows_that_cannot_match_are_not_read(expression, matches, cells):
    times = list(np.arange(100).astype("M8[s]"))
    source = Lists(10, n=(bw.Array("int32"), range(100)), time=(bw.Timestamp("s"), times))
    view = bw.View(source)
    other = bw.View(Lists(n=(bw.Array("int32"), [None]), time=(bw.Timestamp("s"), [None])))
    for each in (view, view[:], bw.concat([other, view])):
        source.cells_read = 0
        assert (len(each.filter(expression)), source.cells_read) == (matches, cells)


@pytest.mark.parametrize("seed", range(5))
def test_a_stored_dataset_answers_rightly_after_edits(seed):
    rng = random.Random(seed)
    first, later = columns(rng), columns(rng)
    ds = stored(**{n: (replace(kind, chunk_bytes=16), v) for n, (kind, v) in first.items()})
    with ds.write() as writer:
        for row in rng.sample(range(30), 8):
            writer.update(row, {name: later[name][1][row] for name in rng.sample(list(later), 2)})
        writer.delete(rng.sample(range(30, 40), 3))
    plain = bw.View(Lists(**{name: (kind, list(ds[name])) for name, kind in ds.schema.items()}))
    for expression in (condition(rng, rng.randint(0, 3)) for _ in range(60)):
        assert outcome(ds, expression) == outcome(plain, expression), expression


def test_a_stored_dataset_skips_chunks():
    watched = Watched(stored(n=(bw.Array("int64", chunk_bytes=8000), np.arange(100_000))))
    assert ids(bw.View(watched).filter("n == 50500")) == [50500]
    [(_, rows)] = watched.reads
    assert len(rows) <= 2000
