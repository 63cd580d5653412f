"""Bad rows, failing functions and damaged storage."""

import shutil
import threading

import numpy as np
import pytest

import batchwell as bw
from batchwell import transforms as T

CROP = [T.RandomResizedCrop(16)]
BAD = {10: "a/10.png", 21: "b/21.jpg", 22: "b/22.jpg"}


@pytest.fixture
def spoiled(photos, tmp_path):
    """The folder, with one image cut short, one emptied and one removed after it was listed."""
    root = shutil.copytree(photos, tmp_path / "photos")
    source = bw.source(root)
    (root / BAD[10]).write_bytes((root / BAD[10]).read_bytes()[:900])
    (root / BAD[21]).write_bytes(b"")
    (root / BAD[22]).unlink()
    return source


def test_a_bad_file_is_raised_at_its_batch_by_row_file_and_column(spoiled):
    loader, delivered = bw.Loader(spoiled, 4, transforms=CROP), []
    with pytest.raises(bw.DataError, match=r"row 10 \(a/10.png\), column 'image'.*truncated"):
        delivered.extend(loader)
    assert (len(delivered), loader.state_dict()["position"]) == (2, 8)


@pytest.mark.parametrize(
    "options", [{}, {"threads": 5, "queue_size": 1}, {"preload": True}], ids=str
)
def test_a_skipped_row_keeps_its_place_and_changes_no_other(spoiled, dataset, options, caplog):
    shared = {"transforms": CROP, "columns": ["image", "label", "path", "_id"]}
    loader, clean = (
        bw.Loader(spoiled, 8, on_error="skip", **shared, **options),
        bw.Loader(dataset, 8, **shared),
    )
    for batch, expected in zip([*loader, *loader], [*clean, *clean], strict=True):
        assert batch["_valid"].tolist() == [row not in BAD for row in expected["_id"]]
        stand_ins = batch["_id"] - expected["_id"][0]
        assert batch["_valid"][stand_ins].all()
        for name in expected:
            np.testing.assert_equal(list(batch[name]), [expected[name][slot] for slot in stand_ins])
    assert {s.row: BAD[s.row] in s.message for s in loader.stats().skipped} == dict.fromkeys(
        BAD, True
    )
    assert len(caplog.records) == 3


def test_a_batch_with_no_good_row_raises(spoiled):
    with pytest.raises(bw.DataError, match=r"No row of a batch.*21.jpg"):
        list(bw.Loader(spoiled[21:23], 2, transforms=CROP, on_error="skip"))


def test_small_batches_made_together_fail_and_skip_one_by_one(stored):
    ds = stored(
        image=(
            bw.Image(),
            [np.full((2 if row == 13 else 4, 4), row, np.uint8) for row in range(20)],
        )
    )
    delivered = []
    with pytest.raises(bw.DataError, match=r"row 13.*too small"):
        delivered.extend(bw.Loader(ds, 4, transforms=[T.RandomCrop(3)]))
    assert len(delivered) == 3
    batches = bw.Loader(ds, 4, transforms=[T.RandomCrop(3)], on_error="skip")
    assert [row for b in batches for row in b["image"][:, 0, 0, 0]] == [
        *range(13),
        12,
        *range(14, 20),
    ]
    assert [batch["image"].shape[1] for batch in bw.Loader(ds[12:15], 1)] == [4, 2, 4]


def test_a_functions_error_keeps_its_cause(numbers):
    def invert(sample, rng):
        return {"x": 1 / (int(sample["x"]) - 30)}

    with pytest.raises(
        bw.TransformError, match=r"row 10.*invert raised ZeroDivisionError"
    ) as caught:
        list(bw.Loader(numbers, 4, transforms=[invert]))
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    batch = list(bw.Loader(numbers, 4, transforms=[invert], on_error="skip"))[2]
    assert batch["x"].tolist() == [-1 / 6, -1 / 3, -1 / 6, 1 / 3]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda s, rng: None, "must return the sample"),
        (lambda s, rng: {s["path"]: 1}, "returned the keys"),
        (lambda s, rng: {"x": np.zeros(len(s["image"]))}, r"'x' cannot be stacked.*ragged="),
        (lambda s, rng: {"image": np.zeros((3, 8, 8))}, r"\(H, W, C\)"),
        (lambda s, rng: s, r"row 0 \(a/00.jpg\) gives.*Resize"),
    ],
)
def test_what_cannot_be_a_batch_is_refused_even_when_skipping(dataset, function, message):
    with pytest.raises(bw.Error, match=message):
        next(iter(bw.Loader(dataset, 4, transforms=[function], on_error="skip", threads=1)))


def test_a_function_may_return_an_integer_for_one_row_and_a_float_for_the_next(numbers):
    loader = bw.Loader(numbers, 4, transforms=[lambda s, rng: {"x": max(0, int(s["x"]) - 4.5)}])
    assert next(iter(loader))["x"].tolist() == [0, 0, 1.5, 4.5]


def test_built_in_transforms_refuse_floats_from_a_function(dataset):
    steps = [lambda s, rng: {"image": s["image"] / 255}, T.Resize((8, 8))]
    with pytest.raises(bw.DataError, match=r"row 0.*uint8.*float64"):
        next(iter(bw.Loader(dataset, 4, transforms=steps, threads=1)))


def test_even_an_exit_inside_a_function_reaches_the_caller(numbers):
    def leave(sample, rng):
        raise SystemExit(3)

    with pytest.raises(SystemExit):
        list(bw.Loader(numbers, 4, transforms=[leave], on_error="skip"))


def test_damage_is_raised_or_skipped_and_missing_storage_is_always_raised(photos, tmp_path):
    ds = bw.ingest(photos, tmp_path / "a.well")
    (pack,) = (tmp_path / "a.well/data").iterdir()
    data, file = bytearray(pack.read_bytes()), ds["image"].raw(30)
    data[data.index(file) + len(file) // 2] ^= 1
    pack.write_bytes(data)
    with pytest.raises(bw.CorruptDataError, match="column 'image'"):
        list(bw.Loader(bw.open(ds.location), 20, transforms=CROP))
    loader = bw.Loader(bw.open(ds.location), 20, transforms=CROP, on_error="skip")
    valid = np.concatenate([batch["_valid"] for batch in loader])
    assert not valid[30]
    assert valid.sum() > 50
    pack.unlink()
    with pytest.raises(bw.StorageError, match="missing"):
        list(bw.Loader(bw.open(ds.location), 20, transforms=CROP, on_error="skip"))


def test_threads_that_cannot_all_start_are_an_error_and_leave_none_behind(monkeypatch):
    ds, start, started = bw.source({"x": np.arange(10)}), threading.Thread.start, []

    def start_two(thread):
        if len(started) == 2:
            raise RuntimeError("can't start new thread")
        start(thread)
        started.append(thread)

    monkeypatch.setattr(threading.Thread, "start", start_two)
    with pytest.raises(bw.OptionError, match="Only 2 threads"):
        next(iter(bw.Loader(ds, 2, threads=5)))
    for thread in started:
        thread.join(60)
        assert not thread.is_alive()
