"""Saves in flight. The process waits for them at exit, and fails if one did."""

import concurrent.futures.thread  # noqa: F401 (see the end of this file)
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from batchwell.store.errors import Error

_flights: dict[str, list[Future[int]]] = {}
"""By location, so that any handle on a store waits for them."""


def start(location: str, save: Callable[[], int]) -> Future[int]:
    flight: Future[int] = Future()

    def run() -> None:
        try:
            flight.set_result(save())
        except Error as error:
            # A new error, since a traceback would keep the captured state alive.
            flight.set_exception(error.within("A save in the background failed"))
        except BaseException as error:
            flight.set_exception(error)

    threading.Thread(target=run, name="batchwell-save").start()
    _flights.setdefault(location, []).append(flight)
    if (3, 12) <= sys.version_info < (3, 12, 3):
        flight.exception()  # A save needs threads, and these start none once the script ends.
    return flight


def settle(location: str) -> None:
    """Waits for the saves to that place, and raises a failure once."""
    while flights := _flights.get(location):
        for flight in flights[:1]:
            failure = flight.exception()
            if flight in flights:
                flights.remove(flight)
            if failure:
                raise failure


class _FailsToFlush:
    """Python exits with status 120 if its last flush of stderr fails.

    That is the one way for an exit handler to set the status and still let all clean-up run.
    """

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def flush(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        self._stream.flush()
        if is_finalizing():
            raise OSError


def _settle_all() -> None:
    for location in list(_flights):
        try:
            settle(location)
        except Exception as error:
            print(f"batchwell: {location}: {error}", file=sys.stderr)
            sys.stderr = _FailsToFlush(sys.stderr)


os.register_at_fork(after_in_child=_flights.clear)
# `atexit` would be too late: by then thread pools refuse work. Hooks run last to first, so this one
# runs before the one that closes the pools.
threading._register_atexit(_settle_all)  # type: ignore[attr-defined]
