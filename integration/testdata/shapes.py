"""Training loops of many shapes, which know nothing of gputally. The first argument names one."""

import time

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from workload import PAUSE, Paced, args, batches, finish, pace, rank, world


def learn(model, optimizer, x):
    model(x).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up = torch.nn.Linear(8, 8)
        self.down = torch.nn.Linear(8, 8)

    def forward(self, x):
        return self.down(self.up(x).relu())


def split_block(mesh):
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    return parallelize_module(Block(), mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})


def train_block(block, forward):
    def model(x):
        pace()
        return forward(x)

    optimizer = torch.optim.AdamW(block.parameters())
    for x in batches(30):
        learn(model, optimizer, x)
    return block


def tensor():
    block = split_block(dist.device_mesh.init_device_mesh("cpu", (world,)))
    return train_block(block, block)


def compiled():
    block = split_block(dist.device_mesh.init_device_mesh("cpu", (world,)))
    return train_block(block, torch.compile(block, backend="aot_eager"))


def mesh():
    from torch.distributed.fsdp import fully_shard

    grid = dist.device_mesh.init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
    block = split_block(grid["tensor"])
    fully_shard(block, mesh=grid["data"])
    return train_block(block, block)


def pipeline(last_stage=1.0):
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    layer = Paced(0.04 * (last_stage if rank == world - 1 else 1))
    optimizer = torch.optim.SGD(layer.parameters(), 0.01)
    schedule = Schedule1F1B(PipelineStage(layer, rank, world, torch.device("cpu")), 4, loss_fn=torch.nn.functional.mse_loss)
    for _ in range(20):
        x = torch.randn(8, 8)
        if rank == 0:
            schedule.step(x)
        else:
            schedule.step(target=x if rank == world - 1 else None)
        optimizer.step()
        optimizer.zero_grad()
    return layer


def unequal():
    return pipeline(last_stage=1.6)


def handmade():
    """A pipeline of plain sends and receives, whose last stage has more work."""
    is_last = rank == world - 1
    layer = Paced(0.08 if is_last else 0.05)
    optimizer = torch.optim.SGD(layer.parameters(), 0.01)
    for _ in range(25):
        x = torch.randn(4, 8)
        if rank > 0:
            dist.recv(x, rank - 1)
        y = layer(x.requires_grad_())
        gradient = torch.ones(4, 8)
        if not is_last:
            dist.send(y.detach(), rank + 1)
            dist.recv(gradient, rank + 1)
        y.backward(gradient)
        if rank > 0:
            dist.send(x.grad, rank - 1)
        optimizer.step()
        optimizer.zero_grad()
    return layer


def frozen():
    """A frozen encoder, and a teacher whose parameters nobody froze, are put in eval() in every step."""
    from torch.distributed.fsdp import fully_shard

    teacher = torch.nn.Linear(8, 8)
    model = torch.nn.Sequential(torch.nn.Linear(8, 8).requires_grad_(False), Paced(), torch.nn.Linear(8, 8))
    for part in (model[1], model[2], model):
        fully_shard(part)
    optimizer = torch.optim.AdamW(p for p in model.parameters() if p.requires_grad)
    for x in batches(30):
        model.train()
        model[0].eval()
        teacher.eval()
        learn(model, optimizer, teacher(x).detach())
    return model


def replicate(layer):
    return DistributedDataParallel(layer), torch.optim.AdamW(layer.parameters())


def pauses():
    """Rank 0 uploads a checkpoint, then does work of its own behind a barrier, and all upload at the end."""
    layer = Paced()
    model, optimizer = replicate(layer)
    for step, x in enumerate(batches(25)):
        learn(model, optimizer, x)
        if step == 8 and rank == 0:
            torch.save(layer.state_dict(), f"{args.folder}/checkpoint.pt")
            time.sleep(PAUSE)
        if step == 16:
            time.sleep(PAUSE if rank == 0 else 0)
            dist.barrier()
    time.sleep(PAUSE)
    return layer


def rollouts():
    layer = Paced()
    model, optimizer = replicate(layer)
    for turn in range(2):
        with torch.no_grad():
            for _ in range(turn * PAUSE * 10):
                layer(torch.randn(1, 8))
        for _ in range(12):
            learn(model, optimizer, torch.randn(4, 8))
    return layer


def stall():
    """Rank 1 stands still for no reason that shows, and then goes on."""
    layer = Paced()
    model, optimizer = replicate(layer)
    for step, x in enumerate(batches(25)):
        time.sleep(PAUSE if step == 15 and rank == 1 else 0)
        learn(model, optimizer, x)
    return layer


def logs():
    layer = Paced(0.05)
    model, optimizer = replicate(layer)
    for step, x in enumerate(batches(75)):
        learn(model, optimizer, x)
        time.sleep(0.25 if rank == 0 and step % 10 == 9 else 0)
    return layer


def evaluates():
    """Ten forward passes of training are followed by three of evaluation. It can resume from its end."""
    layer = Paced()
    model, optimizer = replicate(layer)
    if args.resume:
        optimizer.load_state_dict(torch.load(f"{args.folder}/optimizer.pt"))
    for _ in range(2):
        model.train()
        for x in batches(10):
            learn(model, optimizer, x)
        model.eval()
        with torch.no_grad():
            total = sum(layer(x).sum() for x in batches(3))
        dist.all_reduce(total)
    if rank == 0:
        torch.save(optimizer.state_dict(), f"{args.folder}/optimizer.pt")
    return layer


dist.init_process_group("gloo")
torch.manual_seed(0)
finish(globals()[args.shape]())
