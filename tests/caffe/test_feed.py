"""What the tops hold. This is the engine's side alone, so it needs no Caffe."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

import batchwell as bw
from batchwell import transforms as T
from batchwell.cli import main
from batchwell.layers.caffe.feed import Feed, Layer
from batchwell.layers.caffe.options import Options
from batchwell.layers.caffe.resizing import pillow_bicubic
from batchwell.store.sources.datum import read_mean_file

COPIED = {"data_root": "images", "label_file": "list.txt", "image_shape": [3, 20, 30]}
LIST = {"source": "list.txt", "root_folder": "images", "new_height": 36, "new_width": 44}
RAW = {"source": "raw_lmdb"}


def take(feed):
    tops = []

    def allocate(shapes):
        tops.extend(np.full(shape, np.nan, np.float32) for shape in shapes)
        return tops

    feed.write_next(allocate)
    return tops


def tops(options, steps=1, **layer):
    """Each top's rows, over that many batches of 12."""
    feed = Feed(Options.parse(repr({"batch_size": 12} | options)), Layer(**{"tops": 2} | layer))
    return [np.concatenate(top) for top in zip(*(take(feed) for _ in range(steps)), strict=True)]


def ids(options, steps=1, **layer):
    return tops(options | {"columns": "_id"}, steps, tops=1, **layer)[0].tolist()


def listed():
    return [Path("images", line[:-2]) for line in Path("list.txt").read_text().splitlines()]


def bicubic(image, width, height):
    """Across and then down, which is an order that newer Pillows do not always choose."""
    return image.resize((width, image.height)).resize((width, height))


def write_hdf5(name, **arrays):
    with h5py.File(name, "w") as file:
        file.update(arrays)


def places(crop, whole):
    """Each (top, left, mirrored) at which `crop` is exactly a window of `whole`."""
    windows = np.lib.stride_tricks.sliding_window_view(whole, crop.shape)[0]
    return [
        (*place, mirrored)
        for mirrored, wanted in enumerate([crop, crop[..., ::-1]])
        for place in np.argwhere((windows == wanted).all((2, 3, 4))).tolist()
    ]


def test_the_copied_keys_give_pillows_pixels_over_255_and_wrap_around():
    Image.open("images/00.png").convert("CMYK").save("images/00.png", "JPEG")
    Path("spaced.txt").write_text(Path("list.txt").read_text().replace("\n", " \r\n\n"))
    data, label = tops(COPIED | {"label_file": "spaced.txt", "batch_size": 17, "queue_size": 1}, 2)
    images = np.stack([bicubic(Image.open(path).convert("RGB"), 30, 20) for path in listed()])
    rows = np.arange(34) % 12
    np.testing.assert_array_equal(data, np.float32(images[rows].transpose(0, 3, 1, 2)) / 255)
    np.testing.assert_array_equal(label, np.float32(rows[:, None] % 4), strict=True)


def test_one_channel_in_image_shape_gives_gray():
    data, _ = tops(COPIED | {"image_shape": [1, 20, 30]})
    gray = np.stack([bicubic(Image.open(path), 30, 20).convert("L") for path in listed()])
    np.testing.assert_array_equal(data, np.float32(gray[:, None]) / 255)


def test_bicubic_is_pillows_at_any_size_even_where_it_clips():
    rng = np.random.default_rng(0)
    for sizes in [
        [1, 1, 5, 7],
        [9, 9, 1, 1],
        [8, 9, 8, 9],
        *rng.integers(4, 300, (200, 4)).tolist(),
    ]:
        plane = rng.choice(np.uint8([0, 90, 255]), sizes[:2])
        pillow_bicubic(plane, out := np.empty(sizes[2:], np.uint8))
        np.testing.assert_array_equal(out, bicubic(Image.fromarray(plane), *out.shape[::-1]))


@pytest.mark.parametrize(
    ("options", "layer", "shuffled"),
    [
        (COPIED, {"train": True}, True),
        (COPIED, {}, False),
        (COPIED, {"train": True, "preloads": True}, False),
        (COPIED | {"shuffle": False}, {"train": True}, False),
        (RAW, {"train": True}, False),
        (RAW | {"shuffle": True}, {}, True),
    ],
)
def test_every_row_comes_once_an_epoch_in_the_layers_order(options, layer, shuffled):
    first, second = np.reshape(ids(options, 2, **layer), (2, 12)).tolist()
    assert sorted(first) == sorted(second) == list(range(12))
    assert (first != sorted(first)) == (first != second) == shuffled


@pytest.mark.parametrize(("options", "layer"), [({}, {"preloads": True}), ({"preload": "1MB"}, {})])
def test_preloaded_rows_are_not_read_again(options, layer):
    expected = tops(COPIED)[0]
    options = Options.of(**COPIED, **options, batch_size=12, threads=1)
    feed = Feed(options, Layer(2, **layer))
    take(feed)
    Path("images").rename("gone")
    for _ in range(10):
        np.testing.assert_array_equal(take(feed)[0], expected)


@pytest.mark.parametrize("source", ["raw_lmdb", "floats.h5"])
def test_a_mean_file_follows_each_random_crop_and_mirror(source):
    pixels = tops(RAW)[0]
    write_hdf5("floats.h5", data=pixels)
    wholes = (pixels - read_mean_file("mean.binaryproto")) * np.float32(0.017)
    options = {"source": source, "crop_size": 37, "mirror": True, "scale": 0.017, "batch_size": 5}
    options |= {"mean_file": "mean.binaryproto", "start_step": 3}
    [crops] = tops(options, 30, tops=1, train=True, shard=(1, 2))
    found = [places(crop, wholes[(31 + 2 * i) % 12]) for i, crop in enumerate(crops)]
    assert all(found)
    drawn = zip(*(place for [place] in found), strict=True)
    assert list(map(set, drawn)) == [set(range(4)), set(range(12)), {0, 1}]


def test_mirror_is_random_in_test_too_and_the_crop_is_central():
    wholes, crops = tops(RAW)[0], tops(RAW | {"crop_size": 33, "mirror": True})[0]
    found = {place for pair in zip(crops, wholes, strict=True) for place in places(*pair)}
    assert found == {(3, 7, 0), (3, 7, 1)}


def test_rgb_order_turns_the_mean_file_too():
    options = RAW | {"mean_file": "mean.binaryproto"}
    rgb = tops(options | {"channel_order": "RGB"})[0]
    np.testing.assert_array_equal(rgb, tops(options)[0][:, ::-1])


def test_the_engines_transforms_give_the_loaders_pixels():
    bw.ingest("images", "set.well", labels="list.txt")
    written = [{"RandomResizedCrop": 16}, "RandomFlip", {"Normalize": {"mean": 0.4, "std": 0.2}}]
    data, _ = tops({"source": "set.well", "transforms": written, "shuffle": True, "seed": 7})
    built = [T.RandomResizedCrop(16), T.RandomFlip(), T.Normalize(0.4, 0.2)]
    [batch] = bw.Loader(bw.open("set.well"), 12, transforms=built, shuffle=True, seed=7)
    np.testing.assert_array_equal(data, batch["image"].transpose(0, 3, 1, 2)[:, ::-1])


def test_the_seed_alone_decides_the_batches():
    options = LIST | {"shuffle": True, "crop_size": 20, "mirror": True, "batch_size": 5}
    first = tops(options | {"threads": 1}, 8, train=True)[0]
    np.testing.assert_array_equal(
        tops(options | {"threads": 3}, 8, train=True, preloads=True)[0], first
    )
    assert not np.array_equal(tops(options | {"seed": 1}, 8, train=True)[0], first)


def test_a_dataset_is_read_at_its_version_and_filtered():
    ds = bw.create(
        "set.well", {"image": bw.Image(), "box": bw.Array(shape=(4,)), "age": bw.Array()}
    )
    for ages in (np.arange(6), np.arange(6, 12)):
        with ds.write() as w:
            w.extend({"image": listed()[:6], "box": np.outer(ages, [1, 2, 3, 4]), "age": ages})
    options = {"source": "set.well", "where": "age > 3", "batch_size": 4, "crop_size": 8}
    options |= {"columns": ["age", "image", "box"], "scale": 0.5}
    age, image, box = tops(options | {"version": 1}, tops=3)
    assert age.tolist() == [4, 5, 4, 5]
    assert image.shape == (4, 3, 8, 8)
    assert box[1].tolist() == [5, 10, 15, 20]
    assert tops(options, tops=3)[0].tolist() == [4, 5, 6, 7]
    with pytest.raises(bw.OptionError, match="Give columns one name for each top"):
        tops({"source": "set.well"})


def test_joined_sources_give_a_top_each_and_stay_in_step():
    write_hdf5("targets.h5", data=np.arange(24).reshape(12, 2))
    options = {"source": ["raw_leveldb", "targets.h5"], "shuffle": True}
    images, targets = tops(options)
    np.testing.assert_array_equal(images, tops(RAW)[0][targets[:, 0].astype(int) // 2])
    label, targets = tops(options | {"columns": ["label", "data_2"], "where": "label == 1"})
    assert set(label) == {1}
    assert set(targets[:, 0]) == {2, 10, 18}


def test_a_joined_label_map_moves_with_its_image_and_is_not_scaled():
    options = {"source": ["raw_lmdb", "gray_lmdb"], "crop_size": 30, "mirror": True}
    images, maps = tops(options | {"scale": 0.5, "inputs": "image"}, train=True)
    whole_images, whole_maps = tops({"source": options["source"]})
    for row in range(12):
        [place] = places(images[row] * 2, whole_images[row])
        assert places(maps[row], whole_maps[row]) == [place]


def test_a_ragged_column_comes_a_row_at_a_time():
    ds = bw.create("set.well", {"data": bw.Array(shape=(None, 2))})
    with ds.write() as w:
        w.extend({"data": [np.ones((1, 2)), np.ones((3, 2))]})
    assert tops({"source": "set.well", "batch_size": 1, "start_step": 1}, tops=1, train=True)[
        0
    ].shape == (1, 3, 2)
    with pytest.raises(bw.DataError, match="Use batch_size 1"):
        tops({"source": "set.well"}, tops=1)


@pytest.mark.parametrize("folder", [Path, Path.cwd])
def test_a_list_without_root_folder_has_paths_as_they_stand(folder):
    Path("lists").mkdir()
    Path("lists/all.txt").write_text("".join(f"{folder() / path} 0\n" for path in listed()))
    options = LIST | {"source": "lists/all.txt", "root_folder": ""}
    np.testing.assert_array_equal(tops(options)[0], tops(LIST)[0])


def test_train_is_sharded_and_test_is_not():
    options = RAW | {"batch_size": 3, "start_step": 2}
    assert ids(options, 2, train=True, shard=(1, 5)) == [row % 12 for row in range(31, 60, 5)]
    assert ids(options, 2, shard=(1, 5)) == list(range(6))


def test_start_step_counts_iter_size_batches():
    options = LIST | {"shuffle": True, "crop_size": 20, "mirror": True, "batch_size": 5}
    resumed = tops(options | {"start_step": 3, "iter_size": 2}, 2, train=True)[0]
    np.testing.assert_array_equal(resumed, tops(options, 8, train=True)[0][30:])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (RAW | {"crop_szie": 3}, "no option 'crop_szie'. Did you mean 'crop_size'"),
        (RAW | {"batch_size": 0}, "batch_size cannot be 0"),
        (RAW | {"batch_size": True}, "batch_size cannot be True"),
        (RAW | {"mirror": "no"}, "mirror cannot be 'no'"),
        (RAW | {"mean_value": [1, "2"]}, "mean_value cannot be '2'"),
        (RAW | {"mean_value": [1, 2]}, "mean_value has 2 channels, and the data 3"),
        (RAW | {"mean_value": 1, "mean_file": "mean.binaryproto"}, "not both"),
        (RAW | {"mean_file": "absent"}, "no mean file at absent"),
        (RAW | {"new_height": 9}, "both new_height and new_width"),
        (RAW | {"crop_size": 41}, r"row 0.*\[40, 48\], too small for crop_size 41"),
        (RAW | {"root_folder": "images"}, "root_folder goes with a list file"),
        (RAW | {"image_shape": [3, 9, 9]}, "image_shape goes with label_file"),
        (RAW | {"columns": ["image", "lable"]}, "Did you mean 'label'"),
        (RAW | {"columns": ["image", "key"]}, "column 'key' is Text"),
        (RAW | {"columns": "image"}, "number of tops is 2"),
        (RAW | {"where": "label > 9"}, "No row matches"),
        (RAW | {"version": 1}, "raw_lmdb"),
        (RAW | {"preload": "lots"}, "preload is True"),
        (RAW | {"transforms": "RandomFlop"}, "Did you mean 'RandomFlip'"),
        (RAW | {"transforms": {"Resize": {"sise": 3}}}, "Did you mean 'size'"),
        (RAW | {"transforms": "Resize"}, "Resize cannot take.*'size'"),
        (RAW | {"inputs": "label", "scale": 2}, "column 'label' is Label"),
        (LIST | {"mean_file": "mean.binaryproto"}, r"00.png.*and mean_file is \[40, 48\]"),
        (LIST | {"root_folder": "pictures"}, "no folder at /.*/pictures"),
        (LIST | {"source": "bad.txt"}, "bad.txt, line 2"),
        (COPIED | {"image_shape": [20, 30, 3]}, r"image_shape is \[1 or 3, height, width\]"),
        (COPIED | {"label_file": "absent.txt"}, "no label file at /.*/absent.txt"),
        (COPIED | RAW, "Give source, or else label_file"),
        ({"source": "absent"}, "absent"),
        ({"source": "gray_lmdb", "mean_file": "mean.binaryproto"}, "mean_file has 3 channels"),
        ({"source": ["raw_lmdb", "short.h5"]}, "raw_lmdb has 12, short.h5 has 5"),
        ({"source": ["raw_lmdb", "gray_lmdb"], "scale": 2}, "Name in inputs"),
        ({"source": "list.txt", "root_folder": "images"}, "cannot be stacked"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    Path("bad.txt").write_text("00.png 0\n01.png cat\n")
    write_hdf5("short.h5", data=np.zeros(5))
    with pytest.raises(bw.Error, match=message):
        tops(options)


@pytest.mark.parametrize(
    ("param_str", "message"),
    [
        ("", "param_str is a dict"),
        ("{'source': 'a',", "param_str is a dict"),
        ("{source: 'a'}", "need quotes"),
        ("{'source': 'a'}", "batch_size is required"),
        ("{'scale': 1 / 255}", "scale must be a plain value"),
        ("{'source': open('made', 'w').name}", "source must be a plain value"),
        ("{'mean_value': 104, 'mean_value': 117}", "mean_value is given 2 times"),
        pytest.param(" " * 100_001, "limit is 100,000", id="long"),
        pytest.param("{'seed': " + "[" * 60 + "]" * 60 + "}", "limit of 50 levels", id="deep"),
        pytest.param("{'seed': " + "1+" * 40_000 + "1}", "limit of 50 levels", id="long sum"),
        pytest.param("{'seed': 0x" + "f" * 9000 + "}", "seed .* limit of 64 bits", id="vast"),
    ],
)
def test_param_str_is_never_run(param_str, message):
    with pytest.raises(bw.OptionError, match=message):
        Options.parse(param_str)
    assert not Path("made").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 2**24 + 1}, "batch_size cannot be 16777217"),
        ({"new_height": 2**15, "new_width": 2**15}, "limit of 150,000,000 pixels"),
        ({"scale": 1e39}, "scale cannot be"),
        ({"mean_value": [0, -1e39, 0]}, "mean_value cannot be"),
        ({"source": "~no such user/a"}, "source cannot be .* no such user"),
        ({"source": "\ud800"}, "source cannot be"),
        ({"mean_file": "a" * 5000}, "mean_file cannot be .* too long"),
    ],
)
def test_an_option_past_its_limit_is_refused_before_anything_is_opened(options, message):
    with pytest.raises(bw.OptionError, match=message):
        Options.of(**RAW | {"batch_size": 1} | options)


def test_param_str_may_be_json():
    given = RAW | {"batch_size": 2, "mirror": True, "shuffle": False, "where": None}
    assert Options.parse(json.dumps(given)) == Options.of(**given)


def mean(*args):
    with pytest.raises(SystemExit) as stop:
        main(["caffe", "mean", *args])
    return stop.value.code


@pytest.mark.parametrize(
    "source", ["raw_lmdb", "list.txt --root-folder images --new-height 40 --new-width 48"]
)
def test_the_mean_is_that_of_caffes_own_tool(source, capsys):
    assert mean(*source.split(), "ours", "--json") == 0
    expected = read_mean_file("mean.binaryproto")
    np.testing.assert_array_equal(read_mean_file("ours"), expected)
    printed = json.loads(capsys.readouterr().out)
    assert printed["mean_value"] == pytest.approx(expected.mean((1, 2)), abs=1e-3)


def test_the_mean_refuses_mixed_sizes_and_overwrites_nothing(capsys):
    assert mean("list.txt", "ours", "--root-folder", "images") == 1
    assert "(01.png)" in capsys.readouterr().err
    assert mean("gray_lmdb", "mean.binaryproto") == 1
    assert len(read_mean_file("mean.binaryproto")) == 3
