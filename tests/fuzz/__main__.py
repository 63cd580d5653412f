"""Feeds the parsers damaged input. Each must give right data, or a `bw.Error`.

From the tests folder: python -m fuzz --minutes 2 [TARGET ...]

A target is a module with `prepare(folder)`, which returns `case(rng)`. A case returns the name of
its outcome. Its number and the seed decide it, so `--first N --cases 1` repeats a fault.
"""

import argparse
import faulthandler
import itertools
import json
import os
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from importlib import import_module
from pathlib import Path

import numpy as np
import psutil
from fuzz.targets import CASES_IN_CI

import batchwell as bw

HANG_S = 120
"""Enough for a case to compile its kernels."""
SPARE_BYTES = 1 << 30
"""Asking for more is a `MemoryError`, even if the memory would never be touched."""


class Hang(BaseException):
    """No `except Exception` can swallow it."""


def hang(*_):
    raise Hang(f"The case took over {HANG_S} s.")


def run(name, seed, numbers, minutes):
    """Counts the outcomes, and prints the first fault from each line of code."""
    outcomes, slowest_s = Counter(), 0
    with tempfile.TemporaryDirectory() as folder:
        case = import_module(f"fuzz.targets.{name}").prepare(Path(folder))
        _, most = resource.getrlimit(resource.RLIMIT_DATA)
        in_use = psutil.Process().memory_info().data
        resource.setrlimit(resource.RLIMIT_DATA, (in_use + SPARE_BYTES, most))
        end = time.monotonic() + 60 * minutes
        for number in numbers:
            if (began := time.monotonic()) > end:
                break
            signal.alarm(HANG_S)
            try:
                outcome = case(np.random.default_rng([seed, number]))
            except bw.Error as error:
                outcome = f"refused: {type(error).__name__}"
            except (Exception, Hang) as error:
                place = traceback.extract_tb(error.__traceback__)[-1]
                outcome = f"FAULT: {type(error).__name__} at {place.filename}:{place.lineno}"
                if outcome not in outcomes:
                    print(f"{name} --seed {seed} --first {number} --cases 1", file=sys.stderr)
                    traceback.print_exc(-6)
            signal.alarm(0)
            outcomes[outcome] += 1
            slowest_s = max(slowest_s, round(time.monotonic() - began, 2))
    return {"target": name, "cases": outcomes.total(), "slowest_s": slowest_s, "outcomes": outcomes}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("targets", nargs="*", default=CASES_IN_CI, help=", ".join(CASES_IN_CI))
    parser.add_argument("--minutes", type=float, default=2, help="for each target")
    parser.add_argument("--cases", type=int, help="at most, for each target")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--seed", type=int, default=0)
    given, faults = parser.parse_args(), False
    os.environ["NUMBA_BOUNDSCHECK"] = "1"  # No target has loaded numba yet.
    faulthandler.enable()
    signal.signal(signal.SIGALRM, hang)
    warnings.filterwarnings("ignore", module="PIL")  # It warns of damaged EXIF.
    for name in given.targets:
        numbers = itertools.islice(itertools.count(given.first), given.cases)
        report = run(name, given.seed, numbers, given.minutes)
        print(json.dumps(report, sort_keys=True), flush=True)
        faults |= any(outcome.startswith("FAULT") for outcome in report["outcomes"])
    sys.exit(faults)


main()
