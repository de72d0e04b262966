"""Spreads a model over the ranks, as a script of its own would: by DDP, FSDP2 or a tensor plan."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import is_dataclass, replace
from functools import partial
from types import CodeType
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel, fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.experimental import implicit_replication
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from ..errors import Skip
from ..model.loaded_model import LoadedModel
from ..model.model_code import ModelCode
from ..protocol import Spec
from ..state.tensors import map_tensors, tensors_in
from . import tensor_parallel

_LISTS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)
_SHOWN = "the model's own output"


def arrangement_of(module: nn.Module) -> str | None:
    """Says how the model's own code has spread it, as far as that shows."""
    for kind, classes in (
        ("ddp", DistributedDataParallel),
        ("fsdp", (FSDPModule, FullyShardedDataParallel)),
    ):
        if any(isinstance(part, classes) for part in module.modules()):
            return kind
    return "tp" if any(isinstance(one, DTensor) for one in module.parameters()) else None


def is_ours_to_arrange(loaded: LoadedModel) -> bool:
    asked, found = loaded.spec.parallel, arrangement_of(loaded.module)
    if found and asked not in ("own", found):
        raise Skip(f"the model's own code spreads it by {found}, not {asked}: give --multiprocess")
    return asked != "own" and not found


def arranged(loaded: LoadedModel, code: ModelCode) -> LoadedModel:
    spec, module = loaded.spec, loaded.module
    if is_ours_to_arrange(loaded):
        give_lazy_parameters_a_size(loaded)
        if spec.parallel == "ddp":
            # A program reaches into the module, and without gradients has no use for the wrapper.
            module = (
                module if loaded.program else _showing_outputs(_replicated, module, spec.training)
            )
        else:
            mesh = init_device_mesh(spec.device, (dist.get_world_size(),))
            if spec.parallel == "fsdp":
                shard = partial(_sharded, mesh=mesh, spec=spec)
                module = _showing_outputs(shard, module, spec.training)
            else:
                module = tensor_parallel.split(module, mesh, code.hook("tensor_parallel", spec))
    if {isinstance(one, DTensor) for one in module.parameters()} == {True, False}:
        _let_optimizers_mix_tensors()
    if arrangement_of(module) not in ("ddp", "fsdp"):
        module.register_forward_hook(tensor_parallel.wait_for_outputs)
    return replace(loaded, module=module)


def give_lazy_parameters_a_size(loaded: LoadedModel) -> None:
    if any(map(nn.parameter.is_lazy, loaded.module.parameters())):
        args, kwargs = map_tensors(torch.clone, (loaded.args, loaded.kwargs))
        replace(loaded, args=args, kwargs=kwargs).forward()


def bucket_bytes(module: nn.Module) -> int:
    """DDP keeps room for a copy of every gradient, out of Python's sight."""
    wrappers = (one for one in module.modules() if isinstance(one, DistributedDataParallel))
    return sum(one.nbytes for part in wrappers for one in part.parameters() if one.requires_grad)


def _replicated(module: nn.Module) -> nn.Module:
    if not any(one.requires_grad for one in module.parameters()):
        # DDP refuses it, and would have nothing to do.
        return module
    # As upstream's: whether a step uses every parameter cannot be known before it runs.
    return DistributedDataParallel(module, find_unused_parameters=True)


def _sharded(module: nn.Module, mesh: Any, spec: Spec) -> nn.Module:
    if not [*module.parameters()]:
        raise Skip("the model has no parameter to shard")
    # FSDP takes none of these. They stay whole on each rank.
    whole: set[Any] = {p for p in module.parameters() if not (p.dim() and p.is_contiguous())}
    tables = (one for one in module.modules() if isinstance(one, nn.Embedding | nn.EmbeddingBag))
    whole |= {table.weight for table in tables if table.sparse}
    for parameter in (one for one in whole if one.requires_grad):
        parameter.register_post_accumulate_grad_hook(_average_gradient)
    blocks = [*_blocks(module, _uses(module))]
    if spec.backend != "eager":
        _begin_graphs_inside([*blocks, module])
    for block in blocks:
        fully_shard(block, mesh=mesh, ignored_params=whole)
    # By default the root stays gathered for the backward pass, which in inference is for ever.
    at_once = None if spec.training else True
    fully_shard(module, mesh=mesh, ignored_params=whole, reshard_after_forward=at_once)
    return module


def _begin_graphs_inside(units: list[nn.Module]) -> None:
    """FSDP's hooks break the graph, and dynamo begins none in torch's own code, as a Sequential's.

    Dynamo also goes by code: units that are alike share a graph, and the others do not recompile.
    """
    codes: dict[object, CodeType] = {}

    def around(unit: nn.Module, inner: Callable[..., Any]) -> Callable[..., Any]:
        def forward(*args: Any, **kwargs: Any) -> Any:
            return inner(*args, **kwargs)

        kind = (*map(type, unit.modules()), *(one.shape for one in unit.parameters()))
        own = forward.__code__.replace(co_name=f"unit_{len(codes)}")
        forward.__code__ = codes.setdefault(kind, own)
        return forward

    for unit in units:
        unit.forward = around(unit, unit.forward)


def _average_gradient(parameter: torch.Tensor) -> None:
    assert parameter.grad is not None
    dist.all_reduce(parameter.grad.div_(dist.get_world_size()))


def _uses(module: nn.Module) -> Counter[int]:
    return Counter(id(one) for _, one in module.named_parameters(remove_duplicate=False))


def _blocks(module: nn.Module, all_uses: Counter[int]) -> Iterator[nn.Module]:
    """Finds the outermost members of lists that have parts, and share no parameter."""
    for child in module.children():
        uses = _uses(child)
        is_called = not isinstance(child, nn.ModuleList | nn.ModuleDict)
        is_apart = bool(uses) and all(all_uses[key] == count for key, count in uses.items())
        if isinstance(module, _LISTS) and is_called and is_apart and [*child.children()]:
            yield child
        else:
            yield from _blocks(child, all_uses)


def _showing_outputs(
    wrap: Callable[[nn.Module], nn.Module], module: nn.Module, training: bool
) -> nn.Module:
    """Both wrappers begin the backward pass at the output, and look into no object of a model's."""

    def show(_module: nn.Module, _inputs: Any, output: Any) -> Any:
        if isinstance(output, torch.Tensor | tuple | list | dict) or is_dataclass(output):
            return output
        output = list(output) if isinstance(output, Iterator) else output
        return {_SHOWN: output, "tensors": tensors_in(output)}

    def hide(_module: nn.Module, _inputs: Any, output: Any) -> Any:
        return output[_SHOWN] if type(output) is dict and _SHOWN in output else output

    if not training:
        return wrap(module)
    module.register_forward_hook(show)
    (wrapped := wrap(module)).register_forward_hook(hide)
    return wrapped


def _let_optimizers_mix_tensors() -> None:
    """On a card, they update sharded and whole parameters in one call."""
    during_step = ExitStack()
    register_optimizer_step_pre_hook(lambda *_: during_step.enter_context(implicit_replication()))
    register_optimizer_step_post_hook(lambda *_: during_step.close())
