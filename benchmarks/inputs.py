"""Other images and other recipes, through each framework: inputs.py FOLDER [CASE ...]

Every case is made from the photos in FOLDER, and goes into shuffled uint8 batches. The peers read
the files. `--only WORD` keeps the contestants that have the word in their names.
"""

import argparse
import os
import shutil
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from frameworks import FRAMEWORKS, adapted
from harness import compare, fastest, photo_folder, race
from PIL import Image
from recipe import counting

import batchwell as bw

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
CORES = len(os.sched_getaffinity(0))
JITTER = (0.4, 0.4, 0.4, 0.1)


def mosaic(photos):
    """A camera's 4000 x 3000, with real detail all over."""
    whole = Image.new("RGB", (4000, 3000))
    for place, photo in zip(np.ndindex(8, 8), photos, strict=False):
        whole.paste(photo.resize((500, 375)), (500 * place[0], 375 * place[1]))
    return whole


def tiny(photos):
    return next(photos).convert("L").resize((28, 28))


class Case(NamedTuple):
    rows: int
    suffix: str
    recipe: str = "crop"
    picture: object = next
    saved: tuple = (("quality", 90),)
    distinct: int = 100
    side: int = 224
    batch: int = 50


CASES = {
    "28x28": Case(10_000, "png", picture=tiny, side=28, batch=250),
    "12mp": Case(48, "jpg", picture=mosaic, distinct=6, batch=8),
    "png": Case(500, "png"),
    "progressive": Case(500, "jpg", saved=(("quality", 90), ("progressive", True))),
    "webp": Case(500, "webp"),
    "evaluation": Case(1000, "jpg", "evaluation"),
    "jitter": Case(500, "jpg", "jitter"),
    "segmentation": Case(500, "jpg", "pairs"),
}


def make_files(case, originals, folder):
    """The images. Each has a mask of 16 regions beside it, if the recipe takes one."""
    # By way of an array, which leaves colour profiles behind.
    photos = (Image.fromarray(np.asarray(Image.open(file).convert("RGB"))) for file in originals)
    files = [folder / f"class-{row % 10}/{row}.{case.suffix}" for row in range(case.rows)]
    for row, file in enumerate(files):
        file.parent.mkdir(parents=True, exist_ok=True)
        if row < case.distinct:
            case.picture(photos).save(file, **dict(case.saved))
        else:
            shutil.copyfile(files[row % case.distinct], file)
        if case.recipe == "pairs":
            image = Image.open(file)
            blurred = image.convert("L").resize((8, 6)).resize(image.size)
            blurred.point(lambda level: level // 16).save(mask_of(file), "png")
    return files


def mask_of(file):
    return str(Path(file).with_suffix(".mask"))


def batchwell(case, path, framework):
    from batchwell import transforms as T

    crop = [T.RandomResizedCrop(case.side), T.RandomFlip()]
    steps = {
        "evaluation": [T.Resize(256), T.CenterCrop(224)],
        "jitter": [*crop, T.ColorJitter(*JITTER)],
    }.get(case.recipe, crop)
    data = bw.open(path) if path.suffix == ".well" else bw.source(path)
    columns = ["image", "mask" if case.recipe == "pairs" else "label"]
    loader = bw.Loader(data, case.batch, shuffle=True, columns=columns, transforms=steps)
    return counting(adapted(framework, loader))


@dataclass
class Files:
    files: list
    load: object

    def __len__(self):
        return len(self.files)

    def __getitem__(self, row):
        return self.load(self.files[row])


def in_dataloader(case, files, load):
    from torch.utils.data import DataLoader

    workers = {"num_workers": CORES, "persistent_workers": True}
    return counting(DataLoader(Files(files, load), case.batch, shuffle=True, **workers), 0)


def torchvision(case, files):
    from torchvision.io import decode_image
    from torchvision.transforms import v2
    from torchvision.tv_tensors import Image, Mask

    crop = [v2.RandomResizedCrop(case.side), v2.RandomHorizontalFlip()]
    steps = {
        "evaluation": [v2.Resize(256), v2.CenterCrop(224)],
        "jitter": [*crop, v2.ColorJitter(*JITTER)],
    }.get(case.recipe, crop)
    augment = v2.Compose(steps)

    def load(file):
        if case.recipe == "pairs":
            return augment(Image(decode_image(file, "RGB")), Mask(decode_image(mask_of(file))))
        return augment(decode_image(file, "RGB")), 0

    return in_dataloader(case, files, load)


def albumentations(case, files):
    """OpenCV decodes, and resizes without antialiasing."""
    import albumentations as A
    import cv2

    cv2.setNumThreads(0)
    crop = [A.RandomResizedCrop((case.side, case.side)), A.HorizontalFlip()]
    steps = {
        "evaluation": [A.SmallestMaxSize(256), A.CenterCrop(224, 224)],
        "jitter": [*crop, A.ColorJitter(*JITTER, p=1)],
    }.get(case.recipe, crop)
    augment = A.Compose(steps)

    def load(file):
        masks = {"mask": cv2.imread(mask_of(file), 0)} if case.recipe == "pairs" else {}
        return tuple(augment(image=cv2.imread(file, cv2.IMREAD_COLOR_RGB), **masks).values())

    return in_dataloader(case, files, load)


def dali(case, files):
    from nvidia.dali import Pipeline, fn, types

    def read(names):
        return fn.readers.file(files=names, random_shuffle=True, initial_fill=32, seed=1)[0]

    def crop(images, **options):
        return fn.random_resized_crop(images, size=case.side, seed=2, **options)

    pipeline = Pipeline(case.batch, num_threads=CORES, device_id=None)
    with pipeline:
        if case.recipe == "evaluation":
            images = fn.resize(fn.decoders.image(read(files)), resize_shorter=256)
            outputs = [fn.crop(images, crop=(224, 224))]
        elif case.recipe == "pairs":
            masks = fn.decoders.image(read(list(map(mask_of, files))), output_type=types.GRAY)
            nearest = {"interp_type": types.INTERP_NN, "antialias": False}
            outputs = [crop(fn.decoders.image(read(files))), crop(masks, **nearest)]
        else:
            crops = fn.decoders.image_random_crop(read(files), random_area=[0.08, 1.0])
            outputs = [fn.resize(crops, size=[case.side, case.side])]
        if case.recipe != "evaluation":
            flips = fn.random.coin_flip()
            outputs = [fn.flip(images, horizontal=flips) for images in outputs]
        if case.recipe == "jitter":  # As one matrix, which is less than torchvision does.
            names = ["brightness", "contrast", "saturation"]
            amounts = {name: fn.random.uniform(range=(0.6, 1.4)) for name in names}
            outputs = [fn.color_twist(*outputs, hue=fn.random.uniform(range=(-36, 36)), **amounts)]
        pipeline.set_outputs(*outputs)
    return lambda: sum(len(pipeline.run()[0]) for _ in range(len(files) // case.batch))


def store(case, folder, files, path):
    began = time.perf_counter()
    if case.recipe == "pairs":
        with bw.create(path, {"image": bw.Image(), "mask": bw.Mask()}).write() as writer:
            writer.extend({"image": files, "mask": [Path(mask_of(file)) for file in files]})
    else:
        bw.ingest(folder, path)
    return len(files) / (time.perf_counter() - began)


def measure(name, originals, scratch, only):
    case, folder, path = CASES[name], scratch / "files", scratch / "stored.well"
    files = make_files(case, originals, folder)
    store(case, folder, files, scratch / "warm-up.well")
    stored_rate, kb = (
        store(case, folder, files, path),
        [file.stat().st_size / 1e3 for file in files],
    )
    print(f"{name}: files of {np.mean(kb):,.1f} KB, ingested at {stored_rate:,.0f} /s")
    lanes = {f"to {f}": partial(batchwell, case, path, f) for f in FRAMEWORKS}
    if case.recipe != "pairs":
        lanes["to torch, in place"] = partial(batchwell, case, folder, "torch")
    for peer in torchvision, albumentations, dali:
        lanes[f"peer: {peer.__name__}"] = partial(peer, case, list(map(str, files)))
    lanes = {title: lane for title, lane in lanes.items() if any(word in title for word in only)}
    rates = race(lanes, rounds=3, seconds=0.7)
    for title in rates if any("peer" in title for title in rates) else ():
        if "peer" not in title:
            compare(f"{title} / the fastest peer", rates[title], fastest(rates, "peer"), "1")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos")
    parser.add_argument("cases", nargs="*", default=CASES, metavar=" | ".join(CASES))
    parser.add_argument("--only", action="append")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        originals = photo_folder(args.photos, temporary, 500)[1]
        for name in args.cases:
            with tempfile.TemporaryDirectory() as scratch:
                measure(name, originals, Path(scratch), args.only or [""])
