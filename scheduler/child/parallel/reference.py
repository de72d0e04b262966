"""What one process gives for the ranks' batches, which is what the ranks must give together."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from ..accuracy.closeness import Values, check_related
from ..accuracy.draws import Draws
from ..errors import describe_error
from ..model.loaded_model import LoadedModel
from ..model.model_state import ModelState, identical
from ..state.snapshot import Snapshot
from ..state.tensors import map_tensors, named_tensors
from .batches import seed_anew_for

# Keeps float16 gradients from vanishing.
_FLOAT16_SCALE = 128.0


@dataclass(frozen=True)
class Reference:
    """Eager's values, and the same in float64 where they can be had."""

    name: str
    eager: Values
    wide: Values | None = None
    why_not_wide: str | None = None

    def only(self, *kinds: str) -> "Reference":
        wide = None if self.wide is None else of_kinds(self.wide, *kinds)
        return Reference(self.name, of_kinds(self.eager, *kinds), wide, self.why_not_wide)

    def with_outputs_of(self, alone: "Reference") -> "Reference":
        outputs, rest = alone.only("output"), self.only("loss", "gradient")
        wide = None if outputs.wide is None or rest.wide is None else outputs.wide | rest.wide
        why_not = outputs.why_not_wide or rest.why_not_wide
        return Reference(self.name, outputs.eager | rest.eager, wide, why_not)


def of_kinds(values: Values, *kinds: str) -> Values:
    return {name: value for name, value in values.items() if name.startswith(kinds)}


def on_one_batch(loaded: LoadedModel, rank: int, name: str = "one process") -> Reference:
    """With that rank's random numbers. It leaves the model as it was."""
    state, narrow, drawn = ModelState(loaded), Draws(), Draws()
    try:
        with narrow:
            eager = _step(loaded, loaded.module, rank)
        state.begin_run(in_float64=True)
        try:
            with drawn:
                wide = _step(loaded, loaded.module, rank, in_float64=True)
            check_related(wide, eager)
        except Exception as error:
            return Reference(name, eager, why_not_wide=describe_error(error))
        # On other random numbers, eager's "error" would let anything pass.
        if not drawn.same_as(narrow):
            return Reference(name, eager, why_not_wide="it draws other random numbers in float64")
        return Reference(name, eager, wide)
    finally:
        state.begin_run()


def in_turn(batches: Iterable[LoadedModel]) -> Reference:
    """The mean loss and gradients. It adds them as it goes, since each is as large as the model."""
    sums: tuple[dict[str, Any], dict[str, Any]] = {}, {}
    count, why_not = 0, None
    for rank, loaded in enumerate(batches):
        one = on_one_batch(loaded, rank).only("loss", "gradient")
        count, why_not = count + 1, why_not or one.why_not_wide
        for total, values in zip(sums, (one.eager, one.wide or {}), strict=True):
            for key in [*values]:
                total[key] = total.get(key, 0) + values.pop(key)
    eager, wide = ({key: total.pop(key) / count for key in [*total]} for total in sums)
    return Reference("one process, batches in turn", eager, None if why_not else wide, why_not)


def take_steps(
    loaded: LoadedModel, forward: Callable[..., Any], rank: int, calls: int
) -> list[Values]:
    """Each from the same buffers. What a call repeats of the first is kept once."""
    buffers = Snapshot([one for one in loaded.module.buffers() if type(one) is torch.Tensor])
    results: list[Any] = []
    for _ in range(calls):
        results.append(_step(loaded, forward, rank))
        buffers.restore()
        first, last = results[0], results[-1]
        for name in first.keys() & last.keys():
            if first[name].dtype == last[name].dtype and identical(first[name], last[name]):
                last[name] = first[name]
    return results


def _step(
    loaded: LoadedModel, forward: Callable[..., Any], rank: int, in_float64: bool = False
) -> Values:
    """Its outputs, loss and gradients, each whole."""
    args, kwargs = map_tensors(torch.clone, (loaded.args, loaded.kwargs))
    seed_anew_for(rank)
    with nullcontext() if in_float64 else loaded.autocast():
        output = forward(*args, **kwargs)
        output = list(output) if isinstance(output, Iterator) else output
        loss = loaded.loss(output) if loaded.spec.training else None
    values: Values = {name: _whole(one) for name, one in named_tensors(output, "output")}
    if loss is not None:
        values["loss"] = _whole(loss)
        scale = _FLOAT16_SCALE if loaded.spec.amp_dtype == "float16" else 1.0
        (loss * scale).backward()
        for name, parameter in without_wrapper(loaded.module).named_parameters():
            if parameter.grad is not None:
                values[f"gradient of {name}"] = _whole(parameter.grad) / scale
            parameter.grad = None
    return values


def without_wrapper(module: torch.nn.Module) -> torch.nn.Module:
    """So that its parameters have the names that they had before DDP."""
    is_wrapper = isinstance(module, torch.nn.parallel.DistributedDataParallel)
    return module.get_submodule("module") if is_wrapper else module


def _whole(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach()
    tensor = tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
    return tensor.to_dense().to("cpu").clone()
