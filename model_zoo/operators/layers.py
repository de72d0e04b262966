"""Matrix products, convolutions, norms, pooling and attention."""

from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from .common import Call, hooks, random


def matmul(m: int, n: int, k: int, trans_a: bool, trans_b: bool, **dtype: Any) -> Call:
    def laid_out(rows: int, columns: int, by_row: bool) -> torch.Tensor:
        return random(rows, columns, **dtype) if by_row else random(columns, rows, **dtype).t()

    return torch.matmul, [laid_out(m, n, trans_a), laid_out(n, k, trans_b)]


def bmm(b: int, m: int, n: int, k: int, dtype: torch.dtype) -> Call:
    return torch.bmm, [random(b, m, k, dtype=dtype), random(b, k, n, dtype=dtype)]


def addmm(m: int, n: int, k: int) -> Call:
    return torch.addmm, [random(m, k), random(m, n), random(n, k)]


def linear(n: int, **features: int) -> Call:
    return nn.Linear(features["in"], features["out"]), [random(n, features["in"])]


def conv1d(ic: int, oc: int, kernel: int, stride: int, n: int, **length: int) -> Call:
    return nn.Conv1d(ic, oc, kernel, stride), [random(n, ic, length["l"])]


def _conv2d(kind: type[nn.Conv2d | nn.ConvTranspose2d], **config: Any) -> Call:
    inputs, outputs, kernel, stride = (config[key] for key in ("ic", "oc", "kernel", "stride"))
    layer = kind(inputs, outputs, kernel, stride, config["pad"], groups=config["g"])
    shape = [config[key] for key in ("n", "ic", "h", "w")]
    return layer, [random(*shape, channels_last=config.get("channels_last", False))]


conv2d = partial(_conv2d, nn.Conv2d)
conv_transpose2d = partial(_conv2d, nn.ConvTranspose2d)


class _BatchNorm(nn.Module):
    """It ignores train() and eval(), since an operator's mode means forward or backward."""

    def __init__(self, channels: int, use_batch: bool) -> None:
        super().__init__()
        self.use_batch = use_batch
        self.mean, self.variance = nn.Buffer(random(channels)), nn.Buffer(random(channels))
        self.weight, self.bias = nn.Buffer(random(channels)), nn.Buffer(random(channels))

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return functional.batch_norm(
            values, self.mean, self.variance, self.weight, self.bias, self.use_batch
        )


def batch_norm(m: int, n: int, k: int, training: bool, cudnn: bool) -> Call:
    torch.backends.cudnn.enabled = cudnn
    return _BatchNorm(n, training), [random(m, n, k)]


def layer_norm(dims: tuple[int, ...], dtype: torch.dtype = torch.float32) -> Call:
    return nn.LayerNorm(list(dims[1:]), dtype=dtype), [random(*dims, dtype=dtype)]


def rms_norm(dims: tuple[int, ...], dtype: torch.dtype = torch.float32) -> Call:
    return nn.RMSNorm(dims[-1], dtype=dtype), [random(*dims, dtype=dtype)]


def group_norm(dims: tuple[int, ...], num_groups: int) -> Call:
    return nn.GroupNorm(num_groups, dims[1]), [random(*dims)]


def instance_norm(dims: tuple[int, ...]) -> Call:
    return functional.instance_norm, [random(*dims)]


def _pool(kind: Any, kernel: list[int], stride: list[int], **config: Any) -> Call:
    shape = [config.pop(dimension) for dimension in "nchw"]
    return kind(tuple(kernel), tuple(stride)), [random(*shape, **config)]


max_pool2d, avg_pool2d = partial(_pool, nn.MaxPool2d), partial(_pool, nn.AvgPool2d)


def attention(b: int, heads: int, length: int, d: int, causal: bool, dtype: torch.dtype) -> Call:
    function = partial(functional.scaled_dot_product_attention, is_causal=causal)
    return function, [random(b, heads, length, d, dtype=dtype) for _ in "qkv"]


build, example_inputs = hooks(globals())
