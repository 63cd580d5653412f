"""What holds for numpy, PyTorch, TensorFlow and JAX alike."""

import gc
import multiprocessing
import shutil
import threading
import weakref
from itertools import islice

import numpy as np
import psutil
import pytest
from frameworks.adapters import FRAMEWORKS, Adapter, assert_same, ids, send_epoch

import batchwell as bw
from batchwell import transforms as T

AUGMENT = [T.RandomResizedCrop(16), T.RandomFlip(), T.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.4])]
EVERYTHING = ["_id", "image", "label", "vector", "points", "caption"]


def augmented(ds, **options):
    defaults = {"shuffle": True, "seed": 3, "columns": EVERYTHING, "transforms": AUGMENT}
    return bw.Loader(ds, 8, **defaults | options)


def numbered(ds, batch_size=8, **options):
    return bw.Loader(ds, batch_size, **{"shuffle": True, "columns": ["_id"]} | options)


def add_noise(sample, rng):
    return sample | {"noise": rng.random(3, np.float32)}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"preload": True, "transforms": [T.Resize((18, 18)), T.RandomCrop(12), add_noise]},
        {"ragged": ["image"], "transforms": [T.RandomFlip()]},
        {"weights": "label", "shard": (1, 2), "last": "pad"},
    ],
    ids=["augmented", "preloaded", "ragged", "weighted"],
)
def test_the_same_seed_gives_the_same_values(adapter, ds, options):
    reference = augmented(ds, **options | {"threads": 1, "preload": False})
    batches = adapter(augmented(ds, **options, threads=3))
    for _ in range(2):
        assert_same([adapter.plain(batch) for batch in batches], list(reference))


def test_output_gives_tuples_and_names_a_wrong_column(adapter, ds):
    if adapter.name == "numpy":
        assert list(next(iter(augmented(ds)))) == EVERYTHING
        return
    inputs, label = next(iter(adapter(augmented(ds), output=({"x": "vector"}, "label"))))
    expected = next(iter(augmented(ds)))
    np.testing.assert_equal(np.asarray(inputs["x"]), expected["vector"])
    np.testing.assert_equal(np.asarray(label), expected["label"])
    with pytest.raises(bw.ColumnError, match="Did you mean 'label'"):
        next(iter(adapter(augmented(ds), output=("image", "lable"))))


@pytest.mark.parametrize("steps", [0, 1, 3, 5, 6, 8])
def test_a_state_counts_only_the_batches_handed_over(adapter, ds, steps):
    def stream(batches):
        while True:
            yield from batches

    expected = list(islice(stream(augmented(ds)), 14))
    loader, resumed = augmented(ds), augmented(ds)
    running = stream(adapter(loader))
    seen = list(islice(running, steps))
    resumed.load_state_dict(loader.state_dict())
    seen += islice(stream(adapter(resumed)), 14 - steps)
    assert_same([adapter.plain(batch) for batch in seen], expected)


def test_a_state_after_an_epoch_starts_the_next(adapter, ds):
    loader, reference = numbered(ds), numbered(ds)
    batches = adapter(loader)
    assert ids(batches) == ids(reference)
    assert (loader.epoch, loader.state_dict()["position"]) == (1, 0)
    loader.set_epoch(7)
    reference.set_epoch(7)
    assert ids(batches) == ids(reference)


def test_a_state_by_steps_ignores_what_was_taken_ahead(adapter, ds):
    loader = numbered(ds)
    batches = adapter(loader)
    taken = [*batches, *batches, *batches]
    for steps in (0, 2, 6, 11):
        resumed = numbered(ds)
        resumed.load_state_dict(loader.state_dict(steps=steps))
        assert ids(adapter(resumed)) == ids(taken[steps : steps // 6 * 6 + 6])


def test_a_lone_peek_moves_nothing(adapter, ds):
    loader = numbered(ds)
    batches, before = adapter(loader), loader.state_dict()
    next(iter(batches))
    assert loader.state_dict() == before
    assert ids(batches) == ids(numbered(ds))


def test_resuming_loads_none_of_the_earlier_rows(adapter, ds):
    def note(sample, rng):
        loaded.append(int(sample["_id"]))
        return sample

    loaded, many = [], ds[np.arange(4200) // 100]
    loader = numbered(many, shuffle=False, transforms=[note], queue_size=2)
    loader.load_state_dict(loader.state_dict(steps=250))
    assert ids([next(iter(adapter(loader)))]) == [20] * 8
    assert set(loaded) == {20}


def test_abandoned_iterators_leave_threads_files_and_memory_flat(adapter, ds):
    def abandon(count):
        for _ in range(count):
            next(iter(batches))
        gc.collect()
        return np.array([process.num_threads(), process.num_fds(), process.memory_info().rss >> 20])

    # tf.data rewrites its graph for every iterator, which makes a thousand of them slow.
    process, count = psutil.Process(), 100 if adapter.name == "tensorflow" else 1000
    options = {"columns": ["image"], "transforms": [T.Resize((256, 256))], "queue_size": 1}
    batches = adapter(bw.Loader(ds, 1000 // count, **options))
    before = abandon(20)
    threads, files, megabytes = abandon(count) - before
    assert threads <= 0
    assert files <= 0
    assert megabytes < 60  # A batch left behind by each would come to 187.


def test_a_dropped_loader_ends_its_threads(adapter, ds):
    before, loader = set(threading.enumerate()), augmented(ds, threads=2)
    running, alive = iter(adapter(loader)), weakref.ref(loader)
    del loader
    gc.collect()
    assert len(ids(islice(running, 2))) == 16
    threads = [t for t in set(threading.enumerate()) - before if t.name.startswith("batchwell")]
    del running
    gc.collect()
    assert alive() is None
    for thread in threads:
        thread.join(30)
    assert [thread.is_alive() for thread in threads] == [False, False]


def test_a_stuck_loader_does_not_hold_up_another(adapter, ds):
    def stick(sample, rng):
        if sample["_id"] >= 40:
            stuck.set()
            release.wait()
        return sample

    stuck, release = threading.Event(), threading.Event()
    try:
        slow = iter(adapter(numbered(ds, shuffle=False, transforms=[stick], queue_size=1)))
        first = list(islice(slow, 5))
        assert stuck.wait(30)
        assert ids(adapter(numbered(ds))) == ids(numbered(ds))
    finally:
        release.set()
    assert ids([*first, *slow]) == list(range(42))


@pytest.fixture(scope="module")
def damaged(photos, tmp_path_factory):
    root = shutil.copytree(photos, tmp_path_factory.mktemp("damaged") / "photos")
    (root / "class1" / "19.jpg").write_bytes(b"not a JPEG")
    return bw.source(root)


def test_an_error_comes_at_its_batch_and_names_row_file_and_column(adapter, damaged):
    kind = bw.DataError
    if adapter.name == "tensorflow":
        kind = pytest.importorskip("tensorflow").errors.InvalidArgumentError
    loader = bw.Loader(damaged, 8, columns=["_id", "image"], transforms=AUGMENT)
    running = iter(adapter(loader))
    assert ids(islice(running, 2)) == list(range(16))
    with pytest.raises(kind, match=r"row 19 \(.*19\.jpg\), column 'image'"):
        next(running)
    assert loader.state_dict()["position"] == 16


def test_skipping_is_reported_and_keeps_ranks_in_step(adapter, damaged):
    options = {"columns": ["_id", "image"], "on_error": "skip"}
    loaders = [augmented(damaged, shard=(rank, 2), **options) for rank in range(2)]
    ranks = [[adapter.plain(batch) for batch in adapter(loader)] for loader in loaders]
    assert [[len(batch["_id"]) for batch in rank] for rank in ranks] == [[8, 8, 5]] * 2
    good = [row for rank in ranks for batch in rank for row in batch["_id"][batch["_valid"]]]
    assert sorted(good) == [row for row in range(42) if row != 19]
    assert [bad.row for loader in loaders for bad in loader.stats().skipped] == [19]
    assert loaders[0].state_dict() == loaders[1].state_dict()


def test_a_kept_batch_or_a_view_of_it_is_never_overwritten(adapter, ds):
    batches = adapter(augmented(ds, queue_size=1))
    kept = list(batches)
    views = [np.asarray(batch["image"])[1:] for batch in batches]
    copies = [view.copy() for view in views]
    for _ in range(4):
        assert len(ids(batches)) == 42
    assert_same([adapter.plain(batch) for batch in kept], list(augmented(ds)))
    np.testing.assert_equal(views, copies)


@pytest.mark.parametrize(("ranks", "threads"), [(1, 1), (3, 4), (5, 2)])
def test_ranks_read_every_row_once_with_no_padding(adapter, ds, ranks, threads):
    shares = [adapter(numbered(ds, 4, shard=(r, ranks), threads=threads)) for r in range(ranks)]
    epochs = [list(share) for share in shares]
    assert {*map(len, shares)} == {*map(len, epochs)} == {-(-42 // (4 * ranks))}
    assert sorted(row for epoch in epochs for row in ids(epoch)) == list(range(42))
    assert set(epochs[0][-1]) == {"_id"}


def test_padding_comes_with_a_mask(adapter, ds):
    shares = [adapter(numbered(ds, 4, shard=(rank, 4), last="pad")) for rank in range(4)]
    batches = [adapter.plain(batch) for share in shares for batch in share]
    assert [len(batch["_id"]) for batch in batches] == [4] * 12
    assert sorted(row for b in batches for row in b["_id"][b["_valid"]]) == list(range(42))


def test_class_sorted_rows_are_mixed_from_the_first_batch(adapter, ds):
    loader = numbered(ds[np.arange(4200) // 100], 300, columns=["label"])
    counts = np.array([np.bincount(np.asarray(batch["label"])) for batch in adapter(loader)])
    assert abs(counts - 100).max() < 35  # Four deviations.


def test_no_sample_repeats_an_augmentation(adapter, ds):
    options = {"transforms": [add_noise], "threads": 4}
    shares = [adapter(numbered(ds[[0] * 48], shard=(rank, 2), **options)) for rank in range(2)]
    noise = np.concatenate([np.asarray(b["noise"]) for share in shares * 2 for b in share])
    assert len(np.unique(noise, axis=0)) == 96


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_running_loader_survives(adapter, ds, method):
    reference, loader = augmented(ds[2:]), augmented(ds[2:])
    running = iter(adapter(loader))
    seen = list(islice(running, 2))
    context = multiprocessing.get_context(method)
    results, theirs = context.Pipe()
    child = context.Process(target=send_epoch, args=[loader, theirs], daemon=True)
    child.start()
    theirs.close()  # So that a child that fails ends the wait.
    copied = results.recv()
    child.join()
    assert_same([adapter.plain(batch) for batch in [*seen, *running]], list(reference))
    assert_same(copied, list(reference))


@pytest.mark.parametrize("framework", FRAMEWORKS[1:])
def test_a_dataset_in_place_of_a_loader_is_refused(framework):
    with pytest.raises(bw.OptionError, match=r"takes a bw\.Loader.*not <Dataset"):
        Adapter(framework)(bw.create("memory://", {"label": bw.Label()}))
