"""Names, times, merges and what a conflict says."""

import pickle
from datetime import UTC, datetime, timedelta, timezone

import pytest
from history.doing import again, contents, do, values

import batchwell as bw


def test_a_branch_goes_its_own_way_with_ids_of_its_own(pets):
    fix = pets.branch("fix")
    for ds in fix, pets, fix:
        do(ds, "append", {"photo": b"", "label": "cat", "age": 9})
    assert (pets["_id"][6:].tolist(), again(pets, "fix")["_id"][6:].tolist()) == ([7], [6, 8])
    assert [line.version for line in fix.log()] == [5, 3, 1, 0]
    pets.merge("fix")
    assert pets["_id"][:].tolist() == list(range(9))
    assert (pets.log(1)[0].parents, pets.log(1)[0].message) == ([4, 5], "Merge fix")
    with pytest.raises(bw.NotFoundError, match="no data: Name the branch 'fix'"):
        again(pets, 2)


def test_only_a_branch_can_be_written(pets, spy):
    pets.tag("v1")
    for old in again(pets, "v1"), again(pets, 1), bw.open(spy, asof=datetime.now()):
        for change in old.compact, lambda: old.restore(0), lambda: old.merge("main"):  # noqa: B023
            with pytest.raises(bw.ReadOnlyError, match="read-only"):
                change()
        with pytest.raises(bw.ReadOnlyError, match="read-only"):
            do(old, "delete", 0)
    assert len(do(again(pets, "v1").branch("on"), "delete", 0)) == 5


def test_asof_gives_a_branch_as_it_stood(pets, spy):
    fix = do(pets.branch("fix"), "delete", 0)
    do(pets, "delete", [0, 1])
    times = {line.version: line.time for line in pets.log() + fix.log()}
    tick = timedelta(microseconds=1)
    assert bw.open(spy, asof=times[4]).version == 4
    assert bw.open(spy, asof=times[4] - tick).version == 1
    assert bw.open(spy, "fix", asof=times[4].astimezone(timezone(timedelta(hours=9)))).version == 3
    assert bw.open(spy, "fix", asof=times[3] - tick).version == 1
    with pytest.raises(bw.NotFoundError, match="no branch or tag 'fix' as of"):
        bw.open(spy, "fix", asof=times[1])
    with pytest.raises(bw.NotFoundError, match="was created at"):
        bw.open(spy, asof=datetime(2000, 1, 1, tzinfo=UTC))
    for version, asof in (1, times[1]), (None, "yesterday"):
        with pytest.raises(bw.OptionError, match="asof"):
            bw.open(spy, version, asof=asof)


def test_names_are_unique_and_a_tag_moves_only_when_asked(pets):
    pets.tag("v1")
    pets.tag("v1")
    pets.save_view("few", pets[:2])
    do(pets, "delete", 0)
    for name in "v1", "few", "main":
        for give in pets.tag, pets.branch, lambda name: pets.save_view(name, pets):
            with pytest.raises(bw.ExistsError, match=name):
                give(name)
    pets.tag("v1", replace=True)
    assert (pets.tags(), pets.views(), pets.log()[0].tags) == ({"v1": 4}, {"few": 1}, ["v1"])
    pets.delete_tag("v1")
    pets.delete_view("few")
    assert pets.tags() == pets.views() == {}
    with pytest.raises(bw.NotFoundError, match="Did you mean 'main'"):
        again(pets, "mian")


@pytest.mark.parametrize("name", ["", "12", " a", "a\nb", "x" * 201, 5, None, ["a"]])
def test_what_is_no_name_is_refused(pets, name):
    for give in pets.tag, pets.branch, lambda name: pets.save_view(name, pets[:1]):
        with pytest.raises(bw.OptionError, match="will not do"):
            give(name)


def test_a_name_is_never_a_path(pets, spy):
    do(pets.branch("../../é/x"), "delete", 0)
    assert len(again(pets, "../../é/x")) == 5
    assert {name.split("/")[0] for name in spy.objects} == {"log", "data"}


def test_a_deleted_branch_takes_no_write(pets):
    fix = pets.branch("fix")
    pets.delete_branch("fix")
    with pytest.raises(bw.ConflictError, match="was deleted"):
        do(fix, "delete", 0)
    with pytest.raises(bw.OptionError, match="cannot be deleted"):
        pets.delete_branch("main")


def test_a_saved_view_keeps_its_version_order_columns_and_splits(pets):
    side = pets.split([0.7, 0.3], seed=1)[0][::-1].select(["age"])
    do(pets, "update", slice(None), {"age": 0})
    pets.save_view("side", side)
    pets.gc(keep_last=1)
    saved = again(pets).view("side")
    assert (contents(saved), saved.splits) == (contents(side), 1)
    with pytest.raises(bw.OptionError, match="one version"):
        pets.save_view("mixed", bw.concat([pets, again(pets, 1)]))


def test_another_datasets_version_is_refused(pets):
    other = bw.ingest(pets, "memory://")
    for verb in pets.merge, pets.diff, pets.restore:
        with pytest.raises(bw.OptionError, match="not a version of"):
            verb(other)


def test_a_conflict_lists_its_cells_and_changes_nothing(pets, spy):
    fix = pets.branch("fix")
    do(fix, "update", [0, 1, 2], {"label": "ant", "age": [0, 7, 7]})
    do(pets, "update", [1, 2], {"label": ["bee", "ant"], "age": [1, 8]})
    do(pets, "delete", 0)
    before = dict(spy.objects)
    with pytest.raises(bw.ConflictError) as caught:
        pets.merge("fix")
    assert spy.objects == before
    assert "'label' of the row with id 1 is 'bee' in ours, and 'ant' in theirs" in str(caught.value)
    assert "'label' of the row with id 0 is deleted in ours" in str(caught.value)
    assert pickle.loads(pickle.dumps(caught.value)).cells == {"label": [0, 1], "age": [2]}
    ours = pets.branch("ours")
    ours.merge(fix, prefer="ours")
    pets.merge(fix, prefer="theirs")
    assert (values(ours, "label")[:2], values(ours, "age")[:2]) == (["bee", "ant"], [7, 8])
    assert (values(pets, "label")[:3], values(pets, "age")[:3]) == (["ant"] * 3, [0, 7, 7])


def test_two_writers_of_one_cell_conflict_and_of_two_cells_both_land(pets):
    first, second, third = (again(pets) for _ in range(3))
    do(first, "update", 0, {"age": 10})
    assert contents(do(second, "update", 0, {"label": "ant"})[:1].select(["label", "age"])) == {
        "_id": [0],
        "label": ["ant"],
        "age": [10],
    }
    with pytest.raises(bw.ConflictError, match=r"version 3 .* is 10 there, and 11 in this write"):
        do(third, "update", 0, {"age": 11})
    assert (third.version, again(pets).version) == (1, 3)


def test_new_rows_never_lose_values_to_a_dropped_column(pets):
    do(again(pets), "drop_column", "age")
    with pytest.raises(bw.ConflictError, match="'age' is gone"):
        do(pets, "append", {"photo": b"", "label": "cat", "age": 9})


def test_a_merge_shares_their_chunks(pets, spy):
    fix = do(pets.branch("fix"), "append", {"photo": b"x" * 99_999, "label": "ant", "age": 1})
    do(fix, "update", 0, {"photo": b"y" * 99_999})
    do(pets, "append", {"photo": b"", "label": "bee", "age": 1})
    before = sum(map(len, spy.objects.values()))
    pets.merge(fix)
    assert sum(map(len, spy.objects.values())) - before < 5000
    assert [photo[:1] for photo in again(pets)["photo"][[0, 6, 7]]] == [b"y", b"x", b""]


def test_merging_back_keeps_our_label_numbers(pets):
    fix = do(pets.branch("fix"), "update", 0, {"label": "ant"})
    do(pets, "update", 1, {"label": "bee"})
    fix.merge("main")
    pets.merge("fix")
    assert pets.schema["label"].names == ["cat", "dog", "bee", "ant"]
    assert not pets.diff(fix)


def test_crossed_merges_lose_no_edit(pets):
    fix = do(pets.branch("fix"), "update", 1, {"age": 11})
    do(pets, "update", 0, {"age": 10})
    ours, theirs = pets.version, fix.version
    pets.merge(theirs)
    fix.merge(ours)
    do(pets, "update", 1, {"age": 1})  # Back to what one of the two shared versions holds.
    do(fix, "update", [2], {"age": 12})
    with pytest.raises(bw.ConflictError) as caught:
        pets.merge(fix)
    assert caught.value.cells == {"age": [1]}
    pets.merge(fix, prefer="ours")
    assert values(pets, "age") == [10, 1, 12, 3, 4, 5]


def test_compaction_folds_small_chunks_and_keeps_full_ones():
    ds = bw.create("memory://", {"x": bw.Array("int64", chunk_bytes=800)})
    do(ds, "extend", {"x": range(400)})
    for n in range(400, 430):
        do(ds, "append", {"x": n})
    do(do(ds, "delete", 150), "update", 300, {"x": -1})
    before, kept = contents(ds), ds.source.root.columns["x"].run.chunks(ds.source.storage)
    ds.compact()
    chunks = ds.source.root.columns["x"].run.chunks(ds.source.storage)
    assert [chunk.cells for chunk in chunks] == [100, 99, 100, 100, 30]
    assert [chunk in kept for chunk in chunks] == [True, False, True, False, False]
    assert contents(again(ds)) == before
    version = ds.version
    ds.compact()
    assert ds.version == version


def test_asof_takes_the_first_and_the_last_day_there_is(tmp_path):
    bw.create(tmp_path, {"label": bw.Label()})
    assert bw.open(tmp_path, asof=datetime.max).version == 0
    with pytest.raises(bw.NotFoundError, match="was created at"):
        bw.open(tmp_path, asof=datetime.min)
