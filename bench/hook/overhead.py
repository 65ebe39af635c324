"""Measures what the hook adds to a training step, beside torch.profiler.

The step is DDP on one rank with 200 parameters and a data loader. Its tensors are tiny, so that a difference of
microseconds shows; what either tool costs depends on the number of calls, and not on the tensors' size.
"""

from __future__ import annotations

import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Callable

ROUNDS, STEPS = 120, 20
MODES = ("plain", "plain again", "hook", "torch.profiler")


def work(mode: str, folder: str) -> None:
    """Runs some steps for each line of input, and prints how long each took."""
    os.environ.update(GPUTALLY_OUT=folder, GPUTALLY_SERVER="", GLOO_SOCKET_IFNAME="lo")
    sys.path.insert(0, str(pathlib.Path(__file__).parents[2] / "python"))
    import gputally
    import torch

    if mode == "hook":
        gputally.install()
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/{os.getpid()}", rank=0, world_size=1)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(100))))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
    batches = iter(torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.ones(1 << 16, 4)), batch_size=2))

    def steps(after: Callable[[], None]) -> float:
        began = time.perf_counter()
        for _ in range(STEPS):
            model(next(batches)[0]).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            after()
        return (time.perf_counter() - began) / STEPS

    for _ in sys.stdin:
        if mode == "torch.profiler":
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
                length = steps(profiler.step)
        else:
            length = steps(lambda: None)
        print(length, flush=True)
    # Other threads hold the interpreter too, so their time counts.
    print(background_seconds(), flush=True)


def background_seconds() -> float:
    import threading

    ours = [thread.ident for thread in threading.enumerate() if thread.name == "gputally" and thread.ident]
    return sum(time.clock_gettime(time.pthread_getcpuclockid(ident)) for ident in ours)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        pipe = subprocess.PIPE
        workers = [
            subprocess.Popen([sys.executable, __file__, mode, folder], stdin=pipe, stdout=pipe, text=True, bufsize=1)
            for mode in MODES
        ]

        def ask(worker: subprocess.Popen[str]) -> float:
            assert worker.stdin and worker.stdout
            worker.stdin.write("\n")
            return float(worker.stdout.readline())

        rounds = [[ask(worker) for worker in workers] for _ in range(ROUNDS)]
        for i, (mode, worker) in enumerate(zip(MODES, workers)):
            background = float(worker.communicate()[0]) / (ROUNDS * STEPS)
            added = statistics.median(lengths[i] - lengths[0] for lengths in rounds) + background
            length = statistics.median(lengths[i] for lengths in rounds)
            print(f"{mode:15} {length * 1e3:6.2f} ms a step, {added * 1e6:+7.0f} us, {added * 1e3:+6.2f}% of a step of 100 ms")
        lines = sum(path.read_text().count('"step_ms"') for path in pathlib.Path(folder).glob("*.jsonl"))
        if lines != ROUNDS * STEPS:
            sys.exit(f"the hook recorded {lines} steps")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        work(*sys.argv[1:])
    else:
        main()
