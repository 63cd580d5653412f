"""The limits of docs/limits.md, at their edges, where the tests of a feature do not reach them."""

from functools import reduce

import pytest

import batchwell as bw
from batchwell.store.format import root


def nested(levels):
    return reduce(lambda inner, _: [inner], range(levels), 1)


@pytest.mark.parametrize(
    ("largest", "next_up", "message"),
    [(nested(100), nested(101), "100 levels"), (1 - 10**4300, 10**4300, "4,300 digits")],
    ids=["levels", "digits"],
)
def test_a_json_value_is_read_back_up_to_its_limit(largest, next_up, message):
    ds = bw.create("memory://", {"x": bw.Json()})
    with ds.write() as w:
        w.append({"x": largest})
    assert ds["x"][0] == largest
    with pytest.raises(bw.DataError, match=message), ds.write() as w:
        w.append({"x": next_up})


def test_a_state_is_read_back_up_to_its_limit():
    run = bw.Checkpoints("memory://")
    assert run.load(run.save(nested(99))) == nested(99)
    with pytest.raises(bw.DataError, match="over 100 levels"):
        run.save(nested(100))


def test_a_long_name_and_too_many_columns_are_refused(monkeypatch):
    with pytest.raises(bw.OptionError, match="1,001 characters, and the limit is 1,000"):
        bw.create("memory://", {"n" * 1001: bw.Text()})
    with pytest.raises(bw.OptionError, match="100,001 columns, and the limit is 100,000"):
        bw.create("memory://", dict.fromkeys(map(str, range(100_001)), bw.Text()))
    ds = bw.create("memory://", {"n" * 1000: bw.Text()})
    monkeypatch.setattr(root, "MAX_COLUMNS", 1)
    with pytest.raises(bw.OptionError, match="2 columns"), ds.write() as w:
        w.add_column("more", bw.Text())
    assert bw.open(ds.source.storage).version == 0
