"""What the server answers and refuses, over real HTTP."""

import http.client
import io
import json
import signal
import socket
import subprocess
import sys
from urllib.parse import urlencode, urlsplit

import numpy as np
import pytest
from multimodal import recordings
from PIL import Image
from sources.samples import folder
from spies import SpyStorage
from viewer.browsing import served
from viewer.pets import damage, pets, turned_jpeg

import batchwell as bw

COMMAND = "from batchwell.cli import main; main()"


def get(url, path, method="GET", **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    connection.request(method, path, headers={k.replace("_", "-"): v for k, v in headers.items()})
    reply = connection.getresponse()
    reply.body = reply.read()
    connection.close()
    return reply


def ask(url, route, query="", **more):
    return json.loads(get(url, f"/api/{route}?{query}&{urlencode(more)}").body)


def pinned(url, **state):
    return ask(url, "selection", **state)["query"]


def cells(url, **state):
    rows = ask(url, "rows", pinned(url, **state), start=0, count=99)
    return [list(row["cells"].values()) for row in rows]


@pytest.fixture(scope="module")
def url():
    with served(pets("memory://viewer-pets").location) as url:
        yield url


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.test"},
        {"Host": "localhost.example.test:80"},
        {"Origin": "http://example.test"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "document"},
        {"Sec_Fetch_Site": "same-site"},
    ],
)
def test_foreign_hosts_and_other_sites_are_refused(url, headers):
    assert get(url, "/api/selection", **headers).status == 403


def test_a_tunnel_and_a_link_from_elsewhere_open_the_page_under_a_strict_policy(url):
    link = {"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "document"}
    reply = get(url, "/", Host="localhost:9999", **link)
    policy = reply.headers["Content-Security-Policy"]
    assert (reply.status, reply.headers["X-Content-Type-Options"]) == (200, "nosniff")
    assert policy.startswith("default-src 'none'")
    assert "unsafe" not in policy
    assert get(url, "/", Host="example.test", **link).status == 403


def test_it_only_reads(url):
    assert {get(url, "/api/selection", method).status for method in ("POST", "DELETE")} == {405}
    assert get(url, "/static/../app.py").status == 404


@pytest.mark.parametrize(
    ("route", "query", "message"),
    [
        ("rows", "start=-1&count=1", "start must be a whole number"),
        ("rows", "start=0&count=9999", "count must be a whole number from 1 to 256"),
        ("row", "id=2", "No row of this selection has the id 2."),
        ("picture", "column=0&row=12&side=9", "row must be a whole number from 0 to 11"),
        ("picture", "column=1&row=0&side=9", "Column 'label' holds no pictures."),
        ("file", "column=1&row=0", "Column 'label' holds no files"),
        ("counts", "column=0", "Column 'image' holds no classes."),
        ("counts", "like=2&by=embedding", "No row has the id 2."),
        ("counts", "like=1&by=nothing", "There is no column 'nothing'"),
        ("counts", "version=0123456789abcdef3", "no longer served"),
        ("selection", "version=v2", "has no branch or tag 'v2'"),
        ("selection", "version=&against=v1&change=all", "change cannot be 'all'"),
    ],
)
def test_a_bad_request_is_told_why(url, route, query, message):
    reply = get(url, f"/api/{route}?{pinned(url)}&{query}")
    assert reply.status in (400, 404)
    assert message in json.loads(reply.body)["error"]


def test_a_thumbnail_is_small_upright_and_kept_for_ever(url):
    reply = get(url, f"/api/picture?{cells(url)[0][0]['query']}&side=100")
    image = Image.open(io.BytesIO(reply.body))
    assert image.size == (100, 50)
    red = image.getchannel("R").point(lambda value: value > 128).getbbox()
    assert red == pytest.approx((25, 12.5, 50, 37.5), abs=1)
    assert "immutable" in reply.headers["Cache-Control"]


def test_a_selection_keeps_its_version_while_the_dataset_moves_on(tmp_path):
    ds = pets(tmp_path)
    ds.save_view("few", ds[[4, 0]])
    with served(tmp_path) as url:
        main, few = pinned(url), pinned(url, version="few")
        with ds.write() as w:
            w.delete([0])
        firsts = [ask(url, "rows", q, start=0, count=1)[0]["id"] for q in (main, few, pinned(url))]
        assert firsts == [0, 5, 1]
        assert [entry["number"] for entry in ask(url, "history")["versions"]] == [6, 3, 1, 0]


def test_a_diff_follows_a_renamed_column_and_names_the_changes_of_columns(tmp_path):
    ds = bw.ingest({"a": [1, 2], "b": ["x", "y"]}, tmp_path, progress=False)
    with ds.write() as w:
        w.update(1, {"a": None})
    with ds.write() as w:
        w.rename_column("a", "c")
        w.drop_column("b")
    with served(tmp_path) as url:
        selection = ask(url, "selection", against=1)
        [row] = ask(url, "rows", selection["query"], start=0, count=9)
    assert selection["diff"]["notes"] == ["dropped column b", "renamed column a to c"]
    assert row == {"id": 1, "was": {"0": {"text": "2"}}, "cells": {"0": None}}


def test_each_bar_counts_the_rows_that_its_filter_finds(tmp_path):
    names = ["it's", 'a "b"', "back\\slash", "7", "猫", "two\nlines", "`", "caf\udce9"]
    schema = {"my label": bw.Label(names), "class": bw.Label(), "boxes": bw.Boxes()}
    with (ds := bw.create(tmp_path, schema)).write() as w:
        for i in range(20):
            boxes = {"boxes": [[0, 0, 1, 1]] * 3, "labels": [5, 5, i % 3]}
            w.append({"my label": i % 8, "class": i % 3 - 1 or None, "boxes": boxes})
    with served(tmp_path) as url:
        bars = [bar for n in range(3) for bar in ask(url, "counts", pinned(url), column=n)["bars"]]
        found = [ask(url, "selection", filter=bar["filter"])["rows"] for bar in bars]
    assert len(bars) == 8 + 3 + 4
    assert [bar["rows"] for bar in bars] == found == [len(ds.filter(b["filter"])) for b in bars]


def test_a_damaged_cell_is_an_error_in_its_place_and_the_rest_are_shown(tmp_path):
    texts = [f"{i}".ljust(5) for i in range(3)]
    with bw.create(tmp_path, {"text": bw.Text(chunk_bytes=1), "n": bw.Array("int8")}).write() as w:
        w.extend({"text": texts, "n": [4, 5, 6]})
    damage(tmp_path, b"1    ")
    with served(tmp_path) as url:
        first, damaged, last = cells(url)
    assert (first, last) == ([{"text": "0    "}, {"text": "4"}], [{"text": "2    "}, {"text": "6"}])
    assert "row 1" in damaged[0]["error"]
    assert damaged[1] == {"text": "5"}


@pytest.mark.parametrize("file", [b"<html><script>alert(1)</script>", b"<svg onload='alert(1)'/>"])
def test_a_stored_file_is_only_ever_a_download(tmp_path, file):
    with bw.create(tmp_path, {"file": bw.Bytes()}).write() as w:
        w.append({"file": file})
    with served(tmp_path) as url:
        reply = get(url, f"/api/file?{cells(url)[0][0]['query']}")
    assert (reply.body, reply.headers["Content-Type"]) == (file, "application/octet-stream")
    assert reply.headers["Content-Disposition"] == 'attachment; filename="0.bin"'


@pytest.fixture(scope="module")
def long_sound(tmp_path_factory):
    path = tmp_path_factory.mktemp("sound") / "long.wav"
    return recordings.audio(path, "pcm_s16le", seconds=20).read_bytes()


def test_a_range_of_a_long_file_reads_little_more_than_itself(long_sound):
    class Counting(SpyStorage):
        read_bytes = 0

        def read(self, name, offset=0, size=None):
            data = super().read(name, offset, size)
            self.read_bytes += len(data or b"")
            return data

    storage, size = Counting(), len(long_sound)
    recordings.stored(storage, bw.Audio(), long_sound)
    with served("memory://sound", bw.open(storage)) as url:
        path = f"/api/file?{cells(url)[0][0]['query']}"
        storage.read_bytes = 0
        reply = get(url, path, Range="bytes=2000000-2000999")
        assert storage.read_bytes < 200_000
        assert (reply.status, reply.body) == (206, long_sound[2_000_000:2_001_000])
        assert reply.headers["Content-Range"] == f"bytes 2000000-2000999/{size}"
        assert reply.headers["Content-Type"] == "audio/wav"
        assert get(url, path, Range="bytes=7-").body == long_sound[7 : 7 + (1 << 20)]
        assert get(url, path, Range="bytes=-10").body == long_sound[-10:]
        assert get(url, path, Range=f"bytes={size}-").status == 416
        assert get(url, path).body == long_sound


def test_a_damaged_range_is_an_error_and_other_ranges_still_play(tmp_path, long_sound):
    recordings.stored(tmp_path, bw.Audio(), long_sound)
    damage(tmp_path, long_sound, 3_000_000)
    with served(tmp_path) as url:
        path = f"/api/file?{cells(url)[0][0]['query']}"
        assert get(url, path, Range="bytes=0-99").body == long_sound[:100]
        assert b"checksum" in get(url, path, Range="bytes=2999990-3000010").body


def test_a_dataset_in_a_bucket_is_shown(bucket):
    pets(bucket)
    with served(bucket) as url:
        [[image, label, *_]] = cells(url, version="v1", filter="_id == 1")
        assert label["text"] == "dog"
        assert get(url, f"/api/file?{image['query']}").body == turned_jpeg()
        assert ask(url, "download", pinned(url))["source"] == bucket


@pytest.mark.parametrize("format", ["lmdb", "webdataset", "parquet", "folder"])
def test_other_formats_are_shown_in_place(tmp_path, format):
    photos = bw.source(folder(tmp_path / "photos", "cat/a.jpg", "dog/b.png"))
    photos.export(dest := tmp_path / f"out.{format}", format=format, progress=False)
    with served(dest) as url:
        query = next(cell["query"] for cell in cells(url)[1] if "query" in cell)
        image = Image.open(io.BytesIO(get(url, f"/api/picture?{query}&side=99").body))
        assert np.array_equal(image, photos[1]["image"])
        assert ask(url, "row", pinned(url), id=1)["before"] == 0


def command(*args, before=""):
    line = [sys.executable, "-c", before + COMMAND, "view", *map(str, args)]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_the_command_serves_on_loopback_until_ctrl_c(tmp_path):
    pets(tmp_path / "pets.well")
    with command(tmp_path / "pets.well", "--port", 0, "--version", "v1") as process:
        url = process.stdout.readline().split()[-1]
        try:
            assert ask(url, "selection", urlsplit(url).query)["version"] == 1
        finally:
            process.send_signal(signal.SIGINT)
        assert url.startswith("http://127.0.0.1:")
        assert (process.wait(), process.stderr.read()) == (0, "Press Ctrl-C to stop.\n")


def test_a_port_in_use_and_a_missing_extra_are_errors_of_one_line(tmp_path):
    bw.create(tmp_path, {"n": bw.Array()})
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        hidden = "import sys; sys.modules['starlette'] = None; "
        runs = [command(tmp_path, "--port", port, before=before) for before in ("", hidden)]
        busy, missing = (run.communicate()[1] for run in runs)
    assert busy == f"Error: Port {port} is in use. Give another with --port, or 0 for any.\n"
    assert missing == f"Error: {bw.MissingExtraError.of('view')}\n"
    assert [run.returncode for run in runs] == [1, 1]
