"""Small generated files in place of those that the pages name."""

import json
import sys
import venv
from functools import partial
from pathlib import Path

import numpy as np
from sources.samples import folder, noise

import batchwell as bw
from batchwell.store.sources.selection_file import Place, selection_text

PETS = [f"{kind}/{number}.jpg" for kind in ("cat", "dog") for number in range(20)]
WIDTH, HEIGHT = 240, 180


def make(names):
    """Puts the stand-ins in the working folder."""
    for name in names.split():
        _MAKERS[name](name)


def _photos(name):
    return folder(Path(name), *PETS, size=(WIDTH, HEIGHT))


def _pets():
    photos = Path(".photos")
    return bw.source(photos if photos.exists() else _photos(photos))


def _image(name):
    noise(name).save(name)


def _csv(header, prefix, name):
    rows = [f"{prefix}{path},{Path(path).parent}\n" for path in PETS]
    Path(name).write_text(f"{header}\n{''.join(rows)}")


def _coco(name):
    box = {"category_id": 1, "bbox": [10, 20, 100, 60]}
    document = {
        "images": [{"id": id, "file_name": path} for id, path in enumerate(PETS)],
        "annotations": [{"id": id, "image_id": id, **box} for id in range(len(PETS))],
        "categories": [{"id": 1, "name": "pet"}],
    }
    Path(name).write_text(json.dumps(document))


def _scenes(name):
    schema = {"image": bw.Image(), "mask": bw.Mask(), "boxes": bw.Boxes(["car"])}
    boxes = {"boxes": [[2, 2, 12, 10]], "labels": ["car"]}
    with bw.create(name, schema).write() as w:
        w.append({"image": noise(name), "mask": np.eye(16, 24, dtype=bool), "boxes": boxes})


def _points(name):
    x = np.random.default_rng(0).normal(size=(48, 4)).astype("float32")
    bw.ingest({"x": x, "y": (x[:, 0] > 0).astype("int64")}, name)


def _safetensors(name):
    from safetensors.numpy import save_file

    save_file({"weight": np.eye(3, dtype="float32")}, name)


def _video(name):
    from multimodal.recordings import video

    video(name)


def _audio(name):
    from multimodal.recordings import audio

    audio(name, "flac", seconds=1)


def _parquet_files(name):
    Path(name).mkdir()
    _pets().export(f"{name}/part-0.parquet")


def _bucket_of_shards(name):
    import boto3

    for number in range(3):
        _pets()[number::3].export(f".{number}", format="webdataset")
        key = f"train-{number:06}.tar"
        boto3.client("s3").upload_file(f".{number}/shard-000000.tar", "bucket", key)


def _selection(name):
    ds = bw.open("pets.well")
    Path(name).write_text(selection_text(ds[3:9].source, Place(ds.location)))


def _python_with_numpy(name):
    venv.create(name, symlinks=True)
    packages = Path(name, "lib/python{}.{}/site-packages".format(*sys.version_info))
    (packages / "numpy.pth").write_text(str(Path(np.__file__).parents[1]))


_MAKERS = {
    **dict.fromkeys(["photos", "new_photos", "train", "val", "train2017"], _photos),
    **dict.fromkeys(["a.jpg", "b.jpg", "c.png"], _image),
    **dict.fromkeys(["train.json", "val.json", "instances_train2017.json"], _coco),
    **dict.fromkeys(["pets.well", "photos.well"], lambda name: bw.ingest(_pets(), name)),
    "cabin.flac": _audio,
    "caffe-env": _python_with_numpy,
    "drive.mp4": _video,
    "labels.csv": partial(_csv, "path,label", ""),
    "model.safetensors": _safetensors,
    "pets.csv": partial(_csv, "file,breed", "photos/"),
    "points.well": _points,
    "queries.npy": lambda name: np.save(name, np.eye(2, 64)),
    "s3://bucket": _bucket_of_shards,
    "scenes.well": _scenes,
    "selection.json": _selection,
    "shards": lambda name: _pets().export(name, format="webdataset"),
    "tables": _parquet_files,
    "train_lmdb": lambda name: _pets().export(name),
}
