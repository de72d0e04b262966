"""A vision transformer with fixed 2-D position codes and average pooling."""

from typing import Any

import torch
from torch import nn

from .classification import example_inputs, image_side, loss
from .layers import Attention, feed_forward, sinusoids

__all__ = ["build", "example_inputs", "loss"]


class VisionTransformer(nn.Module):
    positions: torch.Tensor

    def __init__(
        self, side: int, patch: int, width: int, heads: int, depth: int, classes: int
    ) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, patch, stride=patch)
        across = side // patch
        index = torch.arange(across**2)
        codes = [sinusoids(place, width // 2) for place in (index // across, index % across)]
        self.register_buffer("positions", torch.cat(codes, dim=1))
        self.branches = nn.ModuleList()
        for _ in range(depth):
            self.branches.append(Attention(width, heads, dropout=0))
            self.branches.append(feed_forward(width, 4 * width, nn.GELU(), dropout=0))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, classes))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        states = self.patches(images).flatten(2).mT + self.positions
        for branch in self.branches:
            states = states + branch(states)
        logits: torch.Tensor = self.head(self.norm(states).mean(dim=1))
        return logits


def build(scale: str, params: dict[str, Any]) -> nn.Module:
    return VisionTransformer(image_side(scale), **params[scale])
