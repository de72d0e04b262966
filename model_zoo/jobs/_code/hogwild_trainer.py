"""One of Hogwild's processes."""

from multiprocessing.connection import Connection

import torch

from . import datasets, mnist


def serve(
    pipe: Connection,
    model: torch.nn.Module,
    share: datasets.Digits,
    batch_size: int,
    rank: int,
    threads: int,
) -> None:
    torch.manual_seed(rank)
    torch.set_num_threads(threads)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.5)
    pipe.send("ready")
    while pipe.recv() == "train":
        pipe.send(mnist.train_on(model, optimizer, share, batch_size))
