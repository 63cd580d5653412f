"""Trains once in peace, and once under SIGKILL. Argument: a folder that holds data.well.

Each attempt is a fork, so that PyTorch is imported only once.
"""

import os
import random
import signal
import sys
import threading
import time
from pathlib import Path

import torch
import torch._dynamo  # An optimizer would import it in every attempt.

import batchwell as bw
from batchwell.layers.torch import batches

STEPS = 30
folder = Path(sys.argv[1])
torch.set_num_threads(1)


def train(location, after_first_step=lambda seconds: None):
    torch.manual_seed(0)
    random.seed(0)
    nn = torch.nn
    layers = [nn.Linear(8, 256), nn.BatchNorm1d(256), nn.Dropout(0.3), nn.Linear(256, 8)]
    model = nn.Sequential(*layers)
    model[0].weight.requires_grad_(False)  # Versions share it.
    adam = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.MultiStepLR(adam, [10, 20])
    loader = bw.Loader(bw.open(folder / "data.well"), 16, shuffle=True, threads=1)
    parts = {"model": model, "adam": adam, "schedule": schedule, "loader": loader}
    run, step = bw.Checkpoints(location, keep_last=2), 0
    if run.latest:
        saved = run.load()
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        torch.set_rng_state(saved["torch"])
        random.setstate(saved["python"])
        step = saved["step"]
    first = step + 1
    while step < STEPS:
        for x in batches(loader, output="x"):
            began = time.monotonic()
            adam.zero_grad()
            (model(x * random.random()) - x).square().mean().backward()
            adam.step()
            schedule.step()
            state = {name: part.state_dict() for name, part in parts.items()}
            state |= {"torch": torch.get_rng_state(), "python": random.getstate()}
            run.save(state | {"step": (step := step + 1)}, wait=step % 2 == 1 or step == first)
            if step == first:
                after_first_step(time.monotonic() - began)
            if step == STEPS:
                break
    run.wait()


def die_within(steps):
    """Saves are most of a step, so most kills land in one."""

    def arm(step_s):
        delay = min(step_s, 0.03) * steps
        threading.Timer(delay, os.kill, [os.getpid(), signal.SIGKILL]).start()

    return arm


train(folder / "steady")
moments = random.Random(0)
while True:
    arm = die_within(moments.uniform(0, 2))
    if not (child := os.fork()):
        train(folder / "killed", arm)
        os._exit(0)
    if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
        sys.exit(status)
    print("killed", flush=True)
