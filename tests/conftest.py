"""Keeps every test off the real clouds, and lends a real S3 server on loopback."""

import os
import secrets

import numpy as np
import pytest
from cloud.proxy import Proxy
from cloud.servers import DUMMY_ENVIRONMENT, MINIO, minio_server


@pytest.fixture(scope="session", autouse=True)
def no_real_cloud():
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "BATCHWELL_CACHE")):
                patch.delenv(name)
        for name, value in DUMMY_ENVIRONMENT.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session")
def minio(no_real_cloud, tmp_path_factory):
    """The server's port."""
    if not MINIO.exists():
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("MinIO is not installed. With micromamba on the PATH, run scripts/install-minio.")
    with minio_server(tmp_path_factory.mktemp("minio")) as port:
        yield port


@pytest.fixture
def bucket(minio, monkeypatch):
    """A new, empty s3:// location, which child processes reach too."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{minio}")
    return f"s3://private/{secrets.token_hex(8)}"


@pytest.fixture
def proxy(minio, bucket, monkeypatch):
    """Stands between `bucket` and the storages that are opened from now on."""
    with Proxy(minio) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy


@pytest.fixture
def rng():
    return np.random.default_rng(0)
