"""A model for a zoo, and also a torchrun script that trains it: `PARALLEL STORE`.

For each line of its input, the script takes a few steps, and prints the last one's milliseconds.
"""

import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn

DEFAULT_TRAIN_BSIZE, LENGTH, WIDTH, STEPS = 8, 64, 256, 2


def build() -> nn.Module:
    layer = nn.TransformerEncoderLayer
    return nn.Sequential(*(layer(WIDTH, 4, 1024, dropout=0.0, batch_first=True) for _ in range(2)))


def example_inputs(batch_size: int) -> torch.Tensor:
    return torch.randn(batch_size, LENGTH, WIDTH)


def main(parallel: str, store: str) -> None:
    from torch.distributed.fsdp import fully_shard

    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
    dist.init_process_group("gloo", store, rank=rank, world_size=size)
    model, batch = build(), example_inputs(DEFAULT_TRAIN_BSIZE)
    if parallel == "ddp":
        model = nn.parallel.DistributedDataParallel(model)
    else:
        for part in (*model, model):
            fully_shard(part)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    while True:
        goes_on = torch.tensor(int(rank == 0 and bool(sys.stdin.readline())))
        dist.broadcast(goes_on, 0)
        if not goes_on:
            break
        for _ in range(STEPS):
            started = time.perf_counter()
            model(batch).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        if rank == 0:
            print((time.perf_counter() - started) * 1000, flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
