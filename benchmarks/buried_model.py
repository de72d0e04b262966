"""The model in `core.py`, which lies beside a copy of this file, among 50 other layers."""

import core
import torch
from torch import nn

WIDTH, LAYERS = 32, 50
# Such a fault needs the very tensors that the model was given.
ON_ITS_OWN_INPUTS = ("layout", "aliasing", "mutation", "rare values")


class Layer(nn.Module):
    def __init__(self, number: int) -> None:
        super().__init__()
        self.inner = nn.Linear(WIDTH, WIDTH)
        self.act = (nn.ReLU(), nn.Tanh(), nn.LayerNorm(WIDTH))[number % 3]

    def forward(self, h):
        return h + self.act(self.inner(h)) / 4


class Buried(nn.Module):
    def __init__(self, inner: nn.Module, depth: int, feeds: bool) -> None:
        super().__init__()
        self.before = nn.Sequential(*map(Layer, range(depth)))
        self.core, self.feeds = inner, feeds
        self.after = nn.Sequential(*map(Layer, range(depth, LAYERS)))

    def forward(self, h, first, *others):
        h = self.before(h)
        if self.feeds and first.is_floating_point():
            first = first * (1 + h.mean().tanh() / 100)
        found = self.core(first, *others)
        found = found if isinstance(found, tuple) else (found,)
        return self.after(h + found[0].float().mean().tanh()), *found


def build(params: dict) -> nn.Module:
    return Buried(core.build(), params["depth"], core.KIND not in ON_ITS_OWN_INPUTS)


def example_inputs(batch_size: int):
    return torch.randn(batch_size, WIDTH), *core.example_inputs(batch_size)


if hasattr(core, "optimizer"):
    optimizer = core.optimizer
