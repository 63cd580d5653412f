"""The verbs that list, make and delete names: `branch`, `tag` and `views`."""

from typing import Annotated

from typer import Argument, Option

import batchwell as bw
from batchwell.cli import opening, options, output

Name = Annotated[str | None, Argument(metavar="[NAME]", help="Without one, they are listed.")]
Delete = Annotated[str | None, Option(metavar="NAME", help="Delete this one.")]


def branch(
    path: options.DatasetPath,
    name: Name = None,
    version: options.Version = None,
    asof: options.AsOf = None,
    delete: Delete = None,
    json: options.Json = False,
) -> None:
    """List the branches, or start one."""
    dataset = opening.dataset(path, version, asof)
    if name is not None:
        dataset.branch(name)
    if delete is not None:
        dataset.delete_branch(delete)
    _print("branch", dataset.branches(), json)


def tag(
    path: options.DatasetPath,
    name: Name = None,
    version: options.Version = None,
    asof: options.AsOf = None,
    replace: Annotated[bool, Option("--replace", help="Move the tag if it exists.")] = False,
    delete: Delete = None,
    json: options.Json = False,
) -> None:
    """List the tags, or name a version."""
    dataset = opening.dataset(path, version, asof)
    if name is not None:
        dataset.tag(name, replace=replace)
    if delete is not None:
        dataset.delete_tag(delete)
    _print("tag", dataset.tags(), json)


def views(path: options.DatasetPath, delete: Delete = None, json: options.Json = False) -> None:
    """List the saved views, which `filter` and `split` make."""
    dataset = bw.open(path)
    if delete is not None:
        dataset.delete_view(delete)
    _print("view", dataset.views(), json)


def _print(noun: str, versions: dict[str, int], json: bool) -> None:
    if json:
        output.as_json(versions)
    else:
        output.table([(noun, "version"), *versions.items()])
