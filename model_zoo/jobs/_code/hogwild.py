"""MNIST by Hogwild: several processes update the same parameters, with no lock between them."""

import importlib
from collections.abc import Callable
from statistics import fmean
from typing import Any

import torch
import torch.multiprocessing


def build_job(
    batch_size: int, device: str, scale: str, data_dir: str | None, params: dict[str, Any]
) -> tuple[Callable[[], float], str]:
    # By the name under which a spawned process can import it too.
    trainer = importlib.import_module("_code.hogwild_trainer")
    data = trainer.datasets.digits(data_dir, scale)
    model = trainer.mnist.network(scale).to(device).share_memory()
    count = params["processes"]
    threads = max(1, torch.get_num_threads() // count)

    # Spawned, because neither CUDA nor OpenMP survives a fork.
    context = torch.multiprocessing.get_context("spawn")
    pipes = []
    for rank in range(count):
        ours, theirs = context.Pipe()
        share = trainer.datasets.Digits(
            data.name, data.images[rank::count], data.labels[rank::count]
        )
        arguments = (theirs, model, share, batch_size, rank, threads)
        context.Process(target=trainer.serve, args=arguments, daemon=True).start()
        theirs.close()
        pipes.append(ours)
    for pipe in pipes:
        pipe.recv()

    def epoch(shared: torch.nn.Module = model) -> float:
        """It holds on to the model, since shared CUDA memory must outlive its users."""
        for pipe in pipes:
            pipe.send("train")
        return fmean([pipe.recv() for pipe in pipes])

    return epoch, data.name
