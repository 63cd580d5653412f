"""Tar shards, against the real webdataset package."""

import io
import json
import pickle
import subprocess
import tarfile

import numpy as np
import pytest
import webdataset as wds
from PIL import Image

import batchwell as bw
from batchwell.store.sources.shards import expand_braces, holds_shards
from batchwell.store.sources.webdataset import WebDataset
from batchwell.store.storage import remote, storage_at

RNG = np.random.default_rng(0)


def shards(location):
    return WebDataset(storage_at(location))


def values(source, column):
    return list(source.read(column, np.arange(len(source))))


def image_file(format):
    Image.fromarray(RNG.integers(0, 255, (8, 9, 3), np.uint8)).save(file := io.BytesIO(), format)
    return file.getvalue()


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def tar(members, format=tarfile.PAX_FORMAT):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=format) as archive:
        for name, data in members:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


@pytest.fixture
def shard(tmp_path):
    def shard(members, **options):
        (tmp_path / "a.tar").write_bytes(tar(members, **options))
        return shards(tmp_path / "a.tar")

    return shard


def theirs(pattern):
    return wds.WebDataset(str(pattern), shardshuffle=False)


def test_we_read_what_the_real_package_writes(tmp_path):
    files = [image_file("png" if n % 2 else "jpeg") for n in range(5)]
    with wds.ShardWriter(f"{tmp_path}/s-%02d.tar", maxcount=2, verbose=0) as writer:
        for n, file in enumerate(files):
            sample = {"__key__": f"a/{n}", "png" if n % 2 else "jpg": file, "cls": n, "pyd": {n}}
            sample |= {"json": {"n": n}, "box.npy": np.ones((n, 4), np.float32)}
            writer.write(sample | ({"txt": "é"} if n == 3 else {}))
    source = shards(tmp_path / "s-{00..02}.tar")
    assert source.schema == {
        "box": bw.Array("float32", (None, 4)),
        "label": bw.Label(grow=False),
        "image": bw.Image(),
        "json": bw.Json(),
        "pyd": bw.Bytes(),
        "txt": bw.Text(),
        "key": bw.Text(),
    }
    assert values(source, "image") == files
    assert values(source, "label") == list(range(5))
    assert values(source, "key") == [f"a/{n}" for n in range(5)]
    assert values(source, "json") == [{"n": n} for n in range(5)]
    assert values(source, "pyd") == [pickle.dumps({n}) for n in range(5)]
    assert values(source, "txt") == [None, None, None, "é", None]
    assert source.nulls("txt", np.arange(5)).tolist() == [1, 1, 1, 0, 1]
    assert [box.shape for box in values(source, "box")] == [(n, 4) for n in range(5)]
    assert pickle.loads(pickle.dumps(source)).identity == shards(tmp_path).identity


def test_the_real_package_reads_what_we_write(tmp_path):
    files = [image_file("jpeg"), image_file("png"), image_file("webp")]
    columns = {
        "image": (bw.Image(), files),
        "label": (bw.Label(["cat", "dog"]), [1, 0, 1]),
        "caption": (bw.Text(), ["a", "", "é"]),
        "meta": (bw.Json(), [{"a": 1}, [2], 3]),
        "score": (bw.Array("float32"), [0.5, 1, 2]),
        "id": (bw.Bytes(), [b"x", b"", b"z"]),
        "key": (bw.Text(), ["a/é", "b" * 200, "./c"]),
    }
    ds = bw.create("memory://", {name: column for name, (column, _) in columns.items()})
    with ds.write() as w:
        w.extend({name: given for name, (_, given) in columns.items()})
    ds.export(tmp_path, format="webdataset", shard_size=1)
    samples = list(theirs(tmp_path / "shard-{000000..000002}.tar").decode("rgb8"))
    assert [sample["__key__"] for sample in samples] == columns["key"][1]
    for name in "cls", "caption.txt", "meta.json", "score.npy", "id.bin":
        assert [s[name] for s in samples] == columns[name.split(".")[0].replace("cls", "label")][1]
    assert (samples[1]["png"] == ds["image"][1]).all()
    assert json.loads((tmp_path / "label.names.json").read_text()) == ["cat", "dog"]
    back = shards(tmp_path)
    assert {name: values(back, name) for name in back.schema} == {
        name: given for name, (_, given) in columns.items()
    }


@pytest.mark.parametrize("keys", [["a.b", "c"], ["../a", "c"], ["/a", "c"], ["a", "a"], ["", "c"]])
def test_keys_that_cannot_name_samples_are_exported_as_values(tmp_path, keys):
    ds = bw.create("memory://", {"key": bw.Text(), "cls": bw.Label()})
    with ds.write() as w:
        w.extend({"key": keys, "cls": [1, 2]})
    ds.export(tmp_path, format="webdataset")
    back = shards(tmp_path)
    assert (values(back, "key"), values(back, "key.txt")) == (["000000000", "000000001"], keys)
    assert values(back, "cls") == [1, 2]


def test_nulls_stay_null_through_an_ingest_and_an_export(shard, tmp_path):
    source = shard([("1.txt", b"a"), ("1.json", b"null\n"), ("2.json", b"1"), ("2.cls", b"3")])
    bw.ingest(source, "memory://").export(tmp_path / "out", format="webdataset")
    for one in source, shards(tmp_path / "out"):
        found = [values(one, name) for name in ("txt", "json", "label")]
        assert found == [["a", None], [None, 1], [None, 3]]
        assert one.nulls("json", np.arange(2)).tolist() == [True, False]


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_members_group_as_in_the_real_package(shard, tmp_path, format):
    long = f"{'d' * 90}/{'é' * 40}"
    names = ["__meta__/a.x", "README", "v1.0/a.X", "v1.0/a.y.z", f"{long}.x", "v1.0/a.x", "./b.x"]
    source = shard([(name, name.encode()) for name in names], format=format)
    for column, field in [("key", "__key__"), ("x", "x"), ("y.z", "y.z")]:
        assert values(source, column) == [s.get(field) for s in theirs(tmp_path / "a.tar")]


def test_a_shard_from_the_tar_program_reads_without_its_litter(tmp_path):
    (tmp_path / "d").mkdir()
    for name in "1.cls", "._1.cls", "2.cls":
        (tmp_path / "d" / name).write_text("7\r\n")
    subprocess.run(["tar", "--sort=name", "-cf", "a.tar", "d"], cwd=tmp_path, check=True)
    source = shards(tmp_path / "a.tar")
    assert (values(source, "key"), values(source, "label")) == (["d/1", "d/2"], [7, 7])
    assert not holds_shards(storage_at(tmp_path))


def test_extensions_keep_their_full_names_where_short_ones_would_clash(shard):
    names = ["1.jpg", "1.png", "1.a.txt", "2.a.json", "2.key", "2._b", "2.mp4", "2.flac"]
    schema = shard([(name, b"1") for name in names]).schema
    assert list(schema) == [
        "jpg",
        "png",
        "a.txt",
        "a.json",
        "key_",
        "ext_b",
        "video",
        "audio",
        "key",
    ]
    assert (schema["video"], schema["audio"]) == (bw.Video(), bw.Audio())


def test_an_npy_file_is_an_array_unless_it_holds_a_pickle(shard):
    array = np.asfortranarray(np.arange(6, dtype=">i2").reshape(2, 3))
    source = shard([("1.a.npy", npy(array)), ("1.b.npy", npy(np.array([{}])))])
    assert (source.schema["a"], source.schema["b"]) == (bw.Array("int16", (2, 3)), bw.Bytes())
    assert source.cells("a", np.array([0])).tolist() == [array.tolist()]


@pytest.mark.parametrize(
    ("name", "data"), [("cls", b"cat"), ("txt", b"\xff"), ("json", b"{"), ("npy", npy([1, 2])[:-1])]
)
def test_a_bad_member_is_named_with_its_shard(shard, name, data):
    source = shard([(f"bad.{name}", data)])
    with pytest.raises(bw.DataError, match=r"bad in .*a\.tar.*cannot be read"):
        values(source, next(iter(source.schema)))


WHOLE = tar([("1.txt", b"a" * 600), ("2.txt", b"b" * 600)])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        *((WHOLE[:size], "is cut off") for size in (0, 100, 900, 1536, 2500, 3072)),
        (WHOLE[:1536] + bytes(2 << 20), "goes on after its end"),
        (WHOLE + WHOLE, "goes on after its end"),
        (WHOLE[:1540] + b"x" + WHOLE[1541:], "is not a tar file, or is damaged at byte 1536"),
        (b"\x1f\x8b\x08", "is compressed"),
        (tar([("1.a", b""), ("1.A", b"")]), "holds 1.A twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
def test_a_bad_shard_is_named(tmp_path, data, message):
    (tmp_path / "0.tar").write_bytes(WHOLE)
    (tmp_path / "1.tar").write_bytes(data)
    with pytest.raises(bw.DataError, match=f"/1.tar {message}"):
        shards(tmp_path / "{0..1}.tar")


def test_a_missing_or_rewritten_shard_is_named(shard, tmp_path):
    source = shard([("1.txt", b"a")])
    with pytest.raises(bw.NotFoundError, match=r"no shard at .*b\.tar"):
        shards(tmp_path / "{a,b}.tar")
    (tmp_path / "a.tar").write_bytes(b"")
    with pytest.raises(bw.StorageError, match=r"a\.tar has changed"):
        values(source, "txt")


@pytest.mark.parametrize("pattern", ["a", "{08..11}", "{9..11}", "{2..0}", "{a,,b}/{0..1}", "{a}"])
def test_braces_expand_as_in_the_real_package(pattern):
    assert expand_braces(pattern) == wds.shardlists.expand_urls(pattern)


def test_a_vast_pattern_is_refused():
    with pytest.raises(bw.OptionError, match="limit"):
        expand_braces("{0..99999}{0..99999}")


def test_remote_shards_are_ingested_in_a_few_large_reads(bucket, proxy):
    files = [RNG.bytes(30_000) for _ in range(400)]
    for n in 0, 1:
        pairs = [[(f"{i}.bin", files[i]), (f"{i}.cls", b"%d" % i)] for i in range(400)[n::2]]
        storage_at(bucket).create(f"part{n}/a.tar", [tar(m for pair in pairs for m in pair)])
    proxy.reset()
    source = shards(remote(f"{bucket}/part{{0..1}}/a.tar"))
    ds = bw.ingest(source, "memory://")
    assert ds["bin"][:] == files[::2] + files[1::2]
    assert ds["label"][:].tolist() == [*range(0, 400, 2), *range(1, 400, 2)]
    assert len(proxy.requests) <= 12
    proxy.reset()
    assert pickle.loads(pickle.dumps(source)).read("bin", np.array([100])) == [files[200]]
    assert proxy.bytes_down == 30_000
    assert len(shards(f"{bucket}/part1")) == 200


def test_shards_are_read_over_http(minio, bucket, tmp_path):
    storage_at(f"s3://public/{tmp_path.name}").create("a b0.tar", [WHOLE])
    source = shards(f"http://127.0.0.1:{minio}/public/{tmp_path.name}/a%20b{{0..0}}.tar?x=1")
    assert values(source, "txt") == ["a" * 600, "b" * 600]


def test_a_bad_member_is_named_once(tmp_path):
    (tmp_path / "a.tar").write_bytes(tar([("a.cls", b"1"), ("b.cls", b"two")]))
    with pytest.raises(bw.DataError, match=r"^Column 'label', row 1 \(b in [^:]*\): It cannot"):
        bw.ingest(tmp_path / "a.tar", "memory://")


def test_an_export_names_the_row_that_it_cannot_read(tmp_path):
    (tmp_path / "a.tar").write_bytes(tar([("a.png", image_file("png")), ("b.png", b"text")]))
    with pytest.raises(bw.DataError, match=r"^Column 'image', row 1 \(b in"):
        bw.source(tmp_path / "a.tar").export(tmp_path / "out", format="webdataset")
