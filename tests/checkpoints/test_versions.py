"""Tags, times, sharing, clean-up and damage."""

import math
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
from checkpoints.states import assert_same, damage, disk_bytes, packs, weights

import batchwell as bw
from batchwell.store.checkpoints.sharing import SCRUB_SAVES


def test_a_first_run_finds_nothing_and_makes_nothing(run):
    assert (run.latest, run.log(), run.wait()) == (None, [], None)
    with pytest.raises(bw.NotFoundError, match=r"no checkpoint at .*first run"):
        run.load()
    assert not Path(run.location).exists()
    assert (run.save("state"), run.latest) == (1, 1)


def test_versions_load_by_number_tag_and_time(memory):
    memory.save("a", tag="best", metrics={"loss": np.float32(0.5), "step": np.array(10)})
    memory.save("b", tag="best", metrics={"loss": math.inf}, message="Second")
    memory.save("c")
    memory.tag("start", 1)
    third, second, first = memory.log()
    assert [v.tags for v in (first, second, third)] == [["start"], ["best"], []]
    assert (first.metrics, second.metrics) == ({"loss": 0.5, "step": 10}, {"loss": math.inf})
    assert (memory.log(1), memory.info("best").message) == ([third], "Second")
    assert [memory.load(name) for name in (None, 1, "best", "start")] == list("caba")
    assert (memory.load(asof=second.time), memory.load("best", asof=first.time)) == ("b", "a")
    with pytest.raises(bw.NotFoundError, match=r"no tag 'bset'. Did you mean 'best'"):
        memory.load("bset")
    with pytest.raises(bw.NotFoundError, match="no checkpoint as of"):
        memory.load(asof=first.time - timedelta(microseconds=1))


@pytest.mark.parametrize(
    "options",
    [{"tag": "12"}, {"tag": ""}, {"tag": "main"}, {"metrics": {"loss": [1]}}, {"metrics": {1: 1}}],
)
def test_a_bad_option_is_refused_at_once(run, options):
    with pytest.raises((bw.OptionError, bw.ExistsError)):
        run.save(1, wait=False, **options)
    assert run.latest is None


def test_a_place_that_holds_something_else_is_left_alone(tmp_path, run):
    bw.create(tmp_path / "data.well", {"x": bw.Text()})
    with pytest.raises(bw.OptionError, match="is a dataset, not a checkpoint store"):
        bw.Checkpoints(tmp_path / "data.well")
    with pytest.raises(bw.ExistsError, match="holds other files"):
        bw.Checkpoints(tmp_path)
    run.save(1)
    with pytest.raises(bw.OptionError, match="is a checkpoint store, not a dataset"):
        bw.open(run.location)


def test_a_loaders_state_tells_the_dataset_version(tmp_path, memory):
    ds = bw.create(tmp_path / "data.well", {"x": bw.Array("int64")})
    with ds.write() as w:
        w.extend({"x": range(10)})
    loader = bw.Loader(ds.filter("x > 2"), 2)
    with ds.write() as w:
        w.append({"x": 10})
    memory.save({"data": [loader.state_dict()], "again": loader.state_dict()})
    [trained_on] = memory.log()[0].datasets
    assert trained_on._asdict() == {"location": ds.location, "version": 1}
    assert len(bw.open(*trained_on)) == 10


def test_a_new_head_adds_only_its_size(run):
    state = {f"layer{i}": weights(i, 100_000) for i in range(30)} | {"head": weights(99, 100_000)}
    run.save(state)
    for seed in range(100, 103):
        before, state["head"] = disk_bytes(run), weights(seed, 100_000)
        run.save(state)
        assert 1 < (disk_bytes(run) - before) / state["head"].nbytes < 1.01
    assert_same(run.load(), state)
    assert_same(run.load(1, key="head"), weights(99, 100_000))


def test_keep_last_keeps_the_last_and_the_tagged(tmp_path):
    run = bw.Checkpoints(tmp_path, keep_last=2)
    for step in range(6):
        run.save([weights(step), weights(9)], tag="best" if step == 1 else None, message=str(step))
    assert [v.message for v in run.log()] == ["5", "4", "1"]
    assert_same(run.load("best"), [weights(1), weights(9)])
    with pytest.raises(bw.NotFoundError, match=r"Version 1 .* dropped"):
        run.load(1)
    run.delete_tag("best")
    assert run.gc(keep_last=2).versions == [2]
    assert run.verify() == []


def test_tensors_that_freeze_one_by_one_do_not_keep_every_pack(tmp_path):
    run, state = bw.Checkpoints(tmp_path, keep_last=1), {}
    for step in range(20):
        state |= {f"frozen{step}": weights(step), "live": weights(100 + step, 100_000)}
        run.save(state)
        assert disk_bytes(run) < 3.1 * run.info().size_bytes
    assert_same(run.load(), state)


def test_damage_is_named_and_never_loaded(run):
    state = {"model": {"a": weights(0), "b": weights(1)}}
    run.save(state)
    run.save(state | {"step": 1})
    damage(run, weights(1))
    target = {"a": weights(5), "b": weights(6)}
    with pytest.raises(bw.CorruptDataError, match=r"Version 2: .*'model\.b'.*Some tensors of into"):
        run.load(key="model", into=target)
    assert_same(target["b"], weights(6))
    assert_same(run.load(key="model.a"), weights(0))
    assert [found[:2] for found in run.verify()] == [(2, "model.b"), (1, "model.b")]
    assert run.verify(run.save(state)) == []


@pytest.mark.parametrize(
    "harm", [Path.unlink, lambda pack: pack.write_bytes(pack.read_bytes()[:99])]
)
@pytest.mark.parametrize("saves", [1, 2])
def test_a_lost_or_cut_pack_is_not_shared(run, harm, saves):
    run.save({"w": weights(0)})
    [pack] = packs(run)
    for _ in range(1, saves):
        run.save({"w": weights(0)})
    harm(pack)
    with pytest.raises(bw.CorruptDataError, match=pack.name):
        bw.Checkpoints(run.location).load()
    run.save({"w": weights(0)})
    assert_same(run.load(), {"w": weights(0)})


def test_unnoticed_damage_heals_within_a_few_saves(run, caplog):
    run.save(weights(0))
    pack = damage(run, weights(0))
    for _ in range(SCRUB_SAVES):
        run.save(weights(0))
    assert_same(run.load(), weights(0))
    assert f"{pack.name} is damaged" in caplog.text


def test_a_bad_sector_under_an_old_version_does_not_stop_a_save(run):
    run.save(weights(0))
    [pack] = packs(run)
    run.save(weights(0))
    pack.unlink()
    pack.mkdir()  # Reading it is now an error, and not a miss.
    run.save(weights(0))
    assert_same(run.load(), weights(0))


def test_older_versions_outlive_a_damaged_log_entry(run):
    for step in range(3):
        run.save(step)
    Path(run.location, "log/000000000002").write_bytes(b"damaged")
    assert [found[:2] for found in run.verify()] == [(2, None)]
    Path(run.location, "log/000000000003").write_bytes(b"damaged")
    assert bw.Checkpoints(run.location).load(1) == 0


def test_writers_that_drop_each_others_versions_all_land(tmp_path):
    def write(seed):
        run = bw.Checkpoints(tmp_path, keep_last=1)
        for step in range(5):
            run.save([weights(0), weights(seed + step)], tag=f"last of {seed}")

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, [10, 20, 30]))
    for seed in (10, 20, 30):
        assert_same(
            bw.Checkpoints(tmp_path).load(f"last of {seed}"), [weights(0), weights(seed + 4)]
        )


def test_saving_and_loading_into_need_no_second_copy(run):
    state = [np.full((2000, 1000), i, np.float32).T for i in range(16)]  # Each has to be copied.
    for call, most in ((lambda: run.save(state), 8e6 + 64e6), (lambda: run.load(into=state), 80e6)):
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < most


def test_it_all_works_in_a_bucket(bucket):
    run = bw.Checkpoints(bucket, keep_last=1)
    state = {"body": weights(0, 4_000_000), "small": [weights(i) for i in range(1, 50)], "head": 0}
    assert run.latest is None
    run.save(state, tag="first")
    for seed in (100, 101):
        state["head"] = weights(seed)
        run.save(state, wait=False)
    assert [v.added_bytes for v in run.log()] == [4000, 16_196_000]
    assert_same(bw.Checkpoints(bucket).load(), state)
    assert run.verify() == []
