"""obstore's compiled module, made safe across `fork`, Ctrl-C and exit."""

import os
import shutil
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, as_completed
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from importlib.util import module_from_spec
from typing import Any, TypeVar

from batchwell.store.errors import MissingExtraError, StorageError
from batchwell.store.threads import ProcessLock

T = TypeVar("T")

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


def in_background(task: Callable[[], T]) -> Future[T]:
    """Runs `task` on a thread of its own, which neither Ctrl-C nor the process's exit waits for."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(task())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="batchwell-request", daemon=True).start()
    return future


def interruptibly(task: Callable[[], T]) -> T:
    """The result of `task`. A call into obstore is deaf to Ctrl-C, which the main thread gets."""
    if threading.current_thread() is threading.main_thread():
        return in_background(task).result()
    return task()


def run_each(task: Callable[[T], object], items: Sequence[T], threads: int) -> None:
    """Runs `task` on all `items`, `threads` at a time. After an error it starts no more."""
    waiting = list(reversed(items))

    def work() -> None:
        while True:
            try:
                item = waiting.pop()
            except IndexError:
                return
            task(item)

    if len(items) < 2:
        return work()
    try:
        for worker in as_completed([in_background(work) for _ in items[:threads]]):
            worker.result()
    finally:
        waiting.clear()
