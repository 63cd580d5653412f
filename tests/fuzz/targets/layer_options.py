"""A Caffe layer's `param_str`, up to its first batch where that is small and of our own files."""

import inspect
import json

import numpy as np
from formats.databases import FIXTURES
from fuzz.mutations import changed, mutated, pick

from batchwell.layers.caffe import options as module
from batchwell.layers.caffe.feed import Feed, Layer
from batchwell.layers.caffe.options import Options
from batchwell.store.sizes import parse_size

LMDB, LIST, IMAGES, MEAN = OURS = [
    str(FIXTURES / name) for name in ("raw_lmdb", "list.txt", "images", "mean.binaryproto")
]
LAYERS = [
    {"source": LMDB, "crop_size": 9, "mirror": True, "mean_file": MEAN, "scale": 0.5, "seed": 1},
    {"source": [LMDB, LMDB], "columns": ["image", "label_2"], "where": "label >= 0"},
    {"source": LIST, "root_folder": IMAGES, "new_height": 8, "new_width": 9, "is_color": False},
    {"label_file": LIST, "data_root": IMAGES, "image_shape": [3, 8, 9], "mean_value": [1, 2, 3]},
    {"source": LMDB, "start_step": 3, "iter_size": 2, "preload": "1MB", "queue_size": 1},
]
ARGUMENTS = [1, 8, 0.5, [0.5, 1], [3, 5], True, "image", "bilinear"]


def any_transform(rng):
    name, kind = pick(rng, list(module._TRANSFORMS.items()))
    keys = inspect.signature(kind).parameters.values()
    wanted = [key.name for key in keys if key.default is key.empty or rng.random() < 0.2]
    return {name: {key: pick(rng, ARGUMENTS) for key in wanted}}


def asks_for_much(options):
    sizes = [options.batch_size, options.new_height, options.new_width, options.threads or 0]
    sizes += [options.queue_size or 0, *(options.image_shape or [])]
    return max(sizes) > 20 or options.preload is True or (parse_size(options.preload) or 0) > 1e8


def prepare(folder):
    def case(rng):
        given = pick(rng, LAYERS) | {"batch_size": 2, "threads": 1}
        if has_transform := rng.random() < 0.5:
            given["transforms"] = [changed(rng, any_transform(rng))]
        elif rng.random() < 0.7:
            given = changed(rng, given)
        text = pick(rng, [repr, json.dumps])(given).replace("Infinity", "1e999")
        if not has_transform and rng.random() < 0.3:
            text = mutated(rng, text.encode()).decode(errors="surrogateescape")
        options = Options.parse(text)
        paths = {options.label_file, options.data_root, options.root_folder, options.mean_file}
        is_ours = paths.union(options.source or ()) <= {*OURS, None}
        if options.built_transforms() or not is_ours or asks_for_much(options):
            return "parsed"
        tops = []

        def allocate(shapes):
            tops.extend(np.full(shape, np.nan, np.float32) for shape in shapes)
            return tops

        Feed(options, Layer(tops=2, train=True)).write_next(allocate)
        assert all(len(top) == options.batch_size and not np.isnan(top).any() for top in tops)
        return "loaded"

    return case
