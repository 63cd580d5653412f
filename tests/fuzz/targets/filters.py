"""Filters that follow the grammar but not the types, and ones with stray characters."""

from datetime import UTC, datetime

import numpy as np
from fuzz.mutations import mutated, pick

import batchwell as bw

COLUMNS = {
    "n": (bw.Array("int8", chunk_bytes=2), [-128, 0, None, 127, 1]),
    "u": (bw.Array("uint64", chunk_bytes=16), [0, 1, 2**64 - 1, 2**63, None]),
    "x": (bw.Array("float16"), [0.1, np.nan, -np.inf, None, 0]),
    "flag": (bw.Array("bool", chunk_bytes=2), [True, True, None, False, False]),
    "v": (bw.Array("int32", (2,)), [[1, 2]] * 4 + [None]),
    "r": (bw.Array("int8", (None,)), [[], [1], None, [1, 2], []]),
    "label": (bw.Label(["cat", "dog", "1"]), [0, 1, 2, None, 0]),
    "text": (bw.Text(), ["", "cat", None, "é\ud800", "a" * 20]),
    "time": (bw.Timestamp(), [datetime(2020 + n, 1, 1, tzinfo=UTC) for n in range(4)] + [None]),
    "image": (bw.Image(), [np.zeros((2, 3), np.uint8)] * 4 + [None]),
    "boxes": (bw.Boxes(["cat"]), [None] * 5),
    "é b": (bw.Array("int64"), [2**63 - 1, -(2**63), 0, 1, 2]),
}
NUMBERS = ["n", "u", "x", "`é b`", "_id", "label", "v[1]", "len(r)", "image.width", "flag"]
NUMBERS += ["0", "1", "-1", "0.1", "1e999", "64", "9223372036854775808", "18446744073709551615"]
OTHERS = ["text", "label", "time", "boxes", "v", "r", "image", "True", "None", "[]", "1j", "b''"]
OTHERS += ["''", "'cat'", "'é'", r"'\0'", r"'\ud800'", "'2021-01-01'", "'9999-12-31T23:59+23:00'"]
VALUES = [*(f"V {sign} V" for sign in ["+", "-", "*", "/", "//", "%", "**"])]
VALUES += ["-V", "abs(V)", "len(V)", "v[V]", "C"]
CONDITIONS = [*(f"V {sign} V" for sign in ["==", "!=", "<", ">=", "in", "not in"])]
CONDITIONS += ["V < V <= V", "V in [V, V]", "V != ()", "V is None", "V.isna()", "V"]
CONDITIONS += ["V.str.contains(V)", "V.startswith(V)", "V.endswith(V)"]
CONDITIONS += ["C and C", "C or C", "not C", "~C", "C & C", "C | C"]


def written(rng, kind, leaves, depth=0):
    """A condition for the `kind` "C", or a value for "V"."""
    if depth > 3 or (kind == "V" and rng.random() < 0.7):
        return pick(rng, leaves if rng.random() < 0.95 else NUMBERS + OTHERS)
    form = pick(rng, CONDITIONS if kind == "C" else VALUES)
    return f"({''.join(written(rng, c, leaves, depth + 1) if c in 'CV' else c for c in form)})"


def prepare(folder):
    ds = bw.create("memory://", {name: kind for name, (kind, _) in COLUMNS.items()})
    with ds.write() as w:
        w.extend({name: values for name, (_, values) in COLUMNS.items()})

    def ids(rows, text):
        return set(rows.filter(text)["_id"][:].tolist())

    def case(rng):
        text = written(rng, "C", pick(rng, [NUMBERS, NUMBERS, OTHERS]))
        if rng.random() < 0.2:
            text = mutated(rng, text.encode()).decode(errors="surrogateescape")
        found = ids(ds, text)
        # Alone, a row has no bounds to be skipped by, no narrow type and no neighbours.
        row = int(rng.integers(len(ds)))
        assert ids(ds[[row]], text) == found & {row}, text
        assert not found & ids(ds, f"not ({text})"), text
        return "answered"

    return case
