import random

import pytest
from query.tables import stored

import batchwell as bw

LETTERS = ["a", "a", "b", "\0", " ", "é", "😀", "\udc80", "abababab"]


@pytest.mark.parametrize("longest", [3, 12, 300])
def test_a_test_of_text_gives_pythons_answer(longest):
    rng = random.Random(longest)
    texts = ["".join(rng.choices(LETTERS, k=rng.randint(0, longest))) for _ in range(120)]
    ds = stored(t=(bw.Text(), texts), u=(bw.Text(), texts[::-1]))
    for view in (ds, ds[rng.choices(range(120), k=60)], ds[[119]]):
        rows = list(view)
        for text in rng.choices(texts, k=6):
            start, stop = sorted(rng.choices(range(len(text) + 1), k=2))
            for test in [
                f"t == {text!r}",
                f"{text + chr(0)!r} != t",
                f"t < {text!r}",
                f"{text[start:stop]!r} in t",
                f"t in {text!r}",
                f"t.startswith({text[:stop]!r})",
                f"t.endswith({text[start:]!r})",
                f"t in {[*rng.choices(texts, k=rng.choice([2, 40])), text + chr(0)]!r}",
                f"len(t) == {len(text)}",
                "t == u or u in t",
            ]:
                if len(test) < 100_000:
                    expected = [row for row in rows if eval(test, dict(row))]
                    assert list(view.filter(test)) == expected, test
