"""Tells when a compiled kernel is stale.

The functions and constants that a kernel imports are compiled into it, so their files count as
well as its own.
"""

import hashlib
import re
import sys
from functools import cache
from pathlib import Path

_IMPORT = re.compile(r"^from (batchwell[\w.]*) import (\([^)]*|.*)", re.MULTILINE)


@cache
def source_stamp(module: str) -> bytes:
    """A digest of a module's source, and of all of batchwell that it reaches by top imports."""
    digests, pending = {}, [module]
    while pending:
        if (name := pending.pop()) not in digests:
            digests[name], imports = _read(name)
            pending += imports
    return hashlib.sha256(b"".join(sorted(digests.values()))).digest()


@cache
def _read(module: str) -> tuple[bytes, list[str]]:
    """The digest of one module's source, and the modules that it imports."""
    source = Path(str(_file(module))).read_text("utf-8")
    names = []
    for home, members in _IMPORT.findall(source):
        names += [home, *(f"{home}.{member}" for member in re.findall(r"\w+", members))]
    return hashlib.sha256(source.encode()).digest(), [name for name in names if _file(name)]


def _file(module: str) -> Path | None:
    """Its source, if it is a module. In a cycle of imports, it may not be loaded yet."""
    if module in sys.modules:
        return Path(str(sys.modules[module].__file__))
    parent, _, name = module.rpartition(".")
    package = _file(parent) if parent else None
    if package is None or package.name != "__init__.py":
        return None
    places = package.with_name(f"{name}.py"), package.parent / name / "__init__.py"
    return next((place for place in places if place.is_file()), None)
