"""obstore's compiled module, made safe across `fork`."""

import os
import shutil
import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from importlib.util import module_from_spec
from typing import Any

from batchwell.store.errors import MissingExtraError, StorageError
from batchwell.store.threads import ProcessLock

_FIRST_PROCESS = os.getpid()
_modules: dict[int, Any] = {}
_lock = ProcessLock()


def obstore() -> Any:
    """The module whose functions and `_store` classes work in this process."""
    with _lock:
        if (process := os.getpid()) not in _modules:
            try:
                from obstore import _obstore
            except ImportError:
                raise MissingExtraError.of("cloud") from None
            _modules[process] = _obstore if process == _FIRST_PROCESS else _loaded_again(_obstore)
        return _modules[process]


def _loaded_again(module: Any) -> Any:
    """A second instance of the library, for a forked child.

    obstore starts its network threads once a process. A child inherits the record of them but not
    the threads, so there even a new client waits for ever. A copy of the file starts its own.
    """
    if not hasattr(os, "memfd_create"):
        raise StorageError("On this system a forked process cannot reach a bucket. Use spawn.")
    # The file stays open: the dynamic linker would take a reused path for the same library.
    path = f"/proc/self/fd/{os.memfd_create('obstore')}"
    shutil.copyfile(module.__file__, path)
    loader = ExtensionFileLoader(module.__name__, path)
    # Loading replaces these, which the program's own use of obstore may need.
    registered = {name: sys.modules[name] for name in ("obstore._store", "obstore.exceptions")}
    copy = module_from_spec(ModuleSpec(module.__name__, loader, origin=path))
    loader.exec_module(copy)
    sys.modules.update(registered)
    return copy
