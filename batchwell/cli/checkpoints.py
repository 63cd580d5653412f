"""The `checkpoints` verbs."""

import math
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import batchwell as bw
from batchwell.cli import options, output
from batchwell.inspecting import version_name

if TYPE_CHECKING:
    from batchwell.store.checkpoints.history import Checkpoint

app = typer.Typer(help="Look at, convert and clean up a run's checkpoints.", no_args_is_help=True)

Run = Annotated[str, Argument(metavar="RUN", help="The checkpoints' folder or URL.")]
File = Annotated[Path, Argument(metavar="FILE", help="A safetensors file.")]
Version = Annotated[str | None, Option(metavar="NAME", help="This number or tag.")]


def _opened(path: str) -> "bw.Checkpoints":
    run = bw.Checkpoints(path, distributed=False)
    if run.latest is None:
        raise bw.NotFoundError(f"There is no checkpoint at {run.location}.")
    return run


def _name(version: str | None) -> int | str | None:
    return None if version is None else version_name(version)


def _as_data(found: "Checkpoint") -> dict[str, Any]:
    return found._asdict() | {
        "time": found.time.isoformat(),
        # JSON has no NaN or infinity.
        "metrics": {k: v if math.isfinite(v) else str(v) for k, v in found.metrics.items()},
        "datasets": [dataset._asdict() for dataset in found.datasets],
    }


def _table(versions: "list[Checkpoint]") -> None:
    rows = [("version", "time", "size", "added", "tags", "metrics", "datasets", "message")]
    for v in versions:
        when = str(v.version), f"{v.time:%Y-%m-%dT%H:%M:%SZ}"
        sizes = output.size(v.size_bytes), output.size(v.added_bytes)
        shown = {k: f"{n:.6g}" if isinstance(n, float) else n for k, n in v.metrics.items()}
        metrics = " ".join(f"{name}={value}" for name, value in shown.items())
        data = ", ".join(f"{location} version {version}" for location, version in v.datasets)
        rows.append((*when, *sizes, ", ".join(v.tags), metrics, data, v.message))
    output.table(rows)


@app.command()
def log(
    path: Run,
    limit: options.Limit = None,
    json: options.Json = False,
) -> None:
    """List the versions, newest first."""
    versions = _opened(path).log(limit)
    if json:
        output.as_json([_as_data(version) for version in versions])
    else:
        _table(versions)


@app.command()
def show(path: Run, version: Version = None, json: options.Json = False) -> None:
    """List the tensors of a version, or of the latest."""
    run = _opened(path)
    found = run.info(_name(version))
    tensors = run.tensors(found.version).items()
    if json:
        listed = [{"name": name, "dtype": t.dtype, "shape": t.shape} for name, t in tensors]
        output.as_json(_as_data(found) | {"tensors": listed})
        return
    _table([found])
    output.line()
    rows = [(name, t.dtype, list(t.shape), output.size(t.size_bytes)) for name, t in tensors]
    output.table([("tensor", "dtype", "shape", "size"), *rows])


@app.command("import")
def import_file(
    file: File,
    path: Run,
    tag: Annotated[str | None, Option(metavar="NAME", help="Tag the new version.")] = None,
    json: options.Json = False,
) -> None:
    """Save a safetensors file as a new version."""
    run = bw.Checkpoints(path, distributed=False)
    found = run.info(run.import_safetensors(file, tag=tag))
    if json:
        output.as_json(_as_data(found))
    else:
        output.line(f"Imported {output.size(found.size_bytes)} as version {found.version}.")


@app.command()
def export(
    path: Run,
    file: File,
    version: Version = None,
    key: Annotated[
        str | None, Option(metavar="NAME", help="Only this part, such as model.")
    ] = None,
) -> None:
    """Write a version's tensors to a new safetensors file."""
    _opened(path).export_safetensors(file, _name(version), key=key)
    output.line(f"Wrote {file}.")


@app.command()
def verify(path: Run, version: Version = None, json: options.Json = False) -> None:
    """Check every hash, and name the damaged tensors. If there are any, the status is 3."""
    damage = _opened(path).verify(_name(version))
    lines = [
        f"Version {number}{f', tensor {tensor}' if tensor else ''}: {message}"
        for number, tensor, message in damage
    ]
    output.damage([one._asdict() for one in damage], lines, json)


@app.command()
def gc(
    path: Run,
    keep_last: options.KeepLast = None,
    older_than: options.OlderThan = None,
    grace: Annotated[
        timedelta | None,
        Option(metavar="AGE", parser=options.duration, help="How long a save may take: 6h."),
    ] = None,
    dry_run: options.DryRun = False,
    json: options.Json = False,
) -> None:
    """Delete what failed saves left. Only if asked, also old versions without a tag."""
    from batchwell.store.checkpoints.history import GRACE

    grace = GRACE if grace is None else grace
    found = _opened(path).gc(
        keep_last=keep_last, older_than=older_than, grace=grace, dry_run=dry_run
    )
    output.collected(found, dry_run, json)
