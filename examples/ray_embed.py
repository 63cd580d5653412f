"""Ingests class folders of images, and embeds them, on a Ray cluster.

    python examples/ray_embed.py photos/ pets.well

On several machines, both must be places that every machine reaches, such as buckets.
"""

import sys
from pathlib import PurePosixPath

import cv2
import numpy as np
import ray

import batchwell as bw
from batchwell.layers.ray import read, update, write

SIDE = 8


def labelled(batch):
    labels = [PurePosixPath(path).parent.name for path in batch["path"]]
    return {"image": batch["bytes"], "label": labels, "path": batch["path"]}


def embed(batch):
    """Each image's thumbnail, as a vector. Your model goes here."""
    small = [cv2.resize(one, (SIDE, SIDE), interpolation=cv2.INTER_AREA) for one in batch["image"]]
    return {"_id": batch["_id"], "embedding": np.reshape(small, (len(small), -1)) / 255}


def main(photos, dest):
    kinds = ["jpg", "jpeg", "png"]
    files = ray.data.read_binary_files(photos, include_paths=True, file_extensions=kinds)
    rows = files.map_batches(labelled, batch_size=256)
    write(rows, dest, schema={"image": bw.Image(), "label": bw.Label()})

    images = read(bw.open(dest), ["_id", "image"], decode=True)
    vectors = images.map_batches(embed, batch_size=256)
    update(vectors, dest, schema={"embedding": bw.Embedding(3 * SIDE * SIDE)})
    print(bw.open(dest))


if __name__ == "__main__":
    main(*sys.argv[1:])
