"""docs/api.md has every public name, with its real signature."""

import __future__

import ast
import builtins
import inspect
import re
from datetime import timedelta
from importlib import import_module
from types import ModuleType

import pytest
from docs.pages import PAGES, ROOT, prose, table_rows

import batchwell as bw
from batchwell import transforms
from batchwell.store.column import Column
from batchwell.store.format.log import MAIN
from batchwell.store.writing.writer import Writer

ROWS = [row for row in table_rows(prose(PAGES["api"])) if row[0].startswith("`")]
ENTRIES = dict(pair for row in ROWS for pair in re.findall(r"`([\w.]+)(\(.*?\))?`", row[0]))
"""Each name, and its parameters if it has any."""

CLASSES = {"view": bw.View, "ds": bw.Dataset, "loader": bw.Loader, "run": bw.Checkpoints}
ADAPTERS = ["layers.torch", "layers.tensorflow", "layers.jax", "layers.ray"]
FOR_ADAPTERS = {"deliver", "delivery"}


def ray_functions():
    """Ray is not installed here, so this defines the module's functions without its imports."""
    tree = ast.parse((ROOT / "layers/ray.py").read_text())
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    tree.body = [function for function in functions if not function.name.startswith("_")]
    module = ModuleType("ray_functions")
    code = compile(tree, "layers/ray.py", "exec", __future__.annotations.compiler_flag)
    exec(code, {"MAIN": MAIN}, vars(module))
    return module


def owner(prefix):
    if prefix == "layers.ray":
        return ray_functions()
    if prefix in ADAPTERS:
        return import_module(f"batchwell.{prefix}")
    return {"bw": bw, "T": transforms, "w": Writer, "column": Column, **CLASSES}[prefix]


def public_names(prefix):
    if prefix == "bw":
        return set(dir(bw))
    if hasattr(found := owner(prefix), "__all__"):
        return set(found.__all__)
    return {name for name in vars(found) if not name.startswith("_")} - FOR_ADAPTERS


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [(p.name, p.kind, p.default) for p in found if p.name not in {"self", *FOR_ADAPTERS}]


@pytest.mark.parametrize("prefix", ["bw", "T", *CLASSES, *ADAPTERS])
def test_it_lists_every_public_name_and_no_other(prefix):
    listed = {name.removeprefix(f"{prefix}.") for name in ENTRIES if name.startswith(f"{prefix}.")}
    assert listed == public_names(prefix)


def test_its_signatures_are_the_real_ones():
    import torch

    for entry, written in ENTRIES.items():
        prefix, _, name = entry.rpartition(".")
        real = getattr(owner(prefix), name)
        if written:
            stated = eval(f"lambda {written[1:-1]}: 0", {"timedelta": timedelta, "torch": torch})
            assert parameters(stated) == parameters(real), entry
        else:
            assert not inspect.isfunction(real), entry


def test_each_name_links_to_its_page_and_each_error_is_its_built_in():
    for first, second, *_ in ROWS:
        if error := re.fullmatch(r"`bw\.(\w*Error)`", first):
            assert getattr(builtins, second.strip("`")) in getattr(bw, error[1]).__bases__
        else:
            assert re.search(r"\]\([\w-]+\.md", second), first
