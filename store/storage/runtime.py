"""obstore's compiled module, made safe across `fork`, Ctrl-C and exit."""

import os
import shutil
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, as_completed
from contextlib import suppress
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from importlib.util import module_from_spec
from queue import Empty, SimpleQueue
from typing import Any, TypeAlias, TypeVar

from batchwell.store.errors import MissingExtraError, StorageError
from batchwell.store.threads import ProcessLock

T = TypeVar("T")

_Inbox: TypeAlias = SimpleQueue[tuple[Callable[[], Any], Future[Any]]]

IDLE_S = 2.0
"""A thread waits this long for another task. A new one costs most of what reading 1 MB does."""

_FIRST_PROCESS = os.getpid()
_modules: dict[int, Any] = {}
_idle: dict[int, list[_Inbox]] = {}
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
    """Runs `task` at once, on a thread that neither Ctrl-C nor the process's exit waits for."""
    future: Future[T] = Future()
    idle = _idle.setdefault(os.getpid(), [])
    try:
        inbox = idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(None, _serve, "batchwell-request", (inbox, idle), daemon=True).start()
    inbox.put((task, future))
    return future


def _serve(inbox: _Inbox, idle: list[_Inbox]) -> None:
    while True:
        try:
            _settle(*inbox.get(timeout=IDLE_S))
            idle.append(inbox)
        except Empty:
            with suppress(ValueError):  # If it is not there, a task is on its way.
                return idle.remove(inbox)


def _settle(task: Callable[[], T], future: Future[T]) -> None:
    try:
        future.set_result(task())
    except BaseException as error:
        future.set_exception(error)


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

    if min(len(items), threads) < 2:
        return work()
    try:
        for worker in as_completed([in_background(work) for _ in items[:threads]]):
            worker.result()
    finally:
        waiting.clear()
