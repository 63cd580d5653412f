"""URLs, credentials and web servers."""

import base64
import threading
import traceback
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from cloud.servers import KEY, NOWHERE, SECRET

import batchwell as bw
from batchwell.store.storage import remote, storage_at


def written(location):
    ds = bw.create(location, {"x": bw.Text()})
    with ds.write() as w:
        w.extend({"x": ["a", "b"]})
    return ds


def everything_in(error):
    """Also the errors behind it, which a debugger or an error tracker would show."""
    said = "".join(traceback.format_exception_only(error))
    return said + (everything_in(error.__context__) if error.__context__ else "")


@pytest.fixture
def web(tmp_path):
    """Python's own file server, which ignores Range."""

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            server.seen.append((self.path, self.headers))

        def send_error(self, code, *_):
            super().send_error(server.missing, explain=self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        server.seen, server.missing, server.host = [], 404, f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_only_urls_are_remote(bucket, tmp_path):
    assert [storage_at(at).is_remote for at in (bucket, tmp_path, "memory://")] == [1, 0, 0]


@pytest.mark.parametrize("variable", ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"])
def test_options_in_code_beat_the_environment(bucket, minio, monkeypatch, variable):
    monkeypatch.setenv(variable, NOWHERE)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not the secret")
    at = remote(f"{bucket}/a b%/é/", endpoint=f"http://127.0.0.1:{minio}", secret_access_key=SECRET)
    ds = written(at)
    assert bw.open(at)["x"][:] == ["a", "b"]
    assert at.location == f"{bucket}/a b%/é"
    assert SECRET not in repr(at) + repr(ds)


def test_an_aws_profile_gives_keys_and_an_endpoint(bucket, minio, tmp_path, monkeypatch):
    written(bucket)
    (config := tmp_path / "config").write_text(
        f"[profile lab]\nendpoint_url = http://127.0.0.1:{minio}\nregion = us-east-1\n"
        f"aws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not the secret")
    with pytest.raises(bw.OptionError, match=r"profile \(lap\) could not be found"):
        remote(bucket, profile="lap")
    assert len(bw.open(remote(bucket, profile="lab"))) == 2
    monkeypatch.setenv("AWS_PROFILE", "lab")
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
        monkeypatch.delenv(name)
    assert len(bw.open(bucket)) == 2


def test_wrong_keys_are_refused_at_once_and_not_shown(bucket, proxy):
    with pytest.raises(bw.StorageError, match=r"403 Forbidden .*Check the credentials") as caught:
        bw.open(remote(bucket, secret_access_key="hunter2", session_token="hunter2"))
    assert "hunter2" not in everything_in(caught.value)
    assert len(proxy.requests) == 1


def test_a_missing_bucket_is_named(bucket):
    with pytest.raises(bw.StorageError, match=r"s3://absent/a: 404 Not Found \(NoSuchBucket\)"):
        written("s3://absent/a")
    with pytest.raises(bw.NotFoundError):
        bw.open(bucket)


@pytest.mark.parametrize(
    "url",
    [
        "s3://key:hunter2@bucket/a",
        "s3://key:hun/hunter2@bucket/a",
        "az://bucket/a?sig=hunter2",
        "http://me:hun/hunter2@127.0.0.1/a",
        "http://me:hunter2@127.0.0.1/\0",
        Path("http://me:hunter2@127.0.0.1/a"),
        "ftp://me:hunter2@127.0.0.1/a",
        "gs://bucket/a/../b",
        "s3://",
    ],
)
def test_a_bad_url_is_refused_without_its_secret(url):
    with pytest.raises(bw.OptionError) as caught:
        bw.open(url)
    assert "hunter2" not in everything_in(caught.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"regoin": "a"}, "regoin"),
        ({"endpoint": "127.0.0.1:1"}, "endpoint starts with http"),
        ({"cache": "a"}, "cache_size"),
        ({"cache_size": "1GB"}, "folder"),
        ({"cache": "/dev/null/a", "cache_size": 10**9}, "Cannot keep a cache"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(bw.OptionError, match=message):
        remote("s3://bucket/a", **options)


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_each_cloud_asks_the_given_endpoint(web, scheme):
    assert remote(f"{scheme}://bucket/a", endpoint=f"http://{web.host}").read("b") is None
    assert web.seen[0][0].replace("%2F", "/") == "/bucket/a/b"


def test_a_web_url_reads_new_commits_and_takes_none(bucket, minio, tmp_path):
    writer = written(f"s3://public/{tmp_path.name}")
    storage = storage_at(f"http://127.0.0.1:{minio}/public/{tmp_path.name}/")
    ds = bw.open(storage)
    assert ds["x"][:] == ["a", "b"]
    with writer.write() as w:
        w.append({"x": "c"})
    assert bw.open(storage)["x"][:] == ["a", "b", "c"]
    with pytest.raises(bw.ReadOnlyError, match="web URL"), ds.write() as w:
        w.append({"x": "d"})


@pytest.mark.parametrize("missing", [403, 404])
def test_a_web_server_is_asked_for_a_fresh_log_with_the_urls_login(web, tmp_path, missing):
    written(tmp_path)
    web.missing = missing
    ds = bw.open(f"http://me:hunter%402@{web.host}/?sig=hunter2")
    assert (len(ds), ds.source.storage.location) == (2, f"http://{web.host}")
    for path, headers in web.seen:
        assert path.endswith("?sig=hunter2")
        assert headers["Cache-Control"] == "no-cache"
        assert base64.b64decode(headers["Authorization"][6:]) == b"me:hunter@2"


@pytest.mark.parametrize("status", [400, 403, 503])
def test_a_web_error_shows_no_secret(impatient, web, status):
    web.missing = status
    with pytest.raises(bw.StorageError, match=f"{web.host}/a: {status}") as caught:
        storage_at(f"http://me:hunter2@{web.host}?sig=hunter2").require("a", 0, 1)
    assert "hunter2" not in everything_in(caught.value)


def test_a_server_that_ignores_range_gives_no_wrong_bytes(web, tmp_path):
    (tmp_path / "a").write_bytes(b"abcdef")
    with pytest.raises(bw.StorageError, match="honours the Range header"):
        storage_at(f"http://{web.host}").read("a", 2, 2)
