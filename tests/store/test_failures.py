"""Failing storage and damaged bytes never give half a version, or wrong data."""

import os
import shutil

import pytest

import batchwell as bw
from batchwell.store.format import log, packs

WORDS = [f"word {n} " * 9 for n in range(24)]


def add(ds, words):
    with ds.write() as w:
        w.extend({"x": words})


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


def test_a_commit_leaves_a_copy_of_hard_links_as_it_was(tmp_path):
    ds = bw.create(tmp_path / "ds", {"n": bw.Array("int64")})
    for n in range(3):
        shutil.copytree(tmp_path / "ds", tmp_path / f"copy-{n}", copy_function=os.link)
        with ds.write() as w:
            w.append({"n": n})
    assert [len(bw.open(tmp_path / f"copy-{n}")) for n in range(3)] == [0, 1, 2]
