"""The real `datasets` package, offline."""

import os
import pickle

import numpy as np
import pytest
from tables.every_type import film, picture, sound

import batchwell as bw

os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
datasets = pytest.importorskip("datasets")

FILES = [picture(str(n), "png" if n % 2 else "jpeg") for n in range(12)]
CLASSES = ["zebra", "ant", "moth"]


@pytest.fixture
def animals(tmp_path):
    """Every other image is given by a path, which leads out of the working folder."""
    images = []
    for n, file in enumerate(FILES):
        (path := tmp_path / f"{n}.img").write_bytes(file)
        images.append({"bytes": file, "path": None} if n % 2 else str(path))
    features = {
        "image": datasets.Image(),
        "label": datasets.ClassLabel(names=CLASSES),
        "n": datasets.Value("int32"),
    }
    columns = {"image": images, "label": [n % 3 for n in range(12)], "n": range(12)}
    return datasets.Dataset.from_dict(columns, datasets.Features(features))


def check(view, rows):
    assert view.schema["label"].names == CLASSES
    assert view["n"][:].tolist() == rows
    assert view["label"][:].tolist() == [n % 3 for n in rows]
    assert view["image"].raw(slice(None)) == [FILES[n] for n in rows]


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data,
        lambda data: data.select([7, 2, 2]),
        lambda data: data.select(range(3, 9)),
        lambda data: data.filter(lambda n: n % 4, input_columns="n").shuffle(seed=1),
        lambda data: datasets.concatenate_datasets([data.shuffle(seed=2), data]),
        lambda data: data.sort("label").with_format("numpy"),
    ],
)
def test_bytes_classes_and_the_choice_of_rows_are_kept(animals, change):
    data = change(animals)
    rows = list(map(int, data["n"]))
    check(bw.source(data), rows)
    check(bw.ingest(data, "memory://"), rows)


def test_a_loader_gives_the_pixels_that_the_dataset_does(animals):
    data = animals.shuffle(seed=0)
    [batch] = bw.Loader(bw.source(data), batch_size=12, ragged=["image"])
    for image, label, row in zip(batch["image"], batch["label"], data, strict=True):
        assert np.array_equal(image, row["image"].convert("RGB"))
        assert label == row["label"]


def test_a_saved_dataset_pickles_without_its_data(animals, tmp_path):
    large = datasets.concatenate_datasets([animals] * 50)
    large.save_to_disk(tmp_path / "saved", num_shards=3)
    view = bw.source(datasets.load_from_disk(tmp_path / "saved").select([599, 0]))
    pickled = pickle.dumps(view)
    assert len(pickled) < 50 * sum(map(len, FILES)) / 10
    check(pickle.loads(pickled), [11, 0])


def test_parquet_shards_read_as_the_dataset_does(animals, tmp_path):
    animals.save_to_disk(tmp_path / "saved")  # That puts the files' bytes in, as the Hub has them.
    data = datasets.load_from_disk(tmp_path / "saved")
    for n in range(2):
        data.shard(2, n).to_parquet(tmp_path / f"shards/train-{n:05}-of-00002.parquet")
    check(bw.ingest(tmp_path / "shards", "memory://"), list(range(12)))


def test_other_features_keep_their_meaning(tmp_path):
    (tmp_path / "a.wav").write_bytes(sound())
    files = {"audio": [str(tmp_path / "a.wav"), None], "video": [{"bytes": film()}, None]}
    files["audio"][0] = {"bytes": None, "path": files["audio"][0]}
    files["video"][0]["path"] = "a.mp4"
    plain = {"label": [1, -1], "grid": [np.eye(2), None], "tokens": [[1, 2], []]}
    data = datasets.Dataset.from_dict({**files, **plain, "meta": [{"a": "b"}, None]})
    for name, feature in {
        "audio": datasets.Audio(),
        "video": datasets.Video(),
        "label": datasets.ClassLabel(names=["b", "a"]),
        "grid": datasets.Array2D((2, 2), "float32"),
    }.items():
        data = data.cast_column(name, feature)
    data.to_parquet(tmp_path / "all.parquet")
    for ds in bw.ingest(data, "memory://"), bw.ingest(tmp_path / "all.parquet", "memory://"):
        assert (ds.schema["audio"], ds.schema["video"]) == (bw.Audio(), bw.Video())
        assert (ds["audio"].raw(0), ds["video"].raw(0)) == (sound(), film())
        assert ds.schema["grid"] == bw.Array("float32", (2, 2))
        assert (ds[0]["grid"].tolist(), ds[0]["meta"]) == ([[1, 0], [0, 1]], {"a": "b"})
        assert [name for name, value in ds[1].items() if value is not None] == ["tokens"]


def test_a_format_picks_columns_and_a_transform_applies(animals):
    assert list(bw.source(animals.with_format(columns=["n"])).schema) == ["n"]
    assert list(bw.source(animals, columns=["n", "label"]).schema) == ["n", "label"]
    doubled = animals.with_transform(lambda batch: {"twice": [2 * n for n in batch["n"]]})
    assert bw.source(doubled)[5] == {"twice": 10}


def test_splits_and_streams_get_a_clear_answer(animals):
    with pytest.raises(bw.OptionError, match=r"splits train, test\. .* data\['train'\]"):
        bw.source(animals.train_test_split(0.5))
    with pytest.raises(bw.OptionError, match="without streaming=True"):
        bw.source(animals.to_iterable_dataset())
