"""The threads that wait on storage requests. They hold up neither Ctrl-C nor exit."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, as_completed
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")

_Inbox: TypeAlias = SimpleQueue[tuple[Callable[[], Any], Future[Any]]]

IDLE_S = 2.0
"""A thread waits this long for another task. A new one costs most of what reading 1 MB does."""

_idle: dict[int, list[_Inbox]] = {}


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
