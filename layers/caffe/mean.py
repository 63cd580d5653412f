"""The mean image of what a layer would read."""

import numpy as np

from batchwell.layers.caffe.feed import ChannelsFirst
from batchwell.layers.caffe.inputs import open_rows
from batchwell.layers.caffe.options import Options
from batchwell.layers.caffe.transformer import Floats
from batchwell.layers.loader import Loader
from batchwell.layers.transforms.colour import Grayscale
from batchwell.store.columns import Image, column_of
from batchwell.store.errors import DataError, OptionError


def mean_image(options: Options) -> Floats:
    """(C, H, W) in BGR, over every row, of the column that a layer's first top would hold."""
    rows = open_rows(options)
    source = rows.source
    if not (columns := (options.columns or rows.usual_columns)[:1]):
        raise OptionError(f"Choose the column with --column, from {list(source.schema)}.")
    [name] = columns
    is_image = isinstance(kind := column_of(source.schema, name), Image)
    if not is_image and (kind.varies or len(kind.record.shape) != 3):
        raise OptionError(f"A mean needs images or (C, H, W) arrays, and {name!r} is {kind}.")
    gray = [Grayscale()] if name in rows.gray_columns else []
    loader = Loader(
        source, options.batch_size, columns=columns, transforms=gray, ragged=columns, shard=(0, 1)
    )
    samples = (sample for batch in loader.deliver(ChannelsFirst()) for sample in batch[name])
    total = next(samples).astype(np.float64)
    for row, sample in enumerate(samples, 1):
        if sample.shape != total.shape:
            raise DataError(
                f"{source.describe(0)} is {total.shape}, and {source.describe(row)} is "
                f"{sample.shape}. Give --new-height and --new-width."
            )
        total += sample
    mean: Floats = (total[:: -1 if is_image else 1] / len(source)).astype(np.float32)
    return mean
