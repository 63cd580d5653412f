"""`batchwell log`."""

import batchwell as bw
from batchwell.cli import options, output


def log(
    path: options.DatasetPath, version: options.Version = None, json: options.Json = False
) -> None:
    """List a dataset's versions, newest first."""
    versions = bw.open(path, version).log()
    if json:
        output.as_json([v._asdict() | {"time": v.time.isoformat()} for v in versions])
        return
    rows = [(v.version, f"{v.time:%Y-%m-%d %H:%M:%S}", f"{v.rows:,}", v.message) for v in versions]
    output.table([("version", "time (UTC)", "rows", "message"), *rows])
