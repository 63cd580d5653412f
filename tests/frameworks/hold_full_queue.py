"""Takes two batches, says so once the queue behind them is full, and waits for a line."""

import signal
import sys
import threading

from adapters import Adapter

import batchwell as bw
from batchwell import transforms as T

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits "ignore".
full = threading.Event()


def note(sample, rng):
    if sample["_id"] == 4 * (2 + 3) - 1:
        full.set()
    return sample


options = {"columns": ["_id", "image"], "transforms": [T.Resize((64, 64)), note], "queue_size": 3}
running = iter(Adapter(sys.argv[1])(bw.Loader(bw.open(sys.argv[2]), 4, **options)))
kept = [next(running), next(running)]
full.wait()
print("full", flush=True)
sys.stdin.readline()
