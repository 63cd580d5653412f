"""Damaged bytes give an error or the right data, and `verify` names what they cost."""

import tracemalloc
from datetime import timedelta

import numpy as np
import pytest
from history.doing import again, contents, do

import batchwell as bw
from batchwell.store.format import log


def damaged_copies(data, stride):
    for at in range(0, len(data), stride):
        yield data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]
        if at % 8 == 0:
            yield data[:at] + data[at + 1 :]
            yield data[:at]


def test_any_flipped_or_missing_byte_gives_an_error_or_the_right_data(spy, tiny_limits):
    ds = bw.create(spy, {"word": bw.Text(chunk_bytes=1), "label": bw.Label(), "image": bw.Image()})
    images = [*np.arange(12, dtype=np.uint8).reshape(2, 2, 3), None, None]
    do(ds, "extend", {"word": ["a" * 99, "", "c", None], "label": list("baba"), "image": images})
    with ds.write() as w:
        w.update([0, 3], {"label": "a long name of a class"})
        w.delete(2)
    ds.save_view("few", ds[::-1])
    spy.create(f"data/{'0' * 32}", [b"stray"])
    ds.gc(grace=timedelta(0))

    def everything():
        ds = bw.open(spy.inner)
        return ds.log(), contents(ds.view("few")), contents(again(ds, 1)), list(ds.diff(1).changed)

    expected, refused = everything(), set()
    for name, data in list(spy.objects.items()):
        # An entry has one checksum over all of it. A pack has many, so each of its bytes is tried.
        for copy in damaged_copies(data, 1 if name.startswith("data/") else 37):
            spy.objects[name] = copy
            try:
                assert everything() == expected
            except bw.CorruptDataError as error:
                assert f"{name} is damaged" in str(error)  # noqa: PT017
                refused.add(name)
        for copy in damaged_copies(data, 11 if name.startswith("data/") else 499):
            spy.objects[name] = copy
            assert name == log.HINT or any(name in one.message for one in ds.verify())
        spy.objects[name] = data
    assert len(spy.objects.keys() - refused) == 3  # The hint, gc's list, and the view's entry.


def test_no_damaged_size_is_believed(pets, spy):
    [pack] = spy.names("data/")
    data = spy.objects[pack]
    tracemalloc.start()
    try:
        for at in range(len(data) - 250, len(data)):
            spy.objects[pack] = data[:at] + bytes([data[at] ^ 0x80]) + data[at + 1 :]
            with pytest.raises(bw.CorruptDataError):
                [again(pets)[name][-1] for name in pets.schema]
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


def spoil(spy, value):
    [name] = (name for name, data in spy.objects.items() if value in data)
    spy.objects[name] = spy.objects[name].replace(value, b"?" * len(value), 1)


def found(ds, **options):
    return [(one.version, one.column, one.rows.tolist()) for one in ds.verify(**options)]


def test_verify_names_rows_as_they_now_stand_and_they_can_be_mended(pets, spy):
    do(do(pets, "delete", 0), "update", 0, {"photo": b"new"})
    spoil(spy, b"\1" * 999)
    spoil(spy, b"\4" * 999)
    ds = again(pets)
    assert sorted(found(ds)) == [(2, "photo", [0]), (3, "photo", [3])]
    with pytest.raises(bw.CorruptDataError, match="Column 'photo' of version 3: row 3: "):
        ds[3]
    assert [ds[row]["age"] for row in (0, 1, 2, 4)] == [1, 2, 3, 5]
    do(ds, "update", 3, {"photo": b"mended"})
    ds.compact()
    assert found(ds, history=False) == []


def test_verify_names_a_missing_pack_and_a_missing_entry(pets, spy):
    [pack] = spy.names("data/")
    do(do(pets, "append", {"photo": b"", "label": "cat", "age": 6}), "delete", 0)
    spy.delete(pack)
    spy.delete("log/000000000002")
    lost = [(3, name, list(range(5))) for name in pets.schema]
    assert found(again(pets)) == [*lost, (2, None, [])]
    assert again(pets)[5]["age"] == 6


def test_old_versions_outlive_a_damaged_last_entry(pets, spy):
    do(pets, "delete", 0)
    spoil(spy, b'"version":2')
    with pytest.raises(bw.CorruptDataError, match="000000000002 is damaged"):
        again(pets)
    assert (len(again(pets, 1)["photo"][:]), found(again(pets, 1))) == (6, [(2, None, [])])


def test_storage_that_is_down_is_not_reported_as_damage(pets, spy):
    spy.watch(1, stay_down=True)
    with pytest.raises(bw.StorageError, match="Injected"):
        pets.verify()
