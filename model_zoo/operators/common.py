"""Turns a point of a grid into a module and its inputs.

An operator's function takes the point's values, and returns what to call and its tensors.
"""

import ast
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

Call = tuple[Callable[..., Any], list[torch.Tensor]]


class Function(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.function(*tensors)


def hooks(functions: Mapping[str, Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Returns the `build` and `example_inputs` hooks for a file of operator functions."""

    def call_for(params: dict[str, Any]) -> Call:
        values = {key.lower(): _value(value) for key, value in params["config"].items()}
        call: Call = functions[params["function"]](**values)
        return call

    def build(params: dict[str, Any]) -> nn.Module:
        function = call_for(params)[0]
        return function if isinstance(function, nn.Module) else Function(function)

    def example_inputs(batch_size: int, params: dict[str, Any]) -> list[torch.Tensor]:
        tensors = call_for(params)[1]
        for number, tensor in enumerate(tensors, start=1):
            if params.get("gradient") in ("all", number) and tensor.is_floating_point():
                tensor.requires_grad_()
        return tensors

    return build, example_inputs


def _value(value: Any) -> Any:
    """A grid writes dtypes and tuples as they appear in a case's name."""
    if isinstance(value, str) and value.startswith("torch."):
        return getattr(torch, value.removeprefix("torch."))
    return ast.literal_eval(value) if isinstance(value, str) and value[0] in "([" else value


def random(
    *shape: int, dtype: torch.dtype = torch.float32, channels_last: bool = False
) -> torch.Tensor:
    """No value is zero, so an operator may divide by it."""
    tensor = torch.rand(shape) + 0.5 if dtype.is_floating_point else torch.randint(1, 9, shape)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return tensor.to(dtype).contiguous(memory_format=layout)
