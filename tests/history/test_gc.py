"""gc removes what nothing needs, and nothing else, whatever runs beside it."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import pytest
from history.doing import again, contents, do, values

import batchwell as bw
from batchwell.store.format import packs

NOW = timedelta(0)


def test_by_default_it_keeps_all_history_and_young_files(pets, spy):
    do(pets, "clear")
    strays = [".staging/.0123456789abcdef.tmp", f"data/{'0' * 32}"]
    for name in *strays, "data/notes.txt":
        spy.create(name, [b"abc"])
    assert pets.gc() == pets.gc(older_than=timedelta.max) == ([], [], 0)
    assert pets.gc(grace=NOW) == ([], strays, 6)
    assert (len(again(pets, 1)["photo"][:]), spy.read("data/notes.txt")) == (6, b"abc")


def test_dropping_frees_space_at_once_and_says_so_to_readers(pets):
    reader = again(pets)
    do(pets, "clear")
    assert pets.gc(older_than=timedelta(hours=1)).versions == []
    found = pets.gc(keep_last=1)
    assert (found.versions, found.freed_bytes > 300_000) == ([0, 1], True)
    assert [line.dropped for line in pets.log()] == [False, True, True]
    uses = [lambda: reader[0], lambda: again(pets, 1), lambda: pets.restore(reader)]
    for use in *uses, lambda: reader.tag("late"), lambda: do(reader, "delete", 0):
        with pytest.raises(bw.NotFoundError, match=r"Version 1 .* was dropped by gc"):
            use()
    assert len(do(reader, "append", {"photo": b"", "label": "cat", "age": 0})) == 1


def test_branches_can_still_be_merged(pets):
    fix = do(pets.branch("fix"), "update", 0, {"age": 10})
    do(do(pets, "update", 1, {"age": 7}), "update", 1, {"age": 11})
    assert pets.gc(keep_last=1).versions == [0, 4]
    pets.merge(fix)
    assert values(pets, "age") == [10, 11, 2, 3, 4, 5]


def test_deleted_rows_and_columns_can_be_erased(pets, spy, tiny_limits):
    do(pets, "add_column", "secret", bw.Bytes(), [b"hunter2"] * 6)
    do(do(pets, "delete", 4), "drop_column", "secret")
    before = contents(pets)
    pets.compact(everything=True)
    pets.gc(keep_last=1)
    assert not any(b"\4" * 99 in data or b"hunter2" in data for data in spy.objects.values())
    assert contents(again(pets)) == before


def test_a_write_that_outlasts_the_grace_fails_cleanly(pets, monkeypatch):
    monkeypatch.setattr(packs, "PACK_BYTES", 1)

    def write():
        with pets.write() as w:
            w.add_column("x", bw.Bytes(chunk_bytes=1), [b"x"] * 6)
            w.packs.flush()
            assert len(again(pets).gc(grace=NOW).objects) == 6

    with pytest.raises(bw.ConflictError, match="longer grace"):
        write()
    assert (again(pets).version, pets.verify()) == (1, [])


def test_it_refuses_to_guess_past_damage(pets, spy, tiny_limits):
    do(pets, "add_column", "x", bw.Bytes(chunk_bytes=1), [b"x"] * 6)
    spy.objects[pets.source.root.columns["x"].run.pages[0].span.pack] = b""
    before = dict(spy.objects)
    with pytest.raises(bw.CorruptDataError):
        pets.gc(grace=NOW, keep_last=1)
    assert spy.objects == before


RIVALS = {
    "append": lambda ds: do(ds, "append", {"photo": b"new", "label": "ant", "age": 9}),
    "update": lambda ds: do(ds, "update", [0, 2, 4], {"photo": b"new"}),
    "restore": lambda ds: ds.restore(1),
    "merge": lambda ds: ds.merge(4),
    "compact": lambda ds: ds.compact(),
    "tag": lambda ds: again(ds, 1).tag("old"),
    "branch": lambda ds: again(ds, 2).branch("old"),
    "save_view": lambda ds: ds.save_view("old", again(ds, 1)[:3]),
    "gc": lambda ds: ds.gc(keep_last=1, grace=NOW),
}


@pytest.mark.parametrize("rival", RIVALS)
@pytest.mark.parametrize("gc_is_outer", [True, False])
def test_gc_and_any_write_may_meet_at_any_call(tiny_limits, pets, spy, rival, gc_is_outer):
    do(pets, "update", slice(None), {"photo": b"second"})
    do(pets.branch("gone"), "update", 0, {"age": 10})
    pets.delete_branch("gone")
    do(do(pets, "clear"), "extend", {"photo": [b"third"] * 6, "label": [1] * 6, "age": range(6)})
    do(pets, "delete", 5)
    spy.create(f"data/{'0' * 32}", [b"stray"])
    start, outer, inner = dict(spy.objects), *(RIVALS["gc"], RIVALS[rival])[:: gc_is_outer or -1]

    def run(action, storage):
        with suppress(bw.NotFoundError, bw.ConflictError):
            action(bw.open(storage))

    for call in itertools.count():
        spy.inner.objects = dict(start)
        spy.watch()
        spy.before = {call: lambda: run(inner, spy.inner)}
        run(outer, spy)
        if spy.before:
            break
        after = bw.open(spy.inner)
        assert after.verify() == []
        for name in [*after.branches(), *after.tags()]:
            assert len(again(after, name)["photo"][:]) >= 5
        assert [len(after.view(name)["photo"][:]) for name in after.views()] in ([], [3])


def test_gc_beside_busy_writers_and_readers_loses_nothing(tmp_path, tiny_limits):
    bw.create(tmp_path, {"n": bw.Array("int64"), "twice": bw.Array("int64")})
    landed, done = [], threading.Event()

    def write(first):
        for n in range(first, first + 15):
            with suppress(bw.ConflictError, bw.NotFoundError):  # gc gives it no grace at all.
                ds = do(bw.open(tmp_path), "append", {"n": n, "twice": 2 * n})
                landed.append(n)
                ds.compact()

    def read():
        while not done.is_set():
            with suppress(bw.NotFoundError):
                ds = bw.open(tmp_path)
                assert (ds["n"][:] * 2 == ds["twice"][:]).all()

    def collect():
        while not done.wait(0.02):
            with suppress(bw.ConflictError):
                bw.open(tmp_path).gc(keep_last=1, grace=timedelta(seconds=0.05))

    with ThreadPoolExecutor(5) as pool:
        others = [pool.submit(read), pool.submit(collect)]
        try:
            list(pool.map(write, [0, 100, 200]))
        finally:
            done.set()
        assert [other.result() for other in others] == [None, None]
    ds = bw.open(tmp_path)
    assert (sorted(ds["n"][:]), ds.verify()) == (sorted(landed), [])
    assert landed
