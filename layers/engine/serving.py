"""The program of a worker process: it runs wrapped pipelines on the samples that it is sent."""

import os
import pickle
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from functools import partial

from batchwell.layers.engine.wire import Wire
from batchwell.layers.transforms.seeding import Seeder
from batchwell.layers.transforms.wrapper import Apply, Sample, Targets

PARENT_CHECK_S = 0.2


class Server:
    def __init__(self) -> None:
        self._seeder = Seeder()
        self._pickled: dict[int, bytes] = {}
        self._loaded: dict[int, tuple[Apply, Targets]] = {}

    def reply(
        self, number: int, pickled: bytes | None, work: list[tuple[Sample, int]]
    ) -> list[Sample | Exception] | Exception:
        """What became of each sample, or else why the pipeline cannot be loaded."""
        if pickled:
            self._pickled[number] = pickled
        if number not in self._loaded:
            try:
                wrapper, targets = pickle.loads(self._pickled[number])
                self._loaded[number] = wrapper.start(targets), targets
                self._seeder.adopt()
            except Exception as error:
                return _portable(error)
        return [self._outcome(*self._loaded[number], sample, key) for sample, key in work]

    def _outcome(
        self, apply: Apply, targets: Targets, sample: Sample, key: int
    ) -> Sample | Exception:
        try:
            if not sample:
                return {}
            if not targets.within(sample).images:
                raise ValueError(f"{min(sample)!r} has no image to move with.")
            return apply(sample, partial(self._seeder.seed, key))
        except Exception as error:
            return _portable(error)


def _portable(error: Exception) -> Exception:
    """A copy that survives pickling, with its traceback as a note."""
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note(f"In the worker process:\n{''.join(traceback.format_exception(error)).rstrip()}")
    return copy


def _end_with(parent: int) -> None:
    """A closed socket is not enough: a pipeline may be stuck, or a fork may hold the other end."""
    while os.getppid() == parent:
        time.sleep(PARENT_CHECK_S)
    os._exit(1)


def main(descriptor: int, parent: int) -> None:
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    wire, server = Wire(socket.socket(fileno=descriptor)), Server()
    with suppress(EOFError, ConnectionError):
        while True:
            wire.send(server.reply(*wire.receive()))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
