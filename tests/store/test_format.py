"""docs/format.md is true: a reader written from it alone works, and reads cost what it says."""

import io
import json
import struct
from functools import partial

import numpy as np
import pytest
import xxhash
import zstandard
from PIL import Image

import batchwell as bw
from batchwell.store.format import log


def read_dataset(folder):
    """The columns of main, using nothing of batchwell."""
    last = 0
    while (folder / f"log/{last + 1:012}").exists():
        last += 1
    root = read_entry(folder, read_entry(folder, last)["state"]["branches"]["main"])["root"]
    ids = sorted(id for id, present in read_map(folder, root["ids"]).items() if present)
    columns = {"_id": ids}
    for column in root["columns"]:
        kind = column["type"]
        kind = kind if isinstance(kind, dict) else json.loads(read_block(folder, *kind))
        pages = [json.loads(read_block(folder, *page[0])) for page in column["pages"]]
        chunks = [chunk for page in [*pages, column["tail"]] for chunk in page]
        cells = [cell for chunk in chunks for cell in read_chunk(folder, kind, chunk)]
        places = read_map(folder, column.get("places", {"levels": [], "top": []}))
        numbers = (id + places.get(id, -(2**62)) for id in ids)
        columns[column["name"]] = [cells[number] if number >= 0 else None for number in numbers]
    return columns


def read_entry(folder, number):
    checksum, body = (folder / f"log/{number:012}").read_bytes().split(b"\n", 1)
    assert checksum.decode() == xxhash.xxh3_64_hexdigest(body)
    entry = json.loads(body if body.startswith(b"{") else zstandard.decompress(body))
    assert (entry["format"], entry["version"]) == (1, number)
    return entry


def read_map(folder, stored):
    ranges = []
    for span in stored["levels"]:
        gaps, counts, values = np.frombuffer(read_block(folder, *span), "<i8").reshape(3, -1)
        ranges += zip(gaps.cumsum(), gaps.cumsum() + counts, values, strict=True)
    return {id: value for first, end, value in ranges + stored["top"] for id in range(first, end)}


def read_block(folder, pack, offset, stored_bytes, expanded_bytes, checksum):
    stored = (folder / pack).read_bytes()[offset : offset + stored_bytes]
    assert xxhash.xxh3_64_intdigest(stored) == checksum
    return stored if stored_bytes == expanded_bytes else zstandard.decompress(stored)


def read_chunk(folder, column, chunk):
    span, cells, _, blocks, value_bytes, nulls, bounds = chunk
    table, layout = io.BytesIO(read_block(folder, *span)), facts_layout(column)
    entries = list(struct.iter_unpack("<IIQ", table.read(16 * blocks)))
    width, least = value_bytes // cells, None
    if bounds and "float" not in column.get("dtype", ""):
        narrow = next(size for size in (1, 2, 4, 8) if bounds[1] - bounds[0] < 256**size)
        width, least = (narrow, bounds[0]) if narrow < width else (width, None)
    facts = [(width,)] * cells
    if layout:
        facts = list(struct.iter_unpack(layout, table.read(struct.calcsize(layout) * cells)))
    null_bits = int.from_bytes(table.read(), "little")
    assert null_bits.bit_count() == nulls
    offset = span[1] - sum(stored_bytes for _, stored_bytes, _ in entries)
    for count, stored_bytes, checksum in entries:
        held, facts = facts[:count], facts[count:]
        size = sum(cell[0] for cell in held)
        block = io.BytesIO(read_block(folder, span[0], offset, stored_bytes, size, checksum))
        for size, *rest in held:
            data = block.read(size)
            if least is not None:
                number = least + int.from_bytes(data, "little")
                data = number.to_bytes(value_bytes // cells, "little", signed=number < 0)
            yield None if null_bits & 1 else read_value(column, data, rest)
            null_bits >>= 1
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
        "label": bw.Label([f"class {n}" for n in range(300)], grow=True),
        "number": bw.Array("int32"),
        "fixed": bw.Array("int16", (2, 300)),
        "ragged": bw.Array("float32", (None, 2)),
        "text": bw.Text(chunk_bytes=100),
        "bytes": bw.Bytes(),
        "image": bw.Image(),
    }
    columns = {
        "label": ["dog", "cat"] * 20,
        "number": [None, *range(-20, 19)],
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
    columns |= {"_id": list(range(40)), "image": [jpeg.getvalue(), pixels.tolist()] * 20}
    assert read_dataset(tmp_path) == columns
    with ds.write() as w:
        w.update(slice(None, None, 2), {"text": None, "label": "ant"})
        w.delete(3)
        w.add_column("empty", bw.Text())
    ds.tag("edited")
    stored = ds.source.root.columns
    assert all([*stored["text"].run, stored["text"].places.levels, stored["label"].definition.span])
    columns["text"][::2], columns["label"][::2], columns["empty"] = (
        [None] * 20,
        ["ant"] * 20,
        [None] * 40,
    )
    assert read_dataset(tmp_path) == {name: v[:3] + v[4:] for name, v in columns.items()}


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
    ds.tag("tag")
    ds.branch("branch")
    for name in None, 1, "tag", "branch":
        assert cost(spy, partial(bw.open, spy, name)) == ["read"] * 4
    assert cost(spy, lambda: ds["x"][0]) == ["read"] * (2 if len(ds) == 1 else 3)
    assert cost(spy, lambda: ds["x"][0]) == ["read"]
    spy.delete(log.HINT)
    assert len(cost(spy, lambda: bw.open(spy))) <= 4 + 3 * (versions + 2).bit_length()


def test_a_few_edits_cost_a_reader_nothing(spy, stored):
    ds = stored(bw.Bytes(chunk_bytes=1), [bytes(5000)] * 100, at=spy)
    with ds.write() as w:
        w.update(range(0, 50, 7), {"x": b"new"})
        w.delete(range(50, 100, 7))
    column = bw.open(spy)["x"]
    assert cost(spy, lambda: column[60]) == ["read"] * 3


def test_neighbouring_rows_are_one_read(spy, stored):
    column = stored(bw.Bytes(), [bytes(20_000)] * 50, at=spy)["x"]
    column[0]
    assert cost(spy, lambda: column[[*range(10, 20), *range(40, 30, -1)]]) == ["read"] * 2


def test_a_small_column_in_use_is_kept_in_memory(spy, stored):
    column = stored(bw.Label(), range(50_000), at=spy)["x"]
    assert [column[row] for row in range(10)] == list(range(10))
    assert cost(spy, lambda: column[::7]) == []


def test_a_small_commit_is_one_pack_and_one_entry(spy):
    ds = bw.create(spy, {"a": bw.Text(), "b": bw.Label()})
    spy.watch()
    with ds.write() as w:
        w.append({"a": "a", "b": "b"})
    assert [verb for verb, _ in spy.calls] == ["read"] * 2 + ["create"] * 2 + ["write_hint"]
