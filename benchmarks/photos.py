"""Training batches from photos, beside the fastest peers: python benchmarks/photos.py FOLDER"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import compare, fastest, photo_folder, race
from recipe import SIDE, TorchvisionFiles, counting, loader

import batchwell as bw

BATCH, CORES = 50, len(os.sched_getaffinity(0))
MAX_SIDE, QUALITY = 500, 90


def batchwell(data, **options):
    from batchwell.layers.torch import batches

    return counting(batches(loader(data, BATCH, **options)))


def torchvision(files):
    from torch.utils.data import DataLoader

    workers = {"num_workers": CORES, "persistent_workers": True}
    return counting(DataLoader(TorchvisionFiles(files), BATCH, shuffle=True, **workers), 0)


def dali(files):
    from nvidia.dali import Pipeline, fn

    pipeline = Pipeline(BATCH, num_threads=CORES, device_id=None)
    with pipeline:
        jpegs, labels = fn.readers.file(files=list(map(str, files)), random_shuffle=True)
        crops = fn.decoders.image_random_crop(jpegs, random_area=[0.08, 1.0])
        images = fn.resize(crops, size=[SIDE, SIDE])
        pipeline.set_outputs(fn.flip(images, horizontal=fn.random.coin_flip()), labels)
    return lambda: sum(len(pipeline.run()[0]) for _ in range(len(files) // BATCH))


def tf_data(files, calls):
    """Decodes only the crop, and resizes without antialiasing."""
    import tensorflow as tf

    def example(path):
        jpeg, anywhere = tf.io.read_file(path), tf.constant([[[0.0, 0.0, 1.0, 1.0]]])
        corner, size, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(jpeg),
            anywhere,
            min_object_covered=0,
            aspect_ratio_range=(3 / 4, 4 / 3),
            area_range=(0.08, 1),
        )
        crop = tf.io.decode_and_crop_jpeg(jpeg, [corner[0], corner[1], size[0], size[1]], 3)
        resized = tf.cast(tf.image.resize(crop, (SIDE, SIDE)), tf.uint8)
        return {"image": tf.image.random_flip_left_right(resized)}

    paths = tf.data.Dataset.from_tensor_slices(list(map(str, files))).shuffle(len(files))
    examples = paths.map(example, calls or tf.data.AUTOTUNE, deterministic=False)
    return counting(examples.batch(BATCH).prefetch(2))


class PillowFiles(list):
    def __getitem__(self, row):
        from PIL import Image

        return Image.open(super().__getitem__(row)).convert("RGB"), row


def ffcv(files, path, **stored_as):
    """It resizes without antialiasing when it enlarges, and by area when it shrinks."""
    from ffcv import DatasetWriter, Loader, fields, transforms
    from ffcv.fields.decoders import RandomResizedCropRGBImageDecoder
    from ffcv.loader import OrderOption

    columns = {"image": fields.RGBImageField(**stored_as), "label": fields.IntField()}
    writer = DatasetWriter(str(path), columns, page_size=1 << 25, num_workers=CORES)
    writer.from_indexed_dataset(PillowFiles(files))
    crop = RandomResizedCropRGBImageDecoder((SIDE, SIDE))
    steps = {"image": [crop, transforms.RandomHorizontalFlip()]}
    return counting(Loader(str(path), BATCH, CORES, order=OrderOption.RANDOM, pipelines=steps), 0)


def main(photos, scratch):
    folder, files = photo_folder(photos, scratch)
    original, lossy = scratch / "original.well", scratch / "lossy.well"
    bw.ingest(folder, original)
    bw.ingest(folder, lossy, max_side=MAX_SIDE, quality=QUALITY)
    as_jpeg = {"write_mode": "jpg", "max_resolution": MAX_SIDE, "jpeg_quality": QUALITY}
    rates = race(
        {
            "batchwell": partial(batchwell, original),
            "batchwell, the folder in place": partial(batchwell, folder),
            "antialiased: torchvision": partial(torchvision, files),
            "antialiased: DALI": partial(dali, files),
            "tf.data, a call a core": partial(tf_data, files, CORES),
            "tf.data, autotuned": partial(tf_data, files, None),
            "batchwell, preloaded": partial(batchwell, original, preload=True),
            "FFCV raw": partial(ffcv, files, scratch / "raw.beton", write_mode="raw"),
            "batchwell, lossy copy": partial(batchwell, lossy),
            "FFCV, same settings": partial(ffcv, files, scratch / "jpg.beton", **as_jpeg),
        }
    )
    ours, tf_runs = (
        rates["batchwell"],
        rates["tf.data, a call a core"] + rates["tf.data, autotuned"],
    )
    compare("JPEGs / fastest antialiasing peer", ours, fastest(rates, "antialiased"), "2.2, goal 3")
    compare("JPEGs / tf.data's best run", ours, tf_runs, "1.4, goal 2", of=max)
    compare("preloaded / FFCV raw", rates["batchwell, preloaded"], rates["FFCV raw"], "4, goal 6")
    lossy_rates = rates["batchwell, lossy copy"], rates["FFCV, same settings"]
    compare("lossy copy / FFCV", *lossy_rates, "2.3, goal 3")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(sys.argv[1], Path(temporary))
