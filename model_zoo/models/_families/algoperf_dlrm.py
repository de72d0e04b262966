"""DLRM-small: 26 categorical features hashed into one table, and their pairwise products."""

from typing import Any

import torch
from torch import nn

COUNTS = 13
CATEGORIES = 26


def tower(inputs: int, widths: list[int]) -> nn.Sequential:
    layers = nn.Sequential()
    for width in widths:
        layers.extend([nn.Linear(inputs, width), nn.ReLU()])
        inputs = width
    return layers


class ClickModel(nn.Module):
    upper: torch.Tensor

    def __init__(self, rows: int, bottom: list[int], top: list[int]) -> None:
        super().__init__()
        width = bottom[-1]
        self.table = nn.Parameter(torch.empty(rows, width).normal_(std=width**-0.5))
        self.register_buffer("upper", torch.triu_indices(CATEGORIES + 1, CATEGORIES + 1, 1))
        self.bottom = tower(COUNTS, bottom)
        self.top = tower(width + self.upper.shape[1], top).append(nn.Linear(top[-1], 1))

    def forward(
        self, counts: torch.Tensor, categories: torch.Tensor, clicked: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        dense = self.bottom(counts.log1p())
        sparse = nn.functional.embedding(categories % len(self.table), self.table)
        vectors = torch.cat([dense[:, None], sparse], dim=1)
        products = (vectors @ vectors.mT)[:, self.upper[0], self.upper[1]]
        return self.top(torch.cat([dense, products], dim=1))[:, 0], clicked


def build(scale: str, params: dict[str, Any]) -> nn.Module:
    return ClickModel(**params[scale])


def example_inputs(batch_size: int) -> tuple[torch.Tensor, ...]:
    counts = torch.randint(100, (batch_size, COUNTS)).float()
    return counts, torch.randint(2**31, (batch_size, CATEGORIES)), torch.rand(batch_size) < 0.25


def loss(output: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
    logits, clicked = output
    return nn.functional.binary_cross_entropy_with_logits(logits, clicked.to(logits.dtype))
