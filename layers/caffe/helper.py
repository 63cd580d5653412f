"""The process that serves one layer. Its standard input is a socket to `client.Batches`.

The client sends a request in JSON, and gets the descriptors of its slots. Then each message says
where in which slot a batch lies, or is an error. The client answers when it has copied a batch.
"""

import json
import math
import mmap
import os
import select
import signal
import sys
import threading
import traceback
from contextlib import suppress
from itertools import count
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from typing import TYPE_CHECKING, Any

import numpy as np

from batchwell.layers.caffe.client import PROTOCOL, SLOTS
from batchwell.store.errors import Error, OptionError

if TYPE_CHECKING:
    from batchwell.layers.caffe.feed import Shape
    from batchwell.layers.caffe.transformer import Floats

POLL_MS = 200
EXIT_LIMIT_S = 2


class Slot:
    """Memory for one batch. It has no name to leave behind, and is not part of /dev/shm."""

    def __init__(self) -> None:
        self.descriptor = os.memfd_create("batchwell-caffe")
        self.places: list[tuple[int, int, Shape]] = []
        self._floats = np.empty(0, np.float32)

    def allocate(self, shapes: "list[Shape]") -> "list[Floats]":
        self.places, end = [], 0
        for shape in shapes:
            self.places.append((end, end := end + math.prod(shape), shape))
        if len(self._floats) < end:
            os.ftruncate(self.descriptor, end * self._floats.itemsize)
            self._floats = np.frombuffer(mmap.mmap(self.descriptor, 0), np.float32)
        return [self._floats[start:stop].reshape(shape) for start, stop, shape in self.places]


def main() -> None:
    """Serves on a thread and watches on this one, so that no stuck read can outlive Caffe."""
    os.setsid()  # Caffe answers Ctrl-C with a snapshot, and needs batches until then.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    link, parent, hang_up = Connection(os.dup(0)), os.getppid(), select.poll()
    hang_up.register(0, select.POLLHUP)
    threading.Thread(target=_run, args=[link], name="batchwell-caffe", daemon=True).start()
    try:
        # A child that Caffe's process forked would keep the socket open after its death.
        while not hang_up.poll(POLL_MS) and os.getppid() == parent:
            pass
    finally:
        signal.alarm(EXIT_LIMIT_S)


def _run(link: "Connection[Any, Any]") -> None:
    try:
        _serve(link)
    except Exception as error:
        cause = str(error) if isinstance(error, Error) else traceback.format_exc()
        with suppress(ConnectionError):  # The client has gone.
            link.send_bytes(json.dumps({"error": cause}).encode())
        # The error holds the sources open, for the main thread to close as it exits. On this
        # thread, that exit would cut their clean-up short.
        threading.Event().wait()


def _serve(link: "Connection[Any, Any]") -> None:
    request, slots = json.loads(link.recv_bytes()), [Slot() for _ in range(SLOTS)]
    for slot in slots:
        send_handle(link, slot.descriptor, os.getppid())
    if request["protocol"] != PROTOCOL:
        raise OptionError("batchwell has changed. Run `batchwell caffe install` again.")

    # Only now, so that the second which these take is already watched.
    from batchwell.layers.caffe.feed import Feed, Layer
    from batchwell.layers.caffe.options import Options

    layer = Layer(**request["layer"])
    # Caffe's solvers all run on one machine, so they share its cores and memory.
    os.environ.setdefault("LOCAL_WORLD_SIZE", str(layer.shard[1]))
    feed = Feed(Options.parse(request["param_str"]), layer)
    for step in count():
        if step >= SLOTS:
            link.recv_bytes()
        slot = slots[step % SLOTS]
        feed.write_next(slot.allocate)
        link.send_bytes(json.dumps({"slot": step % SLOTS, "tops": slot.places}).encode())


if __name__ == "__main__":
    main()
