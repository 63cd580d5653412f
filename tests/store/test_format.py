"""docs/format.md is true: a reader written from it alone works, and reads cost what it says."""

import io
import json
import struct

import numpy as np
import pytest
import xxhash
import zstandard
from PIL import Image

import batchwell as bw
from batchwell.store.format import log


def read_dataset(folder):
    """The latest version's columns, using nothing of batchwell."""
    version = 0
    while (folder / f"log/{version + 1:012}").exists():
        version += 1
    checksum, text = (folder / f"log/{version:012}").read_bytes().split(b"\n", 1)
    assert checksum.decode() == xxhash.xxh3_64_hexdigest(text)
    entry = json.loads(text)
    assert (entry["format"], entry["version"]) == (1, version)
    ids = [first + n for first, count in entry["root"]["ids"] for n in range(count)]
    columns = {"_id": ids}
    for column in entry["root"]["columns"]:
        pages = [json.loads(read_block(folder, *page[0])) for page in column["pages"]]
        chunks = [chunk for page in [*pages, column["tail"]] for chunk in page]
        columns[column["name"]] = [v for c in chunks for v in read_chunk(folder, column["type"], c)]
    return columns


def read_block(folder, pack, offset, stored_bytes, expanded_bytes, checksum):
    stored = (folder / pack).read_bytes()[offset : offset + stored_bytes]
    assert xxhash.xxh3_64_intdigest(stored) == checksum
    return stored if stored_bytes == expanded_bytes else zstandard.decompress(stored)


def read_chunk(folder, column, chunk):
    span, rows, _, blocks, value_bytes = chunk
    table = read_block(folder, *span)
    entries = list(struct.iter_unpack("<IIQ", table[: 16 * blocks]))
    if layout := facts_layout(column):
        facts = list(struct.iter_unpack(layout, table[16 * blocks :]))
    else:
        facts = [(value_bytes // rows,)] * rows
    offset = span[1] - sum(stored_bytes for _, stored_bytes, _ in entries)
    for count, stored_bytes, checksum in entries:
        held, facts = facts[:count], facts[count:]
        size = sum(row[0] for row in held)
        block = io.BytesIO(read_block(folder, span[0], offset, stored_bytes, size, checksum))
        yield from (read_value(column, block.read(row[0]), row[1:]) for row in held)
        offset += stored_bytes


def facts_layout(column):
    if None in column.get("shape", []):
        return "<I" + "I" * len(column["shape"])
    return {"Text": "<I", "Bytes": "<I", "Image": "<IIIIBBH"}.get(column["kind"])


def read_value(column, data, facts):
    match column["kind"], facts:
        case "Label", _:
            return column["names"][int.from_bytes(data, "little", signed=True)]
        case "Array", _:
            return np.frombuffer(data, column["dtype"]).reshape(facts or column["shape"]).tolist()
        case "Text", _:
            return data.decode()
        case "Image", (_, height, width, 2, _, channels):
            planes = np.frombuffer(data, np.uint8).reshape(channels, height, width)
            return planes.transpose(1, 2, 0).tolist()
        case "Image", (file_bytes, *_):
            return data[:file_bytes]
    return data


def test_a_reader_written_from_the_spec_reads_every_type(tmp_path):
    rng, jpeg = np.random.default_rng(0), io.BytesIO()
    pixels = rng.integers(256, size=(24, 40, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(jpeg, "jpeg")
    schema = {
        "label": bw.Label(),
        "fixed": bw.Array("int16", (2, 300)),
        "ragged": bw.Array("float32", (None, 2)),
        "text": bw.Text(chunk_bytes=100),
        "bytes": bw.Bytes(),
        "image": bw.Image(),
    }
    columns = {
        "label": ["dog", "cat"] * 20,
        "fixed": rng.integers(4, size=(40, 2, 300)).tolist(),
        "ragged": [[[n, 0.5]] * n for n in range(40)],
        "text": ["é" * 5 * n for n in range(40)],
        "bytes": [rng.bytes(100 * n) for n in range(40)],
        "image": [jpeg.getvalue(), pixels] * 20,
    }
    ds = bw.create(tmp_path, schema)
    for rows in slice(37), slice(37, None):
        with ds.write() as w:
            w.extend({name: values[rows] for name, values in columns.items()})
    assert all(ds.source.root.runs["text"]), "The test must cover both pages and a tail."
    images = [jpeg.getvalue(), pixels.tolist()] * 20
    assert read_dataset(tmp_path) == columns | {"_id": list(range(40)), "image": images}


def cost(spy, action):
    spy.watch()
    action()
    return [verb for verb, _ in spy.calls]


@pytest.mark.parametrize(("versions", "rows"), [(1, 1), (100, 1), (1, 2000)])
def test_opening_and_one_cell_cost_the_same_at_any_size(spy, versions, rows):
    ds = bw.create(spy, {"x": bw.Bytes(chunk_bytes=1), "other": bw.Text()})
    for _ in range(versions):
        with ds.write() as w:
            w.extend({"x": [bytes(5000)] * rows, "other": [""] * rows})
    assert cost(spy, lambda: bw.open(spy)) == ["read"] * 3
    assert cost(spy, lambda: bw.open(spy, 1)) == ["read"]
    assert cost(spy, lambda: ds["x"][0]) == ["read"] * (2 if len(ds) == 1 else 3)
    assert cost(spy, lambda: ds["x"][0]) == ["read"]
    spy.delete(log.HINT)
    assert len(cost(spy, lambda: bw.open(spy))) <= 3 + 3 * versions.bit_length()


def test_neighbouring_rows_are_one_read(spy, stored):
    column = stored(bw.Bytes(), [bytes(20_000)] * 50, at=spy)["x"]
    column[0]
    assert cost(spy, lambda: column[[*range(10, 20), *range(40, 30, -1)]]) == ["read"] * 2


def test_a_small_column_in_use_is_kept_in_memory(spy, stored):
    column = stored(bw.Label(), range(10_000), at=spy)["x"]
    assert [column[row] for row in range(10)] == list(range(10))
    assert cost(spy, lambda: column[::7]) == []


def test_a_small_commit_is_one_pack_and_one_entry(spy):
    ds = bw.create(spy, {"a": bw.Text(), "b": bw.Label()})
    spy.watch()
    with ds.write() as w:
        w.append({"a": "a", "b": "b"})
    assert [verb for verb, _ in spy.calls] == ["read", "create", "create", "write_hint"]
