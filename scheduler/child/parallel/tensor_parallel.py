"""Tensor parallelism, by a model's hook or by the plan that a transformers model carries."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.tensor import DTensor, Replicate
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from .. import private
from ..errors import CaseFailure, Skip
from ..state.tensors import tensors_in

_GATHERED = partial(ColwiseParallel, output_layouts=Replicate())
_FROM_WHOLE = partial(RowwiseParallel, input_layouts=Replicate())
# By the words of transformers, which differ between its releases.
_STYLES: dict[str, Callable[[], Any]] = {
    "colwise": ColwiseParallel,
    "rowwise": RowwiseParallel,
    **dict.fromkeys(("colwise_gather_output", "colwise_rep"), _GATHERED),
    **dict.fromkeys(("rowwise_split_input", "rowwise_rep", "embedding_rowwise"), _FROM_WHOLE),
}
# Whole on each rank, but applied to that rank's heads alone.
_SUMS_GRADIENTS = "replicated_with_grad_allreduce"
_MUST_DIVIDE = ("num_attention_heads", "num_key_value_heads", "intermediate_size")


def split(module: nn.Module, mesh: Any, hook: Callable[..., Any] | None) -> nn.Module:
    if hook:
        return _by_hook(module, mesh, hook)
    if not (planned := [*_with_a_plan(module)]):
        raise Skip(
            "the model has no plan for tensor parallelism: it is no transformers model that has "
            "one, and its code defines no tensor_parallel(model, mesh)"
        )
    for model in planned:
        _by_own_plan(model, mesh)
    return module


def wait_for_outputs(_module: nn.Module, _inputs: Any, output: Any) -> None:
    """A collective ends only when its result is used, so the last would be off the clock."""
    if torch.compiler.is_compiling() or not private.PENDING_TENSOR.exists():
        return
    pending = private.PENDING_TENSOR.get()
    # Under it, `to_local` gives the very tensor, and adds nothing to the graph.
    with torch.no_grad():
        for tensor in tensors_in(output):
            local = tensor.to_local() if isinstance(tensor, DTensor) else tensor
            if isinstance(local, pending):
                local.trigger_wait()


def _by_hook(module: nn.Module, mesh: Any, hook: Callable[..., Any]) -> nn.Module:
    whole = sum(one.numel() for one in module.parameters())
    made = hook(module, mesh)
    if isinstance(made, Mapping):
        made = parallelize_module(module, mesh, dict(made))
    if made is not None and made is not module:
        raise CaseFailure(
            "tensor_parallel() should return a plan, or else change the model in place, but it "
            f"returned another {type(made).__name__}"
        )
    parts = (one.to_local() if isinstance(one, DTensor) else one for one in module.parameters())
    if mesh.size() > 1 and sum(one.numel() for one in parts) >= whole:
        raise CaseFailure("tensor_parallel() split no parameter: each rank has the whole model")
    return module


def _with_a_plan(module: nn.Module) -> Iterator[nn.Module]:
    if isinstance(plan := getattr(module, "_tp_plan", None), dict) and plan:
        yield module
    else:
        for child in module.children():
            yield from _with_a_plan(child)


def _by_own_plan(model: Any, mesh: Any) -> None:
    name, size = type(model).__name__, mesh.size()
    if unknown := sorted({*model._tp_plan.values()} - {*_STYLES, _SUMS_GRADIENTS}):
        raise Skip(
            f"the plan of {name} has the style {unknown[0]}, which torch has not: "
            "define tensor_parallel(model, mesh)"
        )
    config = model.config.get_text_config()
    for key in _MUST_DIVIDE:
        if isinstance(count := getattr(config, key, None), int) and count % size:
            raise Skip(f"{name} has {key} {count}, which {size} ranks cannot share evenly")
    owners = defaultdict(list)
    for path, parameter in model.named_parameters(remove_duplicate=False):
        owners[parameter].append(path.rpartition(".")[::2])
    styles = {
        path: style
        for path, _ in model.named_modules()
        for pattern, style in model._tp_plan.items()
        if fnmatchcase(path, pattern)
    }
    tied = [places for places in owners.values() if len(places) > 1]
    # A weight that is tied to one outside the plan stays whole, as that one does.
    whole = {path for one in tied if any(p not in styles for p, _ in one) for path, _ in one}
    for path in sorted(styles.keys() - whole):
        part = model.get_submodule(path)
        if styles[path] != _SUMS_GRADIENTS:
            parallelize_module(part, mesh, _STYLES[styles[path]]())
            continue
        for parameter in (one for one in part.parameters() if one.requires_grad):
            parameter.register_post_accumulate_grad_hook(_sum_gradient)
    for (first, first_name), *others in tied:
        for path, attribute in others:
            shared = getattr(model.get_submodule(first), first_name)
            setattr(model.get_submodule(path), attribute, shared)


def _sum_gradient(parameter: torch.Tensor) -> None:
    assert parameter.grad is not None
    dist.all_reduce(parameter.grad)
