"""Tar headers, with their checksums mended, and the WebDataset shard that they make."""

import io
import tarfile

import numpy as np
from fuzz.mutations import mutated, pick

import batchwell as bw
from batchwell.store.sources.tar import BLOCK, Archive
from batchwell.store.storage import LocalStorage

FIELDS = [(0, 12), (124, 136), (156, 157), (257, 265), (345, 350), (0, BLOCK)]
"""A header's name, size, kind, magic and prefix, and all of it."""


def shard(format, files, **pax_headers):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=format) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.pax_headers = len(data), pax_headers
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def sealed(header):
    header = header[:148] + b" " * 8 + header[156:]
    return header[:148] + b"%06o\0 " % sum(header) + header[156:]


def prepare(folder):
    np.save(array := io.BytesIO(), np.ones((2, 2), np.int16))
    members = {"cls": b"3", "json": b'{"a":[1]}', "npy": array.getvalue(), "txt": b"text"}
    keys = ["a", "é" * 30 + "/" + "b" * 60]
    files = {f"{key}.{extension}": data for key in keys for extension, data in members.items()}
    formats = [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]
    shards, path = [shard(format, files) for format in formats], folder / "shard.tar"

    def case(rng):
        data = pick(rng, shards)
        at = BLOCK * rng.integers(len(data.rstrip(b"\0")) // BLOCK + 1)
        block = data[at : at + BLOCK]
        is_header = block == sealed(block)
        part = pick(rng, FIELDS) if is_header else (0, len(block.rstrip(b"\0")))
        block = mutated(rng, block, *part).ljust(BLOCK, b"\0")[:BLOCK]
        data = data[:at] + (sealed(block) if is_header else block) + data[at + BLOCK :]
        path.write_bytes(data)
        ours = list(Archive(LocalStorage(folder), path.name).members())
        rows = bw.source(path)
        for key in rows["key"][:]:
            assert any(member.name.startswith(f"{key}.") for member in ours)
        for name in rows.schema:
            rows[name][:]
        return compared(ours, data)

    return case


def compared(ours, data):
    """`tarfile` stops without a word at a header that it dislikes, so it may find fewer."""
    try:
        with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
            theirs = {one.offset_data: one.size for one in archive if one.isfile()}
    except (tarfile.TarError, ValueError):
        return "only ours reads it"
    assert theirs.items() <= {(one.offset, one.size) for one in ours}
    return "equal"
