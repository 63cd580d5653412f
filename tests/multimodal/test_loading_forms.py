"""Every column type reaches every framework: stacked, as a list, or padded."""

import json
import pickle
from importlib import import_module

import numpy as np
import pytest
from transforms.loading import ChannelsFirst

import batchwell as bw
from batchwell import transforms as T
from batchwell.store.nulls import without_nulls
from batchwell.store.source import Source

ROWS = range(6)
COLUMNS = {
    "image": (bw.Image(), [np.full((4 + row, 9 - row, 3), 50 + row, np.uint8) for row in ROWS]),
    "mask": (bw.Mask(), [np.full((4 + row, 9 - row), row) for row in ROWS]),
    "boxes": (
        bw.Boxes(fields={"id": "int64"}),
        [
            {"boxes": [[0, 1, 2, 3]] * (r % 3), "labels": [r] * (r % 3), "id": [r] * (r % 3)}
            for r in ROWS
        ],
    ),
    "cubes": (
        bw.Boxes(dimensions=3),
        [{"boxes": np.ones((r, 7)), "labels": [1] * r} for r in ROWS],
    ),
    "points": (bw.Points(), [np.full((row, 3), row) for row in ROWS]),
    "grid": (bw.Array("int16", (None, 2, None)), [np.full((r, 2, 5 - r), r) for r in ROWS]),
    "vector": (bw.Embedding(2), [[row, 1] for row in ROWS]),
    "time": (bw.Timestamp("s"), np.arange(6).astype("M8[s]")),
    "meta": (bw.Json(), [{"row": row, "tags": [1, "a"]} for row in ROWS]),
    "text": (bw.Text(), list("abcdef")),
}
PADDED = ["image", "mask", "boxes", "cubes", "points", "grid"]


class InMemory(Source):
    identity = "rows in memory"

    def __init__(self, **nulls):
        self.schema = {name: kind for name, (kind, _) in COLUMNS.items()}
        self.values = {
            name: [None if row in nulls.get(name, ()) else values[row] for row in ROWS]
            for name, (_, values) in COLUMNS.items()
        }

    def __len__(self):
        return len(ROWS)

    def read(self, column, rows):
        return [self.values[column][row] for row in rows]

    def nulls(self, column, rows):
        return without_nulls(self.read(column, rows))[1]


def stored(**nulls):
    source = InMemory(**nulls)
    ds = bw.create("memory://", source.schema)
    with ds.write() as w:
        w.extend(source.values)
    return ds


@pytest.fixture(scope="module")
def ds():
    return stored()


def first(data, size=3, **options):
    return next(iter(bw.Loader(data, size, **options)))


def test_each_type_has_its_form(ds):
    batch = first(ds, ragged=["image", "mask"])
    np.testing.assert_array_equal(batch.pop("time"), np.arange(3), strict=True)
    assert batch["vector"].shape == (3, 2)
    assert [name for name in batch if not isinstance(batch[name], list)] == ["vector"]
    np.testing.assert_equal(batch, {name: ds[name][:3] for name in batch})


def test_padding_is_to_each_batch_s_largest_with_sizes_beside_it(ds):
    steps = [T.Normalize(0, 1)]
    early, late = bw.Loader(ds, 3, transforms=steps, padded=PADDED, mask_fill=255)
    assert [batch["image"].shape for batch in (early, late)] == [(3, 6, 9, 3), (3, 9, 6, 3)]
    assert early["_image_size"].tolist() == early["_mask_size"].tolist() == [[4, 9], [5, 8], [6, 7]]
    inside = np.pad(np.ones((5, 8), bool), [(0, 1), (0, 1)])
    np.testing.assert_allclose(early["image"][1, ..., 2], inside * 0.2, 1e-6)
    np.testing.assert_array_equal(early["mask"][1], np.where(inside, 1, 255))
    assert early["_boxes_size"].tolist() == early["_points_size"].tolist() == [0, 1, 2]
    assert early["boxes"]["labels"].tolist() == [[-1, -1], [1, -1], [2, 2]]
    assert early["boxes"]["boxes"][1].tolist() == [[0, 1, 2, 3], [0, 0, 0, 0]]
    assert early["points"][..., 0].tolist() == [[0, 0], [1, 0], [2, 2]]
    assert late["cubes"]["boxes"].shape == (3, 5, 7)
    assert late["_grid_size"].tolist() == [[3, 2], [4, 1], [5, 0]]
    np.testing.assert_array_equal(late["grid"][1], np.pad(ds["grid"][4], [(0, 1), (0, 0), (0, 1)]))
    planar = next(bw.Loader(ds, 3, transforms=steps, padded=PADDED).deliver(ChannelsFirst()))
    np.testing.assert_array_equal(planar["image"].transpose(0, 2, 3, 1), early["image"])
    np.testing.assert_array_equal(planar["_image_size"], early["_image_size"])


def test_a_row_past_a_fixed_length_is_a_bad_row(ds):
    options = {"columns": ["image", "points"], "padded": {"points": 4}}
    options["transforms"] = [T.Resize((2, 2), on="image")]
    loader = bw.Loader(ds, 3, **options)
    assert loader.peek()["points"].shape == (3, 4, 3)
    with pytest.raises(bw.DataError, match=r"row 5, column 'points'.*\[5\].*allows \[4\]"):
        list(loader)
    _, batch = bw.Loader(ds, 3, on_error="skip", **options).deliver(ChannelsFirst())
    assert batch["_valid"].tolist() == [True, True, False]
    assert (batch["image"][:, 0, 0, 0] - 50).tolist() == batch["_points_size"].tolist() == [3, 4, 3]


@pytest.mark.parametrize("key", ["text", "tokens"])
def test_what_a_function_makes_can_be_padded(ds, key):
    steps = [lambda sample, rng: {key: [7] * int(sample["time"] + 1)}]
    batch = first(ds, 2, columns=["time", "text"], transforms=steps, padded=[key])
    np.testing.assert_equal(batch, {key: [[7, 0], [7, 7]], f"_{key}_size": [1, 2]})


def test_a_batch_without_boxes_pads_to_none_and_its_loader_pickles(ds):
    loader = bw.Loader(ds[::3], 2, transforms=[T.Grayscale()], padded=PADDED)
    (batch,) = pickle.loads(pickle.dumps(loader))
    assert batch["boxes"]["boxes"].shape == (2, 0, 4)
    np.testing.assert_array_equal(batch["image"][1, ..., 0], [[53] * 6 + [0] * 3] * 7)


@pytest.mark.parametrize("preload", [False, "1MB"])
def test_original_sizes_come_on_request(ds, preload):
    columns = ["_image_original_size", "image"]
    loader = bw.Loader(ds, 6, columns=columns, transforms=[T.Resize((2, 2))], preload=preload)
    for batch in [*loader, *loader]:
        assert batch["_image_original_size"].tolist() == [[4 + row, 9 - row] for row in ROWS]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"padded": ["text"]}, "no length to pad"),
        ({"padded": ["pints"]}, "Did you mean 'points'"),
        ({"padded": {"image": 5}}, "takes 2 lengths"),
        ({"padded": {"points": 0}}, "whole number"),
        ({"padded": ["image"], "ragged": ["image"]}, "both"),
        ({"padded": True}, "list of column names"),
        ({"mask_fill": 256}, "mask_fill.*0 to 255"),
        ({"columns": ["_image_original_size"]}, "needs 'image' too"),
    ],
)
def test_a_wrong_option_is_refused_at_once(ds, options, message):
    with pytest.raises(bw.OptionError, match=message):
        bw.Loader(ds, 2, **options)


@pytest.mark.parametrize("make", [InMemory, stored])
@pytest.mark.parametrize("preload", [False, "1MB"])
@pytest.mark.parametrize("functions", [[], [lambda sample, rng: sample]], ids=["plain", "function"])
def test_a_null_is_none_in_a_list(ds, make, preload, functions):
    nulls = {"boxes": [0, 4], "mask": [1, 4], "text": [4, 5], "meta": ROWS, "time": [2]}
    steps = [T.Resize(6, on=["image", "mask", "boxes"]), *functions]
    options = {"ragged": ["image", "mask", "time"], "preload": preload}
    options["transforms"] = [*steps, T.RandomCrop(5, on=["image", "mask", "boxes"])]
    loader, whole = bw.Loader(make(**nulls), 6, **options), bw.Loader(ds, 6, **options)
    for batch, expected in zip([*loader, *loader], [*whole, *whole], strict=True):
        for name, rows in nulls.items():
            expected[name] = [None if row in rows else expected[name][row] for row in ROWS]
        assert list(batch) == list(expected)
        np.testing.assert_equal(batch, expected)
    assert loader.stats().preloaded_rows == 6 * bool(preload)


@pytest.mark.parametrize("make", [InMemory, stored])
@pytest.mark.parametrize("name", ["image", "mask", "vector", "time", "points"])
def test_a_null_in_an_array_is_a_bad_row(make, name):
    data, options = make(**{name: [1]}), {"padded": PADDED}
    with pytest.raises(bw.DataError, match=f"row 1, column '{name}': It is null"):
        first(data, **options)
    assert first(data, on_error="skip", **options)["_valid"].tolist() == [True, False, True]


def adapter(name):
    return import_module(f"batchwell.layers.{name}").batches


def plain(value):
    """Whatever a framework gives, as dicts and lists of numbers and text."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    if isinstance(value, str | int | bytes):
        return value.decode() if isinstance(value, bytes) else value
    if hasattr(value, "to_list"):
        return value.to_list()
    array = np.asarray(value)
    return plain(array.tolist()) if array.dtype == object else array.tolist()


@pytest.mark.parametrize("padded", [[], PADDED], ids=["lists", "padded"])
@pytest.mark.parametrize("framework", ["torch", "jax", "tensorflow"])
def test_every_framework_gets_every_type(ds, framework, padded):
    options = {"padded": padded, "ragged": [] if padded else ["image", "mask"]}
    found = list(adapter(framework)(bw.Loader(ds, 3, **options)))
    loader = bw.Loader(ds, 3, **options)
    expected = loader.deliver(ChannelsFirst()) if framework == "torch" else loader
    for batch, wanted in zip(found, map(plain, expected), strict=True):
        as_dict = padded or framework == "tensorflow"
        labels = (batch["boxes"] if as_dict else batch["boxes"][0])["labels"]
        assert type(labels).__module__.startswith(framework)
        if framework == "tensorflow":
            wanted["meta"] = list(map(json.dumps, wanted["meta"]))
            for name in [] if padded else ["boxes", "cubes"]:
                wanted[name] = {key: [row[key] for row in wanted[name]] for key in wanted[name][0]}
        assert plain(batch) == wanted


@pytest.mark.parametrize("padded", [{}, {"boxes": 2}], ids=["lists", "padded"])
@pytest.mark.parametrize("framework", ["torch", "jax", "tensorflow"])
def test_output_can_name_one_field(ds, framework, padded):
    loader = bw.Loader(ds, 3, columns=["boxes"], padded=padded)
    labels = [[-1, -1], [1, -1], [2, 2]] if padded else [[], [1], [2, 2]]
    assert plain(next(iter(adapter(framework)(loader, output="boxes.labels")))) == labels
    with pytest.raises(bw.ColumnError, match="Did you mean 'labels'"):
        next(iter(adapter(framework)(loader, output="boxes.label")))


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_a_function_s_dict_may_hold_views_and_text(ds, framework):
    target = {"backward": np.arange(3)[::-1], "names": np.array(["a"])}
    loader = bw.Loader(ds, 2, columns=["time"], transforms=[lambda s, rng: {"target": target}])
    row = next(iter(adapter(framework)(loader)))["target"][1]
    assert type(row["backward"]).__module__.startswith(framework)
    assert plain(row) == {"backward": [2, 1, 0], "names": ["a"]}


def test_tensorflow_knows_fixed_lengths_and_refuses_nulls(ds):
    loader = bw.Loader(ds, 3, last="drop", padded=dict.fromkeys(PADDED) | {"boxes": 9})
    spec = adapter("tensorflow")(loader).element_spec
    assert (spec["boxes"]["boxes"].shape, spec["image"].shape.as_list()) == (
        (3, 9, 4),
        [3, None, None, 3],
    )
    with pytest.raises(bw.DataError, match="'text' has a null"):
        adapter("tensorflow")(bw.Loader(InMemory(text=[0]), 3, columns=["text"]))


def test_samples_collate_every_type(ds):
    samples = import_module("batchwell.layers.torch").Samples(ds, columns=list(COLUMNS)[1:])
    batch = samples.collate_fn([samples[0], samples[1]])
    assert batch["boxes"][1]["labels"].long().tolist() == [1]
    assert plain(batch) == plain(first(ds, 2, columns=list(batch), ragged=["mask"]))
