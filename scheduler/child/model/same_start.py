"""Gives a model the weights and inputs that it had in another process.

A seed is not enough, since another release of a library may draw its numbers in another order.
"""

from collections.abc import Mapping
from pathlib import Path

import torch

from ..errors import CaseFailure
from .loaded_model import LoadedModel
from .model_state import ModelState, identical, is_plain

Tensors = Mapping[str, torch.Tensor]


def keep(state: ModelState, file: Path) -> None:
    torch.save({name: state.untouched(one) for name, one in _held(state).items()}, file)


def adopt(loaded: LoadedModel, file: Path, everything: bool = False) -> dict[str, str]:
    """Returns the other process's name for each tensor that has a counterpart there."""
    own, kept = _held(ModelState(loaded)), torch.load(file, weights_only=True, mmap=True)
    pairs: dict[str, str] = {}
    for kind in ("parameter", "input", "buffer", "attribute"):
        pairs |= counterparts(_of_kind(own, kind), _of_kind(kept, kind))
    if lone := [name for name in _of_kind(kept, "input") if name not in pairs.values()]:
        raise CaseFailure(f"{lone[0]} is absent here, or has another shape")
    # One that only has more precision here is the same number, and its rounding is to be seen.
    unlike = [name for name in pairs if not identical(kept[pairs[name]], own[name].detach())]
    # If the seed gave the same weights, any other tensor that differs was computed differently.
    everything |= any(name.startswith("parameter") for name in unlike)
    for name in unlike:
        if everything or name.startswith("input"):
            tensor, values = own[name], kept[pairs[name]]
            if 0 in tensor.stride():
                tensor.data = values.to(tensor, copy=True)
            else:
                tensor.data.copy_(values)
    return pairs


def counterparts(own: Tensors, other: Tensors) -> dict[str, str]:
    """Tensors of one shape are paired by name, and those that were renamed by their order."""
    pairs = {name: name for name in own if name in other and own[name].shape == other[name].shape}
    free = [name for name in other if name not in own]
    for name in (name for name in own if name not in other):
        if match := next((one for one in free if other[one].shape == own[name].shape), None):
            pairs[name] = match
            free.remove(match)
    return pairs


def _held(state: ModelState) -> dict[str, torch.Tensor]:
    named = state.named()
    return {name: one for name, one in named if isinstance(one, torch.Tensor) and is_plain(one)}


def _of_kind(tensors: Tensors, kind: str) -> dict[str, torch.Tensor]:
    return {name: tensor for name, tensor in tensors.items() if name.startswith(kind)}
