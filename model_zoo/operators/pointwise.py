"""Operators that treat each element alone, and reductions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from .common import Call, hooks, random

_QUANTIZED_BITS = 8


def _binary(
    function: Callable[..., Any],
    m: int,
    n: int,
    k: int,
    dtype_one: torch.dtype = torch.float32,
    dtype_two: torch.dtype = torch.float32,
) -> Call:
    return function, [random(m, n, k, dtype=dtype_one), random(m, n, k, dtype=dtype_two)]


def _broadcast(
    function: Callable[..., Any], in_one: list[int], in_two: list[int], dtype: torch.dtype
) -> Call:
    return function, [random(*in_one, dtype=dtype), random(*in_two, dtype=dtype)]


def _arithmetic(function: Callable[..., Any], **config: Any) -> Call:
    return (_broadcast if "in_one" in config else _binary)(function, **config)


add, sub, mul, div = (partial(_arithmetic, f) for f in (torch.add, torch.sub, torch.mul, torch.div))


def _activation(function: Callable[..., Any], **config: Any) -> Call:
    shape = [config.pop(dimension) for dimension in "nchw"]
    return function, [random(*shape, **config) - 1]


gelu = partial(_activation, functional.gelu)
relu = partial(_activation, functional.relu)
softmax = partial(_activation, partial(functional.softmax, dim=1))
log_softmax = partial(_activation, partial(functional.log_softmax, dim=1))


def arange(start: float, end: float, step: float, dtype: torch.dtype) -> Call:
    def count_up(like: torch.Tensor) -> torch.Tensor:
        return torch.arange(start, end, step, dtype=dtype, device=like.device)

    return count_up, [torch.empty(1)]


def total(r: int, v: int, dim: int, contiguous: bool) -> Call:
    shape = (r, v) if dim == 0 else (v, r)
    if contiguous:
        return partial(torch.sum, dim=dim), [random(*shape)]
    # Sliced inside the call, since moving a tensor to a device would close its gaps.
    return lambda wide: wide[::2, ::2].sum(dim), [random(2 * shape[0], 2 * shape[1])]


def topk(shape: tuple[int, ...], k: int, dim: int) -> Call:
    return lambda values: values.topk(k, dim).values, [random(*shape)]


def fake_quantize(n: int, c: int, h: int, w: int, per_channel: bool) -> Call:
    highest, scale = 2**_QUANTIZED_BITS - 1, 2 / 2**_QUANTIZED_BITS
    if not per_channel:
        function = torch.fake_quantize_per_tensor_affine
        return lambda values: function(values, scale, 0, 0, highest), [random(n, c, h, w)]
    return (
        partial(torch.fake_quantize_per_channel_affine, axis=1, quant_min=0, quant_max=highest),
        [random(n, c, h, w), torch.full((c,), scale), torch.zeros(c, dtype=torch.int32)],
    )


build, example_inputs = hooks(globals())
