"""Which values of derived columns are out of date. It reads stamps, and no data."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from batchwell.store.format.blocks import checksum
from batchwell.store.format.root import Root
from batchwell.store.format.steps import Steps, combined
from batchwell.store.hashing import mix


class Status(NamedTuple):
    """How a derived column stands. An input that has been dropped is None."""

    inputs: list[str | None]
    version: str
    stale: int
    """The rows that are new, or whose inputs have changed or are themselves out of date."""
    waits_for: list[str]
    """The inputs that are out of date, and so should be derived first."""


def recipe_of(root: Root, inputs: Sequence[str], version: str, transforms: str) -> dict[str, Any]:
    keys = [root.columns[name].key for name in inputs]
    return {"inputs": keys, "version": version, "transforms": transforms}


def basis_of(root: Root, recipe: Mapping[str, Any]) -> Steps:
    """For each id, a hash of what its value would be computed from now. It is never 0."""
    seed = np.uint64(checksum(json.dumps(recipe, sort_keys=True).encode()))

    def hashed(*stamps: Any) -> Any:
        state = np.full(len(stamps[0]), seed)
        for stamp in stamps:
            state = mix(state, stamp.astype(np.uint64))
        return (state >> np.uint64(12)).astype(np.int64) + 1

    inputs = (root.columns[name] for name in input_names(root, recipe) if name)
    return combined(hashed, Steps.constant(0), *(column.stamps.steps for column in inputs))


def input_names(root: Root, recipe: Mapping[str, Any] | None) -> list[str | None]:
    return [root.name_of(key) for key in recipe["inputs"]] if recipe else []


def upstream(root: Root, names: Sequence[str]) -> list[str]:
    """These columns, and all that they are derived from."""
    found = list(names)
    for name in found:
        inputs = input_names(root, root.columns[name].recipe)
        found += [source for source in inputs if source and source not in found]
    return found


def status(root: Root) -> dict[str, Status]:
    recipes = {name: column.recipe for name, column in root.columns.items() if column.recipe}
    own = {}
    for name, recipe in recipes.items():
        own[name] = root.ids & (root.columns[name].basis.steps != basis_of(root, recipe))
    stale = dict(own)
    for name in recipes:
        for source in own.keys() & upstream(root, [name]):
            stale[name] = stale[name] | own[source]
    found = {}
    for name, recipe in recipes.items():
        inputs = input_names(root, recipe)
        waits_for = [source for source in inputs if source and stale.get(source)]
        found[name] = Status(inputs, recipe["version"], stale[name].count(), waits_for)
    return found
