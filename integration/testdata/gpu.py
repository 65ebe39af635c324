"""Known work for the last GPU, which is never made the current device. It prints one line of JSON about it."""

import json
import sys
import threading

import torch

index = torch.cuda.device_count() - 1
if index < 0:
    sys.exit("PyTorch sees no GPU")
device = torch.device("cuda", index)
facts = {"uuid": f"GPU-{torch.cuda.get_device_properties(index).uuid}"}


def load():
    """Keeps the GPU busy with a GiB in use, until standard input closes."""
    matrices = torch.randn(16, 4096, 4096, device=device)
    closed = threading.Thread(target=sys.stdin.read)
    closed.start()
    print(json.dumps(facts), flush=True)
    while closed.is_alive():
        for matrix in matrices:
            torch.mm(matrix, matrix)
        torch.cuda.synchronize(device)


def spin(cycles):
    """The host goes on at once, so only the GPU's own clock shows this."""
    with torch.cuda.device(device):
        torch.cuda._sleep(cycles)


def milliseconds_of(cycles):
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    stream = torch.cuda.current_stream(device)
    start.record(stream)
    spin(cycles)
    end.record(stream)
    end.synchronize()
    return start.elapsed_time(end)


def train():
    cycles = 100_000_000
    # The first few bring the GPU's clock up to speed.
    facts["delay_ms"] = [milliseconds_of(cycles) for _ in range(20)][-1]
    model = torch.nn.Linear(8, 8).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for x in torch.utils.data.DataLoader(torch.randn(160, 8, device=device), batch_size=4):
        spin(cycles)
        model(x).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.cuda.synchronize(device)
    facts["other_contexts"] = [other for other in range(index) if torch._C._cuda_hasPrimaryContext(other)]
    print(json.dumps(facts), flush=True)


{"load": load, "train": train}[sys.argv[1]]()
