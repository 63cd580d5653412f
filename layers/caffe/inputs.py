"""Opens the rows that a layer's options name."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from batchwell.layers.caffe.joined import Joined, joined_name
from batchwell.layers.caffe.options import Options
from batchwell.layers.caffe.resizing import Resized, opencv_linear, pillow_bicubic
from batchwell.store.columns import Array, Image, Label, Schema
from batchwell.store.errors import NotFoundError, OptionError
from batchwell.store.history.views import load_view
from batchwell.store.snapshot import Snapshot
from batchwell.store.source import Source
from batchwell.store.sources import open_source
from batchwell.store.sources.caffe_db import CaffeDatabase
from batchwell.store.sources.hdf5_list import is_hdf5
from batchwell.store.sources.key_values import find_database
from batchwell.store.sources.label_file import read_lines
from batchwell.store.sources.list_file import parse_list
from batchwell.store.storage import storage_at
from batchwell.store.storage.local import full_path
from batchwell.store.view import View


@dataclass(frozen=True)
class Rows:
    """A layer's rows, and what its native counterpart would assume about them."""

    source: Source
    usual_columns: list[str]
    """What the tops are, in order, unless `columns` says."""
    gray_columns: set[str]


def open_rows(options: Options) -> Rows:
    """The sources, joined, filtered and resized."""
    parts = _open_parts(options)
    source, usual = parts[0], _usual_columns(parts[0].schema)
    if len(parts) > 1:
        source = Joined(parts, options.source or ())
        firsts = (_usual_columns(part.schema)[:1] for part in parts)
        usual = [joined_name(name, n) for n, names in enumerate(firsts) for name in names]
    if options.where is not None and not len(source := View(source).filter(options.where).source):
        raise OptionError(f"No row matches where: {options.where}")
    is_color = options.is_color
    if options.image_shape:
        channels, height, width = options.image_shape
        source, is_color = Resized(source, (height, width), pillow_bicubic), channels == 3
    elif options.new_height:
        source = Resized(source, (options.new_height, options.new_width), opencv_linear)
    gray = {
        joined_name(name, place)
        for place, part in enumerate(parts)
        for name, kind in part.schema.items()
        if isinstance(kind, Image) and (_holds_gray(part) if is_color is None else not is_color)
    }
    return Rows(source, usual, gray)


def _open_parts(options: Options) -> list[Source]:
    if options.source is None:
        return [_open_list(full_path(options.label_file or ""), options.data_root)]
    versions = options.version or [None] * len(options.source)
    if len(versions) != len(options.source):
        raise OptionError("version needs an entry for each source, with None for the latest.")
    return [_open(*pair, options) for pair in zip(options.source, versions, strict=True)]


def _open(location: str, version: int | str | None, options: Options) -> Source:
    path, alone = full_path(location), len(options.source or ()) == 1
    if options.view is not None:
        if version is not None:
            raise OptionError("A saved view has its own version, so leave out version.")
        return load_view(storage_at(location), options.view).source
    if version is not None:
        return Snapshot.open(storage_at(location), version)
    if is_hdf5(path):
        # As in `HDF5Data`, the datasets that no top takes may be anything.
        wanted = [name for name in options.columns or () if name != "_id"]
        return open_source(path, columns=wanted if wanted and alone and not options.where else None)
    if path.is_file() and not find_database(path):
        return _open_list(path, options.root_folder)
    source = open_source(location)
    if options.root_folder and alone:
        raise OptionError(f"root_folder goes with a list file, and {location} is not one.")
    return source


def _open_list(file: Path, root: str | None) -> Source:
    """Without a root, Caffe takes paths as they stand: absolute, or from the working folder."""
    lines = read_lines(file)
    folder = full_path(root or ("/" if _first(lines).startswith("/") else "."))
    if not folder.is_dir():
        raise NotFoundError(f"There is no folder at {folder}, for the images of {file}.")
    return parse_list(file, lines, folder).source()


def _first(lines: list[str]) -> str:
    return next((line for line in map(str.strip, lines) if line[:1] not in ("", "#")), "")


def _usual_columns(schema: Schema) -> list[str]:
    """The data and then the label, as far as there is no doubt which columns those are."""
    images = [name for name, kind in schema.items() if isinstance(kind, Image)]
    data = images or [name for name in schema if name == "data"]
    numbers = [n for n, kind in schema.items() if isinstance(kind, Array | Label) and n not in data]
    label = ["label"] if "label" in numbers else numbers
    return [] if len(data) != 1 else data + label if len(label) == 1 else data


def _holds_gray(source: Source) -> bool:
    """`Data` takes its channels from the first Datum. Other sources may mix gray with colour."""
    if not isinstance(source, CaffeDatabase):
        return False
    return np.shape(View(source)["image"][0])[2:] in [(), (1,)]
