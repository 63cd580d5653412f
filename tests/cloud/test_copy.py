"""A copy is the same store, and is whole whenever it stops."""

import itertools
import json
import threading
from datetime import timedelta

import numpy as np
import pytest
import typer
from spies import SpyStorage
from typer.testing import CliRunner

import batchwell as bw
from batchwell.cli.copy import copy as verb
from batchwell.store.format import log
from batchwell.store.history import copying
from batchwell.store.storage import MemoryStorage

NOW = timedelta(0)


@pytest.fixture
def one_by_one(monkeypatch):
    """So that a call's number always means the same call."""
    monkeypatch.setattr(copying, "REQUESTS", 1)


def add(ds, *numbers):
    for n in numbers:
        with ds.write(f"Add {n}") as w:
            w.append({"n": n, "blob": np.random.default_rng(n).bytes(300)})


def start(where=None):
    ds = bw.create(where or MemoryStorage("source"), {"n": bw.Array("int64"), "blob": bw.Bytes()})
    add(ds, 1, 2)
    return ds


def eventful(ds):
    """Names come and go, and two runs of gc drop versions that no earlier copy has seen."""
    add(ds, 3)
    side = ds.branch("side")
    ds.save_view("gone", ds[:1])
    add(side, 4)
    add(ds, 5, 6)
    ds.delete_view("gone")
    ds.compact(everything=True)
    ds.gc(keep_last=2, grace=NOW)
    ds.tag("v1")
    add(side, 7)
    ds.save_view("odd", ds.filter("n % 2 == 1"))
    add(ds, 8, 9)
    ds.gc(keep_last=1, grace=NOW)
    add(ds, 10)
    return ds


def storage(ds):
    return ds.source.storage


def contents(where):
    """All that a reader can see."""
    ds, last = bw.open(where), log.last_entry(bw.open(where).source.storage)
    assert ds.verify() == []
    names = {name: list(bw.open(where, name)) for name in [*ds.branches(), *ds.tags()]}
    views = {name: list(ds.view(name)) for name in ds.views()}
    return last, ds.log(), names, views


def packs(where):
    return set(where.names("data/"))


def clone(where):
    twin = MemoryStorage("dest")
    twin.objects.update(where.objects)
    return twin


def test_a_copy_is_the_same_store(tmp_path):
    ds = eventful(start(tmp_path / "a"))
    add(ds, *range(11, 20))  # Enough chunks for pages.
    done = bw.copy(tmp_path / "a", tmp_path / "b")
    assert contents(tmp_path / "b") == contents(tmp_path / "a")
    assert (done.version, done.entries) == (ds.version, ds.version + 1)
    assert done.sent_bytes == sum(file.stat().st_size for file in (tmp_path / "b/data").iterdir())


def test_a_loader_resumes_on_the_copy():
    add(ds := start(), *range(3, 9))
    bw.copy(storage(ds), dest := MemoryStorage())
    first, second = (bw.Loader(one, batch_size=2, shuffle=True) for one in (ds, bw.open(dest)))
    batches = iter(first)
    next(batches), next(batches)
    second.load_state_dict(first.state_dict())
    assert [b["n"].tolist() for b in second] == [b["n"].tolist() for b in batches]


def test_an_index_comes_along():
    vectors = np.random.default_rng(0).random((300, 8), np.float32)
    ds = bw.ingest({"v": vectors}, MemoryStorage(), schema={"v": bw.Embedding(8)})
    ds.create_index("v")
    bw.copy(storage(ds), dest := MemoryStorage())
    assert packs(dest) == packs(storage(ds))
    assert bw.open(dest).search("v", vectors[7], k=1)["_id"][0] == 7


def test_checkpoints_are_copied_and_checked():
    run, dest = bw.Checkpoints(source := MemoryStorage()), MemoryStorage()
    frozen = np.arange(50_000)
    for step in range(5):
        run.save({"frozen": frozen, "head": np.full(9, step)}, tag="best" if step == 2 else None)
        run.gc(keep_last=1)
        if step % 2 == 0:
            bw.copy(source, dest)
    copied = bw.Checkpoints(dest)
    assert copied.verify() == []
    assert (copied.load()["head"][0], copied.load("best")["head"][0]) == (4, 2)
    assert packs(dest) == packs(source)
    largest = max(packs(source), key=lambda name: len(source.objects[name]))
    source.objects[largest] = flipped(source.objects[largest], 1000)
    with pytest.raises(bw.CorruptDataError, match=largest):
        bw.copy(source, MemoryStorage())


def test_a_second_run_sends_only_what_is_new():
    ds, dest = start(), SpyStorage()
    bw.copy(storage(ds), dest)
    add(ds, 3)
    source = SpyStorage(storage(ds))
    dest.watch()
    assert bw.copy(source, dest)[:3] == (3, 1, 1)
    assert [name[:4] for verb, name in dest.calls if verb == "create"] == ["data", "log/"]
    assert sum(name.startswith("data/") for _, name in source.calls) == 1
    assert bw.copy(source, dest) == (3, 0, 0, 0)


def test_only_what_kept_versions_need_is_copied_or_stays():
    ds, old = start(), MemoryStorage()
    bw.copy(storage(ds), old)
    eventful(ds)
    needed = packs(storage(ds))
    storage(ds).create(f"data/{'0' * 32}", [b"of a failed write"])
    for dest in old, MemoryStorage():
        bw.copy(storage(ds), dest)
        assert packs(dest) == needed
        assert contents(dest) == contents(storage(ds))
        with pytest.raises(bw.NotFoundError, match="dropped"):
            bw.open(dest, 2)


@pytest.mark.parametrize("updating", [False, True])
@pytest.mark.parametrize(("side", "late"), [("source", False), ("dest", False), ("dest", True)])
def test_a_failure_at_any_call_leaves_a_whole_store_and_resumes(one_by_one, updating, side, late):
    ds, begun = start(), MemoryStorage()
    ds.save_view("first", ds[:1])
    ds.delete_view("first")
    if updating:
        bw.copy(storage(ds), begun)
    source, final = storage(eventful(ds)), contents(storage(ds))
    for number in itertools.count():
        ends = {"source": SpyStorage(source), "dest": SpyStorage(dest := clone(begun))}
        ends[side].watch(number, late=late, stay_down=True)
        try:
            bw.copy(ends["source"], ends["dest"])
        except bw.StorageError:
            assert ends[side].failed
        if log.read_entry(dest, 0):
            assert contents(dest)[2]["main"][0]["n"] == 1
        else:
            with pytest.raises(bw.NotFoundError):
                bw.open(dest)
        bw.copy(source, dest)
        assert contents(dest) == final
        if not ends[side].failed:
            break
    assert number > 20


def test_writers_and_gc_may_work_at_the_source_at_any_moment(one_by_one):
    for number in itertools.count():
        ds, dest = start(), MemoryStorage()

        def churn(ds=ds):
            add(ds, 3)
            ds.compact(everything=True)
            ds.gc(keep_last=1, grace=NOW)

        (source := SpyStorage(storage(ds))).before[number] = churn
        bw.copy(source, dest)
        assert [row["n"] for row in contents(dest)[2]["main"]] in ([1, 2], [1, 2, 3])
        bw.copy(storage(ds), dest)
        assert packs(dest) == packs(storage(ds))
        if source.before:
            break


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def test_no_damaged_byte_is_copied():
    source = storage(bw.ingest({"n": [1, 2], "text": ["a", None]}, MemoryStorage()))
    [pack] = packs(source)
    whole = source.objects[pack]
    for at in range(len(whole)):
        for source.objects[pack] in flipped(whole, at), whole[:at]:
            with pytest.raises(bw.CorruptDataError, match=f"{pack} is damaged"):
                bw.copy(source, dest := MemoryStorage())
            assert not dest.objects
    source.delete(pack)
    with pytest.raises(bw.StorageError, match=f"{pack} is missing"):
        bw.copy(source, MemoryStorage())


def test_a_pack_that_another_tool_cut_off_is_sent_again():
    source, dest = storage(start()), MemoryStorage()
    dest.objects.update({name: source.objects[name][:-1] for name in packs(source)})
    bw.copy(source, dest)
    assert contents(dest) == contents(source)


def test_a_place_that_is_not_a_copy_is_refused_unchanged():
    ds, (forked, ahead, files, half) = start(), (MemoryStorage() for _ in range(4))
    bw.copy(storage(ds), forked)
    add(bw.open(forked), 9)
    add(ds, 3)
    bw.copy(storage(ds), ahead)
    bw.open(ahead).tag("mine")
    files.create("notes.txt", [b"mine"])
    half.create(name := log.entry_name(1), [storage(start()).read(name)])
    for dest, error, text in [
        (storage(start()), bw.ExistsError, "holds another dataset"),
        (half, bw.ExistsError, "holds another dataset"),
        (files, bw.ExistsError, "other files, such as notes.txt"),
        (forked, bw.ConflictError, r"gone its own way: .* 3 \('Add 9'\)"),
        (ahead, bw.ConflictError, "gone its own way"),
    ]:
        before = dict(dest.objects)
        with pytest.raises(error, match=text):
            bw.copy(storage(ds), dest)
        assert dest.objects == before
    with pytest.raises(bw.NotFoundError, match="no dataset"):
        bw.copy(MemoryStorage(), MemoryStorage())


def test_a_commit_at_the_destination_during_a_copy_is_kept(one_by_one):
    ds, begun = start(), MemoryStorage()
    bw.copy(storage(ds), begun)
    eventful(ds)
    for number in itertools.count():
        dest = SpyStorage(clone(begun))
        dest.before[number] = lambda dest=dest: add(bw.open(dest.inner), 99)
        try:
            bw.copy(storage(ds), dest)
        except bw.ConflictError as error:
            assert "its own way" in str(error)  # noqa: PT017
        if dest.before:
            break
        assert contents(dest.inner)[2]["main"][-1]["n"] == 99


def test_a_first_copy_waits_for_no_entry_before_the_next():
    add(ds := start(), *range(3, 10))
    together = threading.Barrier(8, timeout=20)

    class Distant(MemoryStorage):
        def create(self, name, pieces):
            if name > log.entry_name(1):
                together.wait()
            return super().create(name, pieces)

    assert bw.copy(storage(ds), Distant()).entries == 10


def test_from_a_folder_to_a_bucket_to_the_web_and_back(tmp_path, minio, bucket, proxy):
    ds, public = start(tmp_path / "a"), bucket.replace("private", "public")
    web = f"{proxy.url}/{public.removeprefix('s3://')}"
    for change in int, lambda: eventful(ds):
        change()
        bw.copy(tmp_path / "a", public)
        bw.copy(web, tmp_path / "b")
        assert contents(tmp_path / "b") == contents(tmp_path / "a")
    with pytest.raises(bw.ReadOnlyError, match="web URL"):
        bw.copy(tmp_path / "a", f"{web}/other")


def test_the_command_says_what_it_sent(tmp_path):
    start(tmp_path / "a")
    (app := typer.Typer()).command()(verb)

    def run(*options):
        return CliRunner().invoke(app, [f"{tmp_path}/a", f"{tmp_path}/b", *options]).output

    assert run().startswith("Copied 3 changes and 2 files of data, ")
    assert run() == "The copy is up to date.\n"
    assert json.loads(run("--json")) == {"version": 2, "entries": 0, "packs": 0, "sent_bytes": 0}
