"""One way to drive every adapter. Importing this loads no framework."""

from importlib import import_module

import numpy as np

FRAMEWORKS = ["numpy", "torch", "tensorflow", "jax"]


class Adapter:
    def __init__(self, name):
        self.name = name

    def __call__(self, loader, **options):
        if self.name == "numpy":
            return loader
        return import_module(f"batchwell.layers.{self.name}").batches(loader, **options)

    def plain(self, batch):
        """A copy of a batch, in the form that the loader itself gives."""
        return {name: self._column(name, column) for name, column in batch.items()}

    def _column(self, name, column):
        if isinstance(column, list) or hasattr(column, "row_splits"):
            return [self._value(name, value) for value in column]
        if self.name == "tensorflow" and column.dtype.name == "string":
            return [value.decode(errors="surrogatepass") for value in column.numpy()]
        return self._value(name, column)

    def _value(self, name, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value.to_tensor() if hasattr(value, "row_splits") else value).copy()
        return np.moveaxis(array, -3, -1) if (self.name, name) == ("torch", "image") else array


def ids(batches):
    return [row for batch in batches for row in np.asarray(batch["_id"]).tolist()]


def send_epoch(loader, pipe):
    pipe.send(list(loader))


def assert_same(found, expected):
    """Two lists of batches have the same columns, shapes and values."""
    np.testing.assert_equal(found, expected)
    for ours, theirs in zip(found, expected, strict=True):
        for name, column in theirs.items():
            if isinstance(column, np.ndarray):
                assert ours[name].shape == column.shape
                assert ours[name].dtype.kind == column.dtype.kind
