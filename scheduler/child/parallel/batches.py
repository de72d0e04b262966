"""Gives each rank a batch of its own."""

import copy
import random
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import torch

from ..model import input_sets
from ..model.loaded_model import LoadedModel, seed_everything
from ..model.model_code import ModelCode
from ..protocol import Spec
from ..state.tensors import map_tensors
from ..workloads import programs
from .arrangement import arrangement_of

_DATA_HOOKS = ("example_inputs", "example_targets")


def seed_for(rank: int) -> None:
    """Rank 0 draws what a case on one device does."""
    seed = torch.initial_seed() + rank
    if rank:
        torch.manual_seed(seed)
        random.seed(seed)
        if numpy := sys.modules.get("numpy"):
            numpy.random.seed(seed % 2**32)


def seed_anew_for(rank: int) -> None:
    seed_everything()
    seed_for(rank)


class Batches:
    """The model is built once, from the same seed on every rank."""

    def __init__(self, code: ModelCode, spec: Spec) -> None:
        self._code, self._spec = code, spec
        self._module = cache(code.required_hook("build", spec))

    @property
    def are_different(self) -> bool:
        """If not, all the ranks work on one batch together, or the model's code decides."""
        return (arrangement_of(self._module()) or self._spec.parallel) in ("ddp", "fsdp")

    def loaded_for(self, rank: int) -> LoadedModel:
        def hook(name: str, spec: Spec) -> Callable[..., Any] | None:
            found = self._code.hook(name, spec)

            def seeded(*arguments: Any) -> Any:
                assert found is not None
                seed_for(rank if self.are_different else 0)
                return found(*arguments)

            if found and name in _DATA_HOOKS:
                return seeded
            return self._module if name == "build" else found

        code = copy.copy(self._code)
        vars(code)["hook"] = hook
        return programs.build(code, self._spec)

    def made_different(self, rank: int, size: int) -> LoadedModel:
        """A check needs ranks to differ, so inputs that no seed changes are changed here."""
        loaded = self.loaded_for(rank)
        if not (rank and self.are_different) or id_of(loaded) != id_of(self.loaded_for(0)):
            return loaded
        data = map_tensors(lambda one: _changed(one, rank, size), (loaded.args, loaded.kwargs))
        return replace(loaded, args=data[0], kwargs=data[1])


def id_of(loaded: LoadedModel) -> str:
    plain = (one for one in loaded.inputs if type(one) is torch.Tensor and not one.is_nested)
    return input_sets.checksum([one.to_dense() for one in plain])


def _changed(tensor: torch.Tensor, rank: int, size: int) -> torch.Tensor:
    """It keeps signs and ranges, and leaves offsets and lengths, which have one dimension."""
    if tensor.is_floating_point() or tensor.is_complex():
        return tensor * (1 - rank / size / 2)
    return tensor.roll(rank, -1) if tensor.dim() > 1 else tensor
