"""Writes the stores in this folder anew, from contents.py. It needs the dev extra.

From the tests folder: python -m release.format1.make

They stand for data that users already have. Once format 1 is released, they must not be made again.
"""

import json
import shutil
from datetime import timedelta
from itertools import islice

import av
import jax
import numpy as np
import torch
from PIL import ExifTags, Image
from release.format1 import contents as c

import batchwell as bw
from batchwell.store.columns import ColumnType


def encode_picture(path, pixels, orientation=1, **options):
    if orientation != 1:
        options["exif"] = exif = Image.Exif()
        exif[ExifTags.Base.Orientation], pixels = orientation, np.rot90(pixels, {6: 1}[orientation])
    Image.fromarray(pixels).save(path, quality=90, **options)


def encode_video(path, frames, codec):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 25, options={"g": "4"})
        stream.codec_context.height, stream.codec_context.width = frames.shape[1:3]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())


def encode_audio(path, samples, codec):
    layout = ["mono", "stereo"][samples.shape[1] - 1]
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, c.SAMPLE_RATE, layout=layout)
        steps = (samples * 2**15).astype("int16").reshape(1, -1)
        frame = av.AudioFrame.from_ndarray(steps, "s16", layout)
        frame.sample_rate, frame.pts = c.SAMPLE_RATE, 0
        container.mux(stream.encode(frame) + stream.encode())


def make_files():
    c.FILES.mkdir()
    for column, cells in c.MEDIA.items():
        encode = {"video": encode_video, "audio": encode_audio}.get(column, encode_picture)
        for cell in cells:
            if cell.file:
                encode(cell.written, cell.values, **(cell.options or {}))


def write(dataset, message, updates=None, added=(), deleted=()):
    with dataset.write(message) as writer:
        for row in added:
            writer.append(c.written(row))
        for id, values in (updates or {}).items():
            writer.update(list(dataset["_id"][:]).index(id), c.written(values))
        if deleted:
            writer.delete(dataset.by_id(deleted))


def make_dataset(path):
    dataset = bw.create(path, c.SCHEMA)
    write(dataset, "Append", added=c.VERSIONS["first"].values())
    dataset.tag("first")
    write(dataset, "Append by mistake", added=[c.row(c.FIRST_ROWS)])
    dataset.restore("first")
    write(dataset, "Edit", c.UPDATES, deleted=c.DELETED)
    dataset.tag("edited")
    with dataset.write("Rename and drop") as writer:
        writer.rename_column("text", "caption")
        writer.drop_column("doomed")
    fix = dataset.branch("fix")
    write(fix, "Edit the branch", c.ON_BRANCH, [c.VERSIONS["fix"][c.BRANCH_ID]])
    write(dataset, "Edit main", c.ON_MAIN, [c.VERSIONS["merged"][c.MAIN_ID]])
    dataset.merge("fix")
    dataset.tag("merged")
    dataset.save_view("picked", dataset.by_id(c.VIEW_IDS).select(c.VIEW_COLUMNS))
    c.derive(dataset)
    dataset.create_index("embedding", metric="l2")
    write(dataset, "Outdate the index and the derived column", c.AFTER_INDEX)
    dataset.tag("indexed")
    dataset.compact()
    dataset.tag("compacted")
    write(dataset, "Edit again", c.LAST_UPDATES, deleted=c.LAST_DELETED)
    assert dataset.gc(keep_last=1, grace=timedelta(0)).objects
    return dataset


def check_coverage():
    """The dataset has each part of the format that only a certain size or shape brings about."""
    first, edited = (bw.open(c.HERE / "dataset", tag).source for tag in ("first", "edited"))
    exported = [getattr(bw, name) for name in dir(bw)]
    types = {kind for kind in exported if isinstance(kind, type) and issubclass(kind, ColumnType)}
    assert types == set(map(type, c.SCHEMA.values()))
    root = edited.entry.root
    columns = {column["name"]: column for column in root["columns"]}
    assert root["ids"]["levels"]
    assert columns["score"]["places"]["levels"]
    assert columns["narrow"]["pages"]
    assert isinstance(columns["label"]["type"], list)
    kinds = first.facts("image", np.arange(len(c.MEDIA["image"])))["kind"]
    for cell, kind in zip(c.MEDIA["image"], kinds, strict=True):
        print(f"Image of kind {kind}: {cell.file or cell.values.shape}")


def make_checkpoints(path, dataset):
    """Gives the ids of the loader's second and third epochs."""
    bw.copy(dataset.location, c.LOADED_FROM)
    loader = c.loader(bw.open(c.LOADED_FROM))
    epochs = [[id for batch in loader for id in batch["_id"].tolist()] for _ in range(3)]
    loader.set_epoch(1)
    list(islice(loader, c.LOADER_STEPS))

    run = bw.Checkpoints(path)
    run.save({"model": c.model(0)}, tag="start")
    run.save({"model": c.model(1)})
    state = {
        "model": c.model(2),
        "loader": loader.state_dict(),
        "plain": c.plain(),
        "own": bw.PerRank(np.uint8([1, 2])),
        "odd": {dtype: c.bits(dtype) for dtype in c.ODD_DTYPES},
        "torch": torch.arange(4, dtype=torch.bfloat16),
        "jax": {"key": jax.random.key(c.JAX_SEED), "weak": jax.numpy.asarray(2.0)},
    }
    run.save(state, tag="best", metrics=c.METRICS, message="The best")
    run.save({"model": c.model(3)})
    assert run.gc(keep_last=1, grace=timedelta(0)).objects
    return epochs[1:]


def main():
    for name in ("files", "dataset", "checkpoints"):
        shutil.rmtree(c.HERE / name, ignore_errors=True)
    make_files()
    dataset = make_dataset(c.HERE / "dataset")
    check_coverage()
    epochs = make_checkpoints(c.HERE / "checkpoints", dataset)
    (c.HERE / "epochs.json").write_text(json.dumps(epochs) + "\n")
    for name in ("dataset", "checkpoints"):  # git keeps no empty folder.
        (c.HERE / name / ".staging").rmdir()


if __name__ == "__main__":
    main()
