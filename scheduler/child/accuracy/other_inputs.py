"""Other values for a model's inputs, made so that they stay as valid as the examples."""

from functools import partial

import torch

from ..model.model_state import Vary

# Keeps signs, order and ranges such as that of a probability.
_SHRINK = 0.75


def ways_to_vary(batch_size: int) -> list[Vary]:
    """The boldest change comes first, and the others are for a model that refuses it."""
    return [partial(_moved_round, batch_size), _shrunk]


def _shrunk(tensor: torch.Tensor) -> torch.Tensor:
    if not (tensor.is_floating_point() or tensor.is_complex()) or tensor.itemsize == 1:
        return tensor
    return tensor * _SHRINK


def _moved_round(batch_size: int, tensor: torch.Tensor) -> torch.Tensor:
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
    moved = tensor.roll(1, batch[0] if batch else longest)
    if torch.equal(moved, tensor) and tensor.device.type == "cpu":
        moved = tensor.roll(1, longest)
    return _shrunk(moved)
