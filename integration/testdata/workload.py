"""What the training scripts share: their flags, their pace and their faults. Sleeps stand for work."""

import argparse
import hashlib
import os
import time

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("shape")
parser.add_argument("--slow", action="store_true", help="rank 1 takes half as long again in forward")
parser.add_argument("--stop", type=int, default=0, help="rank 1 stops in this forward pass")
parser.add_argument("--resume", action="store_true")
parser.add_argument("--folder", default=".", help="for checkpoints, and a digest of each rank's weights")
args = parser.parse_args()
rank = int(os.environ.get("RANK", "0"))
world = int(os.environ.get("WORLD_SIZE", "1"))
# Longer than the limit for hangs that the tests set.
PAUSE = 6
passes = 0


def stuck_here():
    time.sleep(3600)


def pace(seconds=0.1):
    global passes
    passes += 1
    if rank == 1 and passes == args.stop:
        stuck_here()
    time.sleep(seconds * (1.5 if rank == 1 and args.slow else 1))


class Paced(torch.nn.Linear):
    def __init__(self, seconds=0.1):
        super().__init__(8, 8)
        self.seconds = seconds

    def forward(self, x):
        pace(self.seconds)
        return super().forward(x)


def batches(count):
    return torch.utils.data.DataLoader(torch.randn(4 * count, 8), batch_size=4)


def finish(model):
    digest = hashlib.sha256()
    for parameter in model.parameters():
        local = parameter.to_local() if hasattr(parameter, "to_local") else parameter
        digest.update(local.detach().numpy().tobytes())
    with open(f"{args.folder}/weights.{rank}", "w") as file:
        file.write(digest.hexdigest())
    if dist.is_initialized():
        dist.barrier()
        dist.destroy_process_group()
        # PyTorch aborts if Gloo's threads are still freeing the last collective when Python ends.
        time.sleep(0.5)
