"""safetensors files: a header's length in 8 bytes, that header as JSON, and then the tensors."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from batchwell.store.cells import Bytes
from batchwell.store.checkpoints.paths import named_tensors
from batchwell.store.checkpoints.reading import read_tensors
from batchwell.store.checkpoints.tensors import DTYPES, Live, Stored, is_shape
from batchwell.store.checkpoints.tree import Node
from batchwell.store.errors import DataError, NotFoundError, StorageError
from batchwell.store.storage import Storage
from batchwell.store.storage.local import fill_from, full_path

MAX_HEADER_BYTES = 100_000_000
"""The format's own limit."""
NOTES = "__metadata__"

_NAMES = {dtype.code: name for name, dtype in DTYPES.items() if dtype.code}


@contextmanager
def read_file(path: Path) -> Iterator[tuple[Node, dict[str, str]]]:
    """A dict of the file's tensors, which can be read during the block, and its metadata."""
    try:
        file = full_path(path).open("rb")
    except FileNotFoundError:
        raise NotFoundError(f"There is no file {path}.") from None
    except OSError as error:
        raise StorageError(f"Cannot read {path}: {error.strerror}.") from error
    with file:
        size = os.fstat(file.fileno()).st_size
        read = partial(_read, path, file.fileno())
        try:
            header_bytes = int.from_bytes(read(0, min(size, 8)).tobytes(), "little")
            if header_bytes > min(size - 8, MAX_HEADER_BYTES):
                raise ValueError("it does not start with the length of a header")
            header = json.loads(read(8, header_bytes).tobytes(), object_pairs_hook=_without_repeats)
            notes = _notes(header)
            tensors = _tensors(header, 8 + header_bytes, size, notes, read)
        except (ValueError, RecursionError) as error:
            raise DataError(f"{path} is no safetensors file: {error}.") from None
        yield {"dict": tensors, "type": "dict"}, notes


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"it has {name!r:.100} twice")
    return found


def _notes(header: Any) -> dict[str, str]:
    if not isinstance(header, dict):
        raise ValueError("its header is no JSON object")
    notes = header.pop(NOTES, None) or {}
    if not isinstance(notes, dict) or not all(isinstance(note, str) for note in notes.values()):
        raise ValueError(f"its {NOTES} is not all text")
    return notes


def _tensors(
    header: dict[str, Any], start: int, size: int, notes: dict[str, str], read: Any
) -> list[list[Any]]:
    framework = "torch" if notes.get("format") == "pt" else "numpy"
    places = sorted(_place(name, fields) for name, fields in header.items())
    pairs, at = [], 0
    for first, end, name, dtype, shape in places:
        tensor = Live(
            dtype, shape, framework, partial(read, start + first, end - first), True, name
        )
        if first != at or end - first != tensor.size_bytes:
            raise ValueError(
                f"the offsets of {name!r:.100} do not fit its shape and its neighbours"
            )
        pairs.append([name, tensor])
        at = end
    if start + at != size:
        raise ValueError(f"it has {size:,} bytes, and its header says {start + at:,}")
    return pairs


def _place(name: str, fields: Any) -> tuple[int, int, str, str, tuple[int, ...]]:
    match fields:
        case {"dtype": str(code), "shape": list(shape), "data_offsets": [first, end]}:
            if code not in _NAMES:
                raise ValueError(
                    f"{name!r:.100} has the dtype {code!r:.20}, which is not supported"
                )
            if type(first) is type(end) is int and is_shape(shape):
                return first, end, name, _NAMES[code], tuple(shape)
    raise ValueError(f"{name!r:.100} lacks a proper dtype, shape or data_offsets")


def _read(path: Path, file: int, offset: int, size: int) -> Bytes:
    data = np.empty(size, np.uint8)
    try:
        done = fill_from(file, offset, data)
    except OSError as error:
        raise StorageError(f"Cannot read {path}: {error.strerror}.") from error
    if done < size:
        raise StorageError(f"{path} was cut short while it was being read.")
    return data


def write_file(storage: Storage, state: Node, notes: Mapping[str, str], path: Path) -> None:
    """Writes the tensors of `state`, by name. The format has no ties, so those are repeated."""
    from batchwell.store.export.staging import staged  # Its package loads every file format.

    # The widest first, so that each lies aligned to its dtype.
    named = sorted(named_tensors(state), key=lambda pair: -DTYPES[pair[1].dtype].size_bytes)
    if not named:
        raise DataError("There is no tensor to export.")
    if all(tensor.framework == "torch" for _, tensor in named):
        notes = {"format": "pt", **notes}
    header: dict[str, Any] = {NOTES: notes}
    offsets: dict[Stored, list[int]] = {}
    at = 0
    for name, tensor in named:
        if name in header:
            raise DataError(f"Two things would be named {name!r}. Export a part, with key.")
        if (code := DTYPES[tensor.dtype].code) is None:
            raise DataError(f"{name!r} is {tensor.dtype}, which safetensors does not have.")
        offsets.setdefault(tensor, []).append(at)
        span = [at, at := at + tensor.size_bytes]
        header[name] = {"dtype": code, "shape": tensor.shape, "data_offsets": span}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with staged(path, one_file=True) as hidden, hidden.open("xb") as file:
        start = file.write(len(text).to_bytes(8, "little") + text)
        for tensor, data in read_tensors(storage, {tensor: name for name, tensor in named}):
            for offset in offsets[tensor]:
                file.seek(start + offset)
                file.write(data.data)
            del data
