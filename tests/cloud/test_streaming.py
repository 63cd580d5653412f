"""The loader on a bucket: exact order, few large reads, and the same batches through faults."""

import numpy as np
import pytest

import batchwell as bw
from batchwell.layers import lanes
from batchwell.layers.engine import streaming
from batchwell.layers.lanes import Lanes
from batchwell.layers.order import Order
from batchwell.store.storage import retries

ROWS, ROW_BYTES = 2000, 17_000


def fill(location):
    ds = bw.create(location, {"blob": bw.Bytes(chunk_bytes=4 << 20), "label": bw.Label()})
    with ds.write() as w:
        blobs = (row.to_bytes(2) * (ROW_BYTES // 2) for row in range(ROWS))
        w.extend({"blob": blobs, "label": np.arange(ROWS) // 20})
    return ds


@pytest.fixture
def remote(bucket, proxy, monkeypatch):
    monkeypatch.setattr(lanes, "LANES_A_RANK", (24,))
    monkeypatch.setattr(lanes, "RUN_BYTES", 8 * ROW_BYTES)
    fill(bucket)
    proxy.reset()
    return bw.open(bucket)


def loader(data, batch_size=20, **options):
    options = {"shuffle": True, "columns": ["_id", "blob", "label"], "threads": 2} | options
    return bw.Loader(data, batch_size, **options)


def rows_of(batches):
    rows = []
    for batch in batches:
        assert [int.from_bytes(blob[-2:]) for blob in batch["blob"]] == batch["_id"].tolist()
        assert (batch["label"] == batch["_id"] // 20).all()
        rows += batch["_id"].tolist()
    return rows


def order(rows, lanes, seed=0):
    source = bw.source({"n": np.arange(rows)}).source
    return Order(source, seed, True, None).in_lanes(lanes)


@pytest.mark.parametrize("seed", range(3))
def test_lanes_give_every_row_once_in_rounds_of_whole_runs(seed):
    rng = np.random.default_rng(seed)
    for _ in range(40):
        some = Lanes(*rng.integers(1, 13, 2).tolist())
        rows = int(some.width * some.run_rows * rng.uniform(1, 6))
        found = order(rows, some, seed).at(3, np.arange(2 * rows))[0]
        assert sorted(found[:rows]) == sorted(found[rows:]) == list(range(rows))
        assert np.array_equal(found[rows:], order(rows, some, seed).at(4, np.arange(rows))[0])
        start = some.round_end(0, rows)
        if (end := some.round_end(start % rows, rows)) - start == some.width * some.run_rows:
            runs = found[start:end].reshape(-1, some.width)
            assert (np.diff(runs, axis=0) % rows == 1).all()


@pytest.mark.parametrize(("batch_size", "ranks"), [(64, 1), (256, 1), (32, 8), (1024, 2)])
def test_batches_of_sorted_classes_mix_nearly_as_in_a_full_shuffle(batch_size, ranks):
    rows = 1_300_000

    def classes_a_batch(lanes):
        found = order(rows, lanes).at(0, np.arange(0, 200 * batch_size * ranks, ranks))[0]
        return np.mean([len(set(batch)) for batch in (found // 1300).reshape(-1, batch_size)])

    share = classes_a_batch(Lanes.chosen(rows, 110_000, batch_size, ranks)) / classes_a_batch(None)
    assert share > 0.95


def test_an_epoch_reads_each_byte_once_in_few_requests(remote, proxy):
    batches = loader(remote)
    first = rows_of(batches)
    assert sorted(first) == list(range(ROWS))
    assert proxy.bytes_down < 1.1 * ROWS * ROW_BYTES
    assert len(proxy.requests) < ROWS / 5
    assert np.mean(np.array(rows_of(batches)) == first) < 0.05


@pytest.mark.parametrize("ranks", [3, 5])
def test_each_rank_fetches_only_its_share(remote, proxy, ranks):
    rows = []
    for rank in range(ranks):
        before = proxy.bytes_down
        rows += rows_of(loader(remote, 4, shard=(rank, ranks)))
        # The queue also reads the start of the next epoch.
        assert proxy.bytes_down - before < 1.4 * ROWS * ROW_BYTES / ranks
    assert sorted(rows) == list(range(ROWS))


def test_a_run_resumes_on_a_disk_or_in_a_bucket_and_on_other_ranks(remote, tmp_path):
    for name in remote.source.storage.names():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(remote.source.storage.read(name))
    for before, after in (remote, bw.open(tmp_path)), (bw.open(tmp_path), remote):
        running = loader(before)
        state = running.state_dict(steps=90)
        rest = rows_of(running)[1800:]
        shards = [loader(after, 5, shard=(rank, 4)) for rank in range(4)]
        for shard in shards:
            shard.peek()
            shard.load_state_dict(state)
        assert np.array([*map(rows_of, shards)]).T.ravel().tolist() == rest


@pytest.mark.parametrize(
    "options",
    [
        {"shuffle": False},
        {"last": "wrap", "batch_size": 300},
        {"last": "drop", "batch_size": 300},
        {"weights": "label"},
        {"preload": "10MB"},
    ],
    ids=str,
)
def test_every_kind_of_order_is_read_ahead(remote, proxy, monkeypatch, options):
    monkeypatch.setattr(streaming, "WINDOW_BYTES", 300 * ROW_BYTES)
    view = remote[::-1][:1000]
    asked, local = loader(view, **options), loader(fill("memory://")[::-1][:1000], **options)
    local.setup = type(local.setup)(**vars(local.setup) | {"order": asked.setup.order})
    assert [rows_of(asked), rows_of(asked)] == [rows_of(local), rows_of(local)]
    assert proxy.bytes_down < 4.5 * len(view) * ROW_BYTES


def test_endless_batches_go_on_past_the_epoch(remote):
    batches = iter(loader(remote[:1000], last="endless"))
    assert sorted(rows_of(next(batches) for _ in range(100))) == sorted([*range(1000)] * 2)


def test_it_reads_only_two_windows_ahead(remote, proxy):
    batches = loader(remote, queue_size=2)
    next(iter(batches))
    for _, window in batches._prefetcher._line.stream._windows:
        window._done.wait()
    assert proxy.bytes_down < 2 * 24 * 8 * ROW_BYTES


def test_failing_requests_change_no_batch(remote, proxy):
    expected = rows_of(loader(remote))
    proxy.fail_share = 0.05
    assert rows_of(loader(bw.open(remote.location))) == expected
    assert proxy.faults > 5


def test_a_server_that_is_gone_is_a_clear_error(remote, proxy, monkeypatch):
    monkeypatch.setattr(retries, "PATIENCE_S", 0.2)
    batches = iter(loader(remote))
    next(batches)
    proxy.close()
    with pytest.raises(bw.StorageError, match=r"Cannot read s3://.*Check the endpoint"):
        list(batches)


def test_nulls_and_damage_are_found_by_their_rows(remote):
    with remote.write() as w:
        w.update(7, {"blob": None})
    storage = remote.source.storage
    pack = remote.source.root.columns["blob"].run.chunks(storage)[0].span.pack
    data = storage.read(pack)
    storage.delete(pack)
    storage.create(pack, [data.replace(b"\0\x09" * 100, b"?" * 200, 1)])
    batches = loader(bw.open(storage), on_error="skip")
    blobs = {
        id: blob for batch in batches for id, blob in zip(batch["_id"], batch["blob"], strict=True)
    }
    assert ([one.row for one in batches.stats().skipped], len(blobs), blobs[7]) == (
        [9],
        ROWS - 1,
        None,
    )
