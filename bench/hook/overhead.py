"""Measures what the hook adds to a training step of 100 ms, beside torch.profiler.

The step is DDP on one rank, with 200 parameters and a data loader. Its tensors are tiny and it sleeps for the rest
of its time, so that microseconds show; what either tool costs depends on the number of calls. Steps with and without
each tool take turns in one process, since processes differ by more than the hook costs.
"""

from __future__ import annotations

import os
import pathlib
import statistics
import sys
import tempfile
import threading
import time
from typing import Callable

import torch

sys.path.insert(0, str(pathlib.Path(__file__).parents[2] / "python"))
import gputally
from gputally import _state

STEPS = 300


def background_seconds() -> float:
    """The hook's threads hold the interpreter too, so their time counts."""
    ours = [thread.ident for thread in threading.enumerate() if thread.name == "gputally" and thread.ident]
    return sum(time.clock_gettime(time.pthread_getcpuclockid(ident)) for ident in ours)


def measure(folder: str) -> None:
    os.environ.update(GPUTALLY_OUT=folder, GPUTALLY_SERVER="", GLOO_SOCKET_IFNAME="lo")
    gputally.install()
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/store", rank=0, world_size=1)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(100))))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
    batches = iter(torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.ones(1 << 16, 4)), batch_size=2))
    timeline = _state.timeline

    def step(*, hooked: bool = False) -> float:
        _state.timeline, _state.broken = (timeline, False) if hooked else (None, True)
        began = time.perf_counter()
        model(next(batches)[0]).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        length = time.perf_counter() - began
        _state.broken = False
        time.sleep(max(0, 0.1 - length))
        return length

    def profiled() -> float:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]):
            return step()

    began = background_seconds()
    for _ in range(STEPS):
        step(hooked=True)
    background = (background_seconds() - began) / STEPS
    recorded = sum(path.read_text().count('"step_ms"') for path in pathlib.Path(folder).glob("*.jsonl"))
    if recorded < STEPS - 5:
        sys.exit(f"the hook recorded only {recorded} steps")
    tools: dict[str, Callable[[], float]] = {"nothing": step, "hook": lambda: step(hooked=True), "torch.profiler": profiled}
    for name, other in tools.items():
        extra = background if name == "hook" else 0
        added = statistics.median(other() - step() for _ in range(STEPS)) + extra
        print(f"{name:15} {added * 1e6:+6.0f} us ({extra * 1e6:.0f} in the background), {added * 1e3:+5.2f}% of a step")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(scratch)
    _state.broken = True  # its folder is gone
