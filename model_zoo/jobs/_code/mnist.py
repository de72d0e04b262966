"""MNIST: two convolutions and two linear layers, trained by Adadelta."""

from collections.abc import Callable

import torch
from torch import nn

from . import datasets

_WIDTHS = {"full": 32, "tiny": 4}


def network(scale: str) -> nn.Module:
    width, side = _WIDTHS[scale], (datasets.SIDE - 4) // 2
    return nn.Sequential(
        *(nn.Conv2d(1, width, 3), nn.ReLU(), nn.Conv2d(width, 2 * width, 3), nn.ReLU()),
        *(nn.MaxPool2d(2), nn.Dropout(0.25), nn.Flatten()),
        *(nn.Linear(2 * width * side**2, 4 * width), nn.ReLU(), nn.Dropout(0.5)),
        nn.Linear(4 * width, datasets.DIGITS),
    )


def train_on(
    model: nn.Module, optimizer: torch.optim.Optimizer, data: datasets.Digits, batch_size: int
) -> float:
    """Trains for one pass in random order, and returns the mean loss."""
    device = next(model.parameters()).device
    losses = []
    for chosen in torch.randperm(len(data.labels)).split(batch_size):
        images = data.images[chosen].to(device) / 127.5 - 1
        loss = nn.functional.cross_entropy(model(images), data.labels[chosen].to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses).mean().item()


def build_job(
    batch_size: int, device: str, scale: str, data_dir: str | None
) -> tuple[Callable[[], float], str]:
    data, model = datasets.digits(data_dir, scale), network(scale).to(device)
    optimizer = torch.optim.Adadelta(model.parameters())
    return lambda: train_on(model, optimizer, data, batch_size), data.name
