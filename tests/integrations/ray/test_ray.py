"""A real Ray cluster. It needs ray[data], and Linux's `unshare` and `ip`.

Ray would listen on every interface, and ask other hosts about this one. So these tests start
themselves again in a network namespace that has only loopback.
"""

import io
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
from datetime import timedelta
from pathlib import Path

import numpy as np
import PIL.Image
import pyarrow as pa
import pytest
from tables.every_type import assert_same, every_type

import batchwell as bw

ISOLATED = [name for _, name in socket.if_nameindex()] == ["lo"]
SCHEMA = {"image": bw.Image(), "label": bw.Label()}

pytestmark = pytest.mark.timeout(900)


@pytest.mark.skipif(ISOLATED, reason="This is the run that it starts.")
def test_all_of_these_pass_with_only_loopback():
    inside = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    tests = [sys.executable, "-P", "-m", "pytest", "-p", "pytest_timeout", "-q", __file__]
    subprocess.run([*inside, *tests], check=True)


@pytest.fixture(scope="module")
def ray(no_real_cloud):
    if not ISOLATED:
        pytest.skip("It runs inside test_all_of_these_pass_with_only_loopback.")
    # A short path, since Ray puts sockets under it.
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        # Without this file Ray asks the clouds' metadata servers, even with reporting off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        patch.setenv("HOME", home)
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Its address is then loopback.
        import ray

        ray.init(
            "local",
            num_cpus=2,
            include_dashboard=False,
            object_store_memory=200 << 20,
            _node_ip_address="127.0.0.1",
            _temp_dir=home,
        )
        ray.data.DataContext.get_current().enable_progress_bars = False
        yield ray
        ray.shutdown()


@pytest.fixture
def bwr(ray):
    from batchwell.layers import ray

    return ray


def photo(seed, mode="RGB"):
    pixels = np.random.default_rng(seed).integers(0, 256, (20 + seed % 3, 30, 3), np.uint8)
    PIL.Image.fromarray(pixels).convert(mode).save(file := io.BytesIO(), "jpeg")
    return file.getvalue()


def pets(count=60):
    """Each run of ten rows has other classes, and the first has no notes."""
    rows = range(count)
    labels = [None if n == 33 else "zyxwvut"[n // 10 + n % 2] for n in rows]
    notes = [None if n < 10 else n / 2 for n in rows]
    return pa.table({"n": rows, "image": list(map(photo, rows)), "label": labels, "note": notes})


def blocks(ray, table):
    return ray.data.from_arrow([table.slice(at, 10) for at in range(0, len(table), 10)])


def same(dest, expected):
    ds = bw.open(dest)
    assert ds.to_arrow().equals(expected.to_arrow(), check_metadata=True)
    assert ds["_id"][:].tolist() == expected["_id"][:].tolist()
    assert (ds.version, ds.verify()) == (expected.version, [])


@pytest.mark.parametrize("place", ["folder", "bucket"])
def test_a_killed_worker_changes_nothing(ray, bwr, tmp_path, request, place):
    dest, marker = tmp_path / "ds", tmp_path / "killed"
    if place == "bucket":
        url = request.getfixturevalue("bucket")
        dest = bw.remote(url, endpoint=os.environ["AWS_ENDPOINT_URL"])

    def doomed(block):
        """The worker of the third block dies once it has stored its pack, and not yet said so."""
        from batchwell.store.format.packs import PackWriter

        if block["n"][0].as_py() == 20 and not marker.exists():
            marker.touch()
            PackWriter.close = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
        return block

    data = blocks(ray, pets()).map_batches(doomed, batch_size=None, batch_format="pyarrow")
    assert bwr.write(data, dest, schema=SCHEMA) == 1
    assert len(bw.open(dest).gc(grace=timedelta(0), dry_run=True).objects) == 1
    same(dest, bw.ingest(pets(), "memory://", schema=SCHEMA))


def test_a_slow_first_task_keeps_its_place(ray, bwr, tmp_path):
    def slow(batch):
        import time

        while 0 in batch["id"] and len(list(tmp_path.glob("data/[0-9a-f]*"))) < 1:
            time.sleep(0.05)
        time.sleep(0.5 * (0 in batch["id"]))
        return batch

    data = ray.data.range(40, override_num_blocks=4).map_batches(slow, batch_size=None)
    bwr.write(data, tmp_path)
    assert bw.open(tmp_path)["id"][:].tolist() == list(range(40))
    assert not data.context.execution_options.preserve_order


@pytest.mark.parametrize("categorical", [False, True])
@pytest.mark.parametrize("if_exists", ["append", "replace"])
def test_a_second_write_is_as_a_single_process_makes_it(ray, bwr, tmp_path, if_exists, categorical):
    more, schema = pets(), dict(SCHEMA)
    if categorical:
        more = more.set_column(2, "label", more["label"].dictionary_encode())
        del schema["label"]
    for dest in tmp_path / "ray", tmp_path / "one":
        bw.ingest(pets(20), dest, schema=SCHEMA)
    bwr.write(blocks(ray, more), tmp_path / "ray", schema=schema, if_exists=if_exists)
    same(tmp_path / "ray", bw.ingest(more, tmp_path / "one", schema=schema, if_exists=if_exists))


def test_every_type_goes_through_ray_and_back(bwr, tmp_path):
    view = every_type()
    bwr.write(bwr.read(view, override_num_blocks=3), tmp_path)
    assert_same(bw.open(tmp_path), view)


def test_tensors_of_any_shape_can_be_written(ray, bwr, tmp_path):
    def made(batch):
        images = [np.full((4 + n, 5, 3), n, np.uint8) for n in batch["id"]]
        return {"image": images, "grid": np.ones((len(images), 2, 3), np.float32)}

    data = ray.data.range(5, override_num_blocks=3).map_batches(made, batch_size=None)
    bwr.write(data, tmp_path, schema={"image": bw.Image()})
    ds = bw.open(tmp_path)
    assert ds.schema["grid"] == bw.Array("float32", (2, 3))
    assert [(one.shape[0], one.max()) for one in ds["image"]] == [(4 + n, n) for n in range(5)]


def test_a_view_is_read_in_order_by_tasks_that_share_no_chunk(bwr, tmp_path):
    from batchwell.layers.ray_reading import ViewDatasource

    schema = {"n": bw.Array("int64"), "blob": bw.Bytes(chunk_bytes=1000), "label": bw.Label()}
    rows = {"n": range(100), "blob": [bytes(100)] * 100, "label": ["a", None] * 50}
    ds = bw.ingest(rows, tmp_path, schema=schema)
    for view, per_chunk in (ds, 10), (ds[::2], 5):
        tasks = ViewDatasource(view.source, schema, decode=False).get_read_tasks(7)
        assert {task.metadata.num_rows for task in tasks} == {per_chunk, 2 * per_chunk}
        assert sum(task.metadata.size_bytes for task in tasks) == 116 * len(view)
    with ds.write() as w:
        w.delete(range(5, 31))
        w.update(40, {"blob": None})
    for view in ds, ds[::-3], ds[:0]:
        columns = ["label", "_id", "blob"]
        assert bwr.read(view, columns).take_all() == view.to_arrow(columns).to_pylist()


def test_images_are_decoded_to_rgb(bwr, tmp_path):
    ds = bw.ingest({"image": [photo(0), photo(1, "L")]}, tmp_path, schema={"image": bw.Image()})
    colour, gray = (row["image"] for row in bwr.read(ds, decode=True).take_all())
    assert np.array_equal(colour, ds["image"][0])
    assert np.array_equal(gray, np.dstack([ds["image"][1]] * 3))


def test_update_fills_cells_by_id(ray, bwr, tmp_path):
    for dest in tmp_path / "ray", tmp_path / "one":
        with (ds := bw.ingest(pets(), dest, schema=SCHEMA)).write() as w:
            w.delete([3])
    ids = [*range(50, 20, -1), 0, 1, 2, 4]
    values = {"label": [f"new {n}" for n in ids], "size": [None] * 10 + ids[10:]}
    bwr.update(blocks(ray, pa.table({"_id": ids, **values})), tmp_path / "ray")
    with ds.write() as w:
        w.add_column("size", bw.Array("int64"))
        w.update(ds.by_id(ids), values)
    same(tmp_path / "ray", ds)
    for table, problem in [
        ({"_id": [3], "n": [1]}, "no row with id 3"),
        ({"n": [1]}, "column _id"),
    ]:
        with pytest.raises(bw.Error, match=problem):
            bwr.update(blocks(ray, pa.table(table)), tmp_path / "ray")
    assert bw.open(tmp_path / "ray").gc(grace=timedelta(0), dry_run=True).objects == []


def test_bad_rows_are_named_and_nothing_is_written(ray, bwr, tmp_path):
    images = pa.table({"image": [b"junk" if n == 23 else photo(n) for n in range(30)]})
    mixed = ray.data.from_arrow([pa.table({"a": [1, 2]}), pa.table({"a": ["x"]})])
    for data, schema, problem in [
        (blocks(ray, images), {"image": bw.Image()}, "block from row 20 on: Column 'image', row 3"),
        (mixed, None, r"'a' is Text\(\) from row 2, and Array"),
        (blocks(ray, images), {"imag": bw.Image()}, "no column 'imag'"),
        (ray.data.range(3).filter(lambda _: False), None, "has no rows"),
    ]:
        with pytest.raises(bw.Error, match=problem):
            bwr.write(data, tmp_path, schema=schema)
        assert not (tmp_path / "log").exists()


def test_a_place_that_the_workers_do_not_share_is_refused(ray, bwr):
    with pytest.raises(bw.StorageError, match="All workers must share the location"):
        bwr.write(ray.data.range(3), "memory://unshared")
    with pytest.raises(bw.NotFoundError):
        bw.open("memory://unshared")


def test_gc_cannot_take_the_workers_packs_unnoticed(ray, bwr, tmp_path, monkeypatch):
    ds, gather = bw.ingest({"id": [7]}, tmp_path), bwr.gather

    def then_gc(*arguments):
        gather(*arguments)
        assert ds.gc(grace=timedelta(0)).objects

    monkeypatch.setattr(bwr, "gather", then_gc)
    with pytest.raises(bw.ConflictError, match="gc removed files of this write"):
        bwr.write(ray.data.range(3), tmp_path, if_exists="append")
    assert (len(bw.open(tmp_path)), ds.verify()) == (1, [])


def test_the_example_ingests_and_embeds(ray, tmp_path, monkeypatch):
    for n in range(6):
        (folder := tmp_path / "photos" / ["dog", "cat"][n % 2]).mkdir(parents=True, exist_ok=True)
        (folder / f"{n}.jpg").write_bytes(photo(n))
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path / "photos"), str(tmp_path / "ds")])
    runpy.run_path(Path(__file__).parents[3] / "examples/ray_embed.py", run_name="__main__")
    ds = bw.open(tmp_path / "ds")
    assert (len(ds), ds.schema["label"].names) == (6, ["cat", "dog"])
    for at, row in enumerate(ds):
        assert ds["image"].raw(at) == Path(row["path"]).read_bytes()
        assert row["embedding"].mean() == pytest.approx(row["image"].mean() / 255, abs=0.002)
