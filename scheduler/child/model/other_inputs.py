"""Other values for a model's inputs, made so that they stay as valid as the examples."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

# Keeps signs, order and ranges such as that of a probability.
_SHRINK = 0.75
# About what some optimizer steps do, so that a graph which keeps its first weights shows.
_TRAINED_WEIGHTS = 31 / 32


@dataclass(frozen=True)
class Vary:
    """How one call differs from the examples."""

    # It is given each tensor with its number among the inputs.
    inputs: Callable[[int, torch.Tensor], torch.Tensor]
    # Only in training. It works value by value.
    weights: Callable[[torch.Tensor], torch.Tensor] | None = None


def ways_to_vary(batch_size: int, with_weights: bool = True) -> list[Vary]:
    """The boldest change comes first, and the others are for a model that refuses it."""
    weights = (lambda tensor: tensor * _TRAINED_WEIGHTS) if with_weights else None
    bold = partial(moved_round, batch_size)
    return [Vary(bold, weights), Vary(lambda _, tensor: _shrunk(tensor), weights)]


def _shrunk(tensor: torch.Tensor) -> torch.Tensor:
    if not (tensor.is_floating_point() or tensor.is_complex()) or tensor.itemsize == 1:
        return tensor
    return tensor * _SHRINK


def moved_round(batch_size: int, _number: int, tensor: torch.Tensor, by: int = 1) -> torch.Tensor:
    """Each sample takes the place of the next. With no batch, each position does."""
    if tensor.is_floating_point() and not tensor.any():
        return torch.linspace(0, 0.5, tensor.numel()).reshape(tensor.shape)
    if tensor.numel() < 2:
        return _shrunk(tensor)
    batch = [k for k, size in enumerate(tensor.shape) if size == batch_size > 1]
    if not (tensor.is_floating_point() or tensor.is_complex()):
        # Offsets and lengths must stay sorted. And a GPU does not survive an index out of range.
        steps = tensor.long().diff() if tensor.dim() == 1 else None
        is_sorted = steps is not None and ((steps >= 0).all() or (steps <= 0).all())
        if is_sorted or (tensor.device.type != "cpu" and len(batch) != 1):
            return tensor
    longest = max(range(tensor.dim()), key=tensor.size)
    moved = tensor.roll(by, batch[0] if batch else longest)
    if torch.equal(moved, tensor) and tensor.device.type == "cpu":
        moved = tensor.roll(by, longest)
    return _shrunk(moved)
