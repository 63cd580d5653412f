"""Failing storage and damaged bytes never give half a version, or wrong data."""

import itertools
import re
from contextlib import suppress

import numpy as np
import pytest

import batchwell as bw
from batchwell.store.format import log, manifest, packs

WORDS = [f"word {n} " * 9 for n in range(24)]


def add(ds, words):
    with ds.write() as w:
        w.extend({"x": words})


@pytest.mark.parametrize("rival", [[], ["rival"]], ids=["alone", "rebasing"])
@pytest.mark.parametrize("stay_down", [False, True], ids=["once", "crash"])
@pytest.mark.parametrize("late", [False, True], ids=["before", "after"])
def test_a_failure_at_any_call_leaves_the_old_or_the_new_version(
    spy, stored, monkeypatch, late, stay_down, rival
):
    monkeypatch.setattr(packs, "PACK_BYTES", 150)
    old, new, outcomes = WORDS[:12] + rival, WORDS[12:], set()
    for call in itertools.count():
        spy.objects.clear()
        ds = stored(bw.Text(chunk_bytes=1), WORDS[:12], at=spy)
        add(bw.open(spy), rival)
        spy.watch(call, late=late, stay_down=stay_down)
        with suppress(bw.StorageError):
            add(ds, new)
        failed = spy.failed
        spy.watch()
        after = bw.open(spy)
        found = after["x"][:]
        assert found in ([old, old + new] if ds.version == 1 else [old + new])
        add(after, ["next"])
        assert bw.open(spy)["x"][:] == [*found, "next"]
        if not failed:
            break
        outcomes.add(len(found))
    assert outcomes == {len(old), len(old + new)}


def test_a_commit_whose_fate_is_unknown_says_so(spy):
    ds = bw.create(spy, {"x": bw.Text()})
    spy.watch(3, late=True)
    with pytest.raises(bw.StorageError, match="may have landed"):
        add(ds, ["a"])
    assert bw.open(spy)["x"][:] == ["a"]


def test_a_read_that_failed_can_be_repeated(spy, stored):
    stored(bw.Text(chunk_bytes=1), WORDS, at=spy)
    for call in range(3):  # The page, the table and the block.
        column = bw.open(spy)["x"]
        spy.watch(call)
        with pytest.raises(bw.StorageError, match="Column 'x'"):
            column[5]
        assert column[:] == WORDS


def damaged_copies(data):
    for at in range(len(data)):
        yield data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]
        yield data[:at] + data[at + 1 :]
        if at % 16 == 0:
            yield data[:at]


def test_any_flipped_or_missing_byte_gives_an_error_or_the_right_data(spy, monkeypatch):
    monkeypatch.setattr(manifest, "TAIL_CHUNKS", 1)
    schema = {"word": bw.Text(chunk_bytes=100), "label": bw.Label(), "image": bw.Image()}
    ds = bw.create(spy, schema)
    with ds.write() as w:
        images = np.arange(18, dtype=np.uint8).reshape(3, 2, 3)
        w.extend({"word": WORDS[:3], "label": ["b", "a", "b"], "image": images})

    def contents():
        ds = bw.open(spy)
        return ds.schema, ds.log(), [np.asarray(ds[name]).tolist() for name in schema]

    expected, refusals = contents(), {name: [] for name in spy.objects}
    for name, data in list(spy.objects.items()):
        for spy.objects[name] in damaged_copies(data):
            try:
                assert contents() == expected
            except bw.CorruptDataError as error:
                refusals[name].append(str(error))
        spy.objects[name] = data
    assert not refusals.pop(log.HINT)
    for name, messages in refusals.items():
        place = r"Column '\w+' of version 1: rows? \d.*" if name.startswith("data/") else ""
        assert messages
        assert all(re.match(f"{place}memory:///{name} is damaged", text) for text in messages)


@pytest.mark.parametrize("bad", [0, 21, 63])
def test_damage_is_named_by_its_rows_and_spares_the_rest(spy, stored, bad):
    values = [bytes([n]) * 4096 for n in range(64)]
    stored(bw.Bytes(chunk_bytes=1 << 16), values, at=spy)
    [pack] = spy.names("data/")
    spy.objects[pack] = spy.objects[pack].replace(values[bad], b"\xff" * 4096)
    column, first = bw.open(spy)["x"], bad // 4 * 4
    rest = [row for row in reversed(range(64)) if not first <= row < first + 4]
    for _ in range(3):  # Past the point where the reader tries to keep the whole column.
        assert [column[row] for row in rest] == [values[row] for row in rest]
        with pytest.raises(bw.CorruptDataError, match=f"'x' .* rows {first} to {first + 3}: "):
            column[[1, bad]]


def test_a_missing_pack_is_named_and_spares_the_rest(storage, stored):
    ds = stored(bw.Text(), ["lost"], at=storage)
    [pack] = storage.names("data/")
    add(ds, ["kept"])
    storage.delete(pack)
    assert [ds["x"][1] for _ in range(9)] == ["kept"] * 9
    with pytest.raises(bw.StorageError, match=f"Column 'x' .*{pack} is missing"):
        ds["x"][0]


def test_a_missing_last_entry_is_not_taken_for_the_end(storage, stored):
    stored(bw.Text(), ["a"], at=storage)
    storage.delete("log/000000000001")
    with pytest.raises(bw.CorruptDataError, match="000000000001 is missing"):
        bw.open(storage)


def test_an_entry_under_another_number_is_damage(storage, stored):
    stored(bw.Text(), ["a"], at=storage)
    storage.create("log/000000000002", [storage.read("log/000000000000")])
    with pytest.raises(bw.CorruptDataError, match="000000000002 is damaged"):
        bw.open(storage)


def test_a_stale_lost_or_damaged_hint_still_finds_the_end(spy):
    ds, hints = bw.create(spy, {"x": bw.Text()}), [None, b"", b"\0" * 18, b"5"]
    for word in WORDS:
        hints.append(spy.read(log.HINT))
        add(ds, [word])
        for spy.objects[log.HINT] in hints:
            assert bw.open(spy).version == ds.version
        add(ds, [word])


def test_a_newer_format_asks_for_an_upgrade(spy, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(log, "FORMAT", 2)
        bw.create(spy, {"x": bw.Text()})
    with pytest.raises(bw.StorageError, match=r"format 2.*Upgrade"):
        bw.open(spy)


def test_no_stored_name_reaches_outside_the_dataset(spy):
    with pytest.raises(bw.CorruptDataError, match="no pack"):
        packs.Span("data/../../secret", 0, 1, 1, 0).read(spy)
    assert spy.calls == []
