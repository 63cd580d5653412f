"""A real S3 server on loopback, for tests and benchmarks."""

import json
import os
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "batchwell")
MINIO = CACHE / "minio/bin/minio"
KEY, SECRET = "test", "testsecret"
NOWHERE = "http://127.0.0.1:0"
"""No server can listen on port 0."""

DUMMY_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_ENDPOINT_URL": NOWHERE,
    "AWS_METADATA_ENDPOINT": NOWHERE,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
    "GOOGLE_BEARER_TOKEN": SECRET,
    "GOOGLE_BASE_URL": NOWHERE,
    "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(
        {"private_key": "", "private_key_id": "", "client_email": "", "disable_oauth": True}
    ),
    "AZURE_STORAGE_ACCOUNT_NAME": KEY,
    "AZURE_STORAGE_ACCOUNT_KEY": "dGVzdHNlY3JldA==",
    "AZURE_STORAGE_ENDPOINT": NOWHERE,
    "NO_PROXY": "127.0.0.1",
}
"""With these, no cloud client looks for real keys, whether in files or at a metadata address."""


@contextmanager
def minio_server(folder):
    """Gives its port. It has the buckets "private" and "public", which anyone may read or write."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {"ROOT_USER": KEY, "ROOT_PASSWORD": SECRET}
    settings |= dict.fromkeys(["UPDATE", "BROWSER", "CALLHOME_ENABLE"], "off")
    env = {"HOME": str(folder)} | {f"MINIO_{name}": value for name, value in settings.items()}
    command = [MINIO, "server", Path(folder, "data"), "--address", f"127.0.0.1:{port}", "--quiet"]
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as server:
        try:
            _make_buckets(port, server)
            yield port
        finally:
            server.kill()


def _make_buckets(port, server):
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError

    session = boto3.Session(KEY, SECRET, region_name="us-east-1")
    config = Config(retries={"max_attempts": 0}, proxies={})
    client = session.client("s3", endpoint_url=f"http://127.0.0.1:{port}", config=config)
    deadline = time.monotonic() + 60
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(BotoCoreError, ClientError):
            client.list_buckets()
            break
        time.sleep(0.05)
    for name in "private", "public":
        client.create_bucket(Bucket=name)
    everything = ["arn:aws:s3:::public", "arn:aws:s3:::public/*"]
    rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": everything}
    policy = {"Version": "2012-10-17", "Statement": [rule]}
    client.put_bucket_policy(Bucket="public", Policy=json.dumps(policy))
