"""One-line edits, and a dataset as plain values."""

import numpy as np

import batchwell as bw


def do(ds, verb, *args):
    with ds.write() as w:
        getattr(w, verb)(*args)
    return ds


def again(ds, name=None):
    return bw.open(ds.source.storage, name)


def values(view, name):
    names = getattr(view.schema[name], "names", None)
    return [v if v is None else names[v] if names else np.asarray(v).tolist() for v in view[name]]


def contents(view):
    return {"_id": view["_id"][:].tolist(), **{name: values(view, name) for name in view.schema}}
