"""Runs transforms through a loader."""

import batchwell as bw
from batchwell import transforms as T
from batchwell.layers.engine.delivery import Delivery

MODES = ["constant", "edge", "reflect", "symmetric"]
MIRROR, UPSIDE_DOWN = T.RandomFlip(1), T.RandomFlip(1, vertical=True)


class ChannelsFirst(Delivery):
    channels_first = True


def dataset(images):
    ds = bw.create("memory://", {"image": bw.Image()})
    with ds.write() as w:
        w.extend({"image": images})
    return ds


def load(images, transforms, *, channels_first=False, epochs=1, **options):
    """The last epoch's images, each as (H, W, C)."""
    ds = images if isinstance(images, bw.View) else dataset(images)
    loader = bw.Loader(ds, len(ds), transforms=transforms, threads=1, **options)
    for _ in range(epochs):
        (batch,) = loader.deliver(ChannelsFirst() if channels_first else Delivery())
    return [image.transpose(1, 2, 0) if channels_first else image for image in batch["image"]]


def load_one(image, *transforms):
    return load([image], transforms)[0]


def any_geometry(rng):
    size = rng.choice([1, 2, 16, 64, 65, *rng.integers(1, 150, 6)], 2).tolist()
    interpolation = str(rng.choice(["nearest", "bilinear", "bicubic"]))
    antialias = interpolation != "bilinear" or rng.random() < 0.7
    padding, fill = (
        rng.integers(rng.choice([1, 5, 90]), size=4),
        rng.integers(256, size=rng.choice([1, 3])),
    )
    choices = [
        T.Resize(size, interpolation, antialias=antialias),
        T.Resize(size[0], interpolation, 200, antialias),
        T.RandomResizedCrop(size, interpolation=interpolation, antialias=antialias),
        T.CenterCrop(size),
        T.RandomCrop(size, padding, True, fill, str(rng.choice(MODES))),
        T.Pad(padding, fill, str(rng.choice(MODES)), size=size, multiple=rng.integers(1, 9)),
        T.RandomFlip(),
        T.RandomFlip(vertical=True),
    ]
    return choices[rng.integers(len(choices))]
