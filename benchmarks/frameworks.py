"""What each adapter keeps of the engine's rate, and small samples: frameworks.py FOLDER"""

import os
import sys
import tempfile
import time
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
from harness import compare, fastest, photo_folder, race
from recipe import SIDE, counting, loader

import batchwell as bw

CORES = len(os.sched_getaffinity(0))
BATCH, SMALL_BATCH = 50, 256
STEP_S = 0.04
FRAMEWORKS = ("torch", "jax", "tensorflow")


def adapted(framework, feed):
    if framework == "numpy":
        return feed
    return import_module(f"batchwell.layers.{framework}").batches(feed)


def photos(framework, path, **options):
    return counting(adapted(framework, loader(path, BATCH, **options)))


def long_run(framework, path):
    """Larger batches and no epoch's end, so that the costs of a step and of a pass count less."""
    feed = iter(adapted(framework, loader(path, 256, last="endless")))
    return lambda: sum(len(next(feed)["image"]) for _ in range(8))


def bare_generator():
    """Batches that are already made: the most that `from_generator` can pass on."""
    import tensorflow as tf

    images = np.asarray(tf.zeros((BATCH, SIDE, SIDE, 3), tf.uint8)._numpy())  # Aligned: no copy.
    batch = {"image": images, "label": np.zeros(BATCH, np.int64)}
    signature = {name: tf.TensorSpec(v.shape, v.dtype) for name, v in batch.items()}
    return counting(
        tf.data.Dataset.from_generator(lambda: [batch] * 40, output_signature=signature)
    )


def print_wait(title, feed):
    """How long a loop waits for its batches, when each step leaves the CPU idle for a while."""
    for _ in feed:
        pass
    time.sleep(STEP_S)  # The first wait follows a step too.
    waits, asked = [], time.perf_counter()
    for _ in range(3):
        for _ in feed:
            waits.append(time.perf_counter() - asked)
            time.sleep(STEP_S)
            asked = time.perf_counter()
    wait_s = np.mean(waits)
    share = wait_s / (wait_s + STEP_S)
    print(f"  {title} waits {wait_s * 1000:.2f} ms a step, or {share:.2%}  (under 1%)")


def small_images():
    rng = np.random.default_rng(0)
    return {
        "image": rng.integers(0, 256, (20_000, 32, 32, 3), np.uint8),
        "label": rng.integers(0, 10, 20_000),
    }


def table():
    rng = np.random.default_rng(0)
    return {
        "features": rng.random((200_000, 32), np.float32),
        "label": rng.integers(0, 10, 200_000),
    }


def small_batchwell(framework, path):
    from batchwell import transforms as T

    data = bw.open(path)
    steps = [T.RandomCrop(32, padding=4), T.RandomFlip()] if "image" in data.schema else []
    return counting(
        adapted(framework, bw.Loader(data, SMALL_BATCH, shuffle=True, transforms=steps)), "label"
    )


def small_dataloader():
    import torch
    from torch.utils.data import DataLoader, TensorDataset
    from torchvision.transforms import v2

    class Augmented(TensorDataset):
        augment = v2.Compose([v2.RandomCrop(32, padding=4), v2.RandomHorizontalFlip()])

        def __getitem__(self, row):
            return self.augment(self.tensors[0][row]), self.tensors[1][row]

    images, labels = map(torch.from_numpy, small_images().values())
    rows = Augmented(images.permute(0, 3, 1, 2).contiguous(), labels)
    return counting(
        DataLoader(rows, SMALL_BATCH, True, num_workers=CORES, persistent_workers=True), 1
    )


def small_tf_data():
    import tensorflow as tf

    def augment(row):
        crop = tf.image.random_crop(tf.pad(row["image"], [[4, 4], [4, 4], [0, 0]]), (32, 32, 3))
        return row | {"image": tf.image.random_flip_left_right(crop)}

    rows = tf.data.Dataset.from_tensor_slices(small_images()).shuffle(20_000)
    return counting(rows.map(augment, tf.data.AUTOTUNE).batch(SMALL_BATCH).prefetch(2), "label")


def gather_dataloader():
    """One index tensor a batch, which is much faster than a BatchSampler's lists."""
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    rows = TensorDataset(*map(torch.from_numpy, table().values()))

    class Indices:
        def __iter__(self):
            return iter(torch.randperm(len(rows)).split(SMALL_BATCH))

    return counting(DataLoader(rows, batch_size=None, sampler=Indices()), 1)


def gather_tf_data():
    import tensorflow as tf

    columns = {name: tf.constant(values) for name, values in table().items()}
    indices = tf.data.Dataset.range(200_000).shuffle(200_000).batch(SMALL_BATCH)
    gathered = indices.map(lambda rows: {n: tf.gather(c, rows) for n, c in columns.items()})
    return counting(gathered.prefetch(2), "label")


def adapters(path):
    for preload in (False, True):
        title = "preloaded" if preload else "JPEGs"
        lanes = {
            f"{title}: {f}": partial(photos, f, path, preload=preload)
            for f in ("numpy", *FRAMEWORKS)
        }
        rates = race(lanes | ({"a bare tf.data generator": bare_generator} if preload else {}))
        for framework in FRAMEWORKS:
            compare(
                f"{framework} / numpy",
                rates[f"{title}: {framework}"],
                rates[f"{title}: numpy"],
                "0.9",
            )
    rates = race(
        {f"endless, 256: {f}": partial(long_run, f, path) for f in ("tensorflow", "numpy")}
    )
    compare("tensorflow / numpy", *rates.values(), "0.9")
    for framework in ("numpy", *FRAMEWORKS):
        print_wait(framework, adapted(framework, loader(path, BATCH)))
    print_wait(
        "tensorflow with prefetch(1)", adapted("tensorflow", loader(path, BATCH)).prefetch(1)
    )


def small_samples(scratch):
    cases = [
        ("32 x 32", small_images(), bw.Image(), small_dataloader, small_tf_data, "2"),
        ("table", table(), bw.Array("float32", 32), gather_dataloader, gather_tf_data, "1"),
    ]
    for title, columns, kind, dataloader, tf_data, target in cases:
        path = scratch / f"{title}.well"
        with bw.create(path, dict(zip(columns, (kind, bw.Label()), strict=True))).write() as writer:
            writer.extend(columns)
        lanes = {
            f"{title}: batchwell to {f}": partial(small_batchwell, f, path)
            for f in ("numpy", *FRAMEWORKS)
        }
        rates = race(lanes | {"peer: DataLoader": dataloader, "peer: tf.data": tf_data})
        compare(
            "to torch / the faster peer",
            rates[f"{title}: batchwell to torch"],
            fastest(rates, "peer"),
            target,
        )
        compare(
            "to tensorflow / tf.data",
            rates[f"{title}: batchwell to tensorflow"],
            rates["peer: tf.data"],
            target,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        small_samples(Path(temporary))
        dataset = Path(temporary, "photos.well")
        bw.ingest(photo_folder(sys.argv[1], temporary)[0], dataset)
        adapters(dataset)
