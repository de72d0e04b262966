"""Attention, feed-forward and position layers that several torch-only models share."""

import torch
from torch import nn

DROPOUT = 0.1


def sinusoids(positions: torch.Tensor, width: int) -> torch.Tensor:
    """Returns a fixed code of `width` numbers for each position."""
    angles = positions[:, None] * 10_000 ** -torch.linspace(0, 1, width // 2)
    return torch.cat([angles.sin(), angles.cos()], dim=1)


def feed_forward(width: int, hidden: int, activation: nn.Module, dropout: float) -> nn.Module:
    """A pre-norm branch, to be added to its input."""
    return nn.Sequential(
        nn.LayerNorm(width),
        nn.Linear(width, hidden),
        activation,
        nn.Linear(hidden, width),
        nn.Dropout(dropout),
    )


class Attention(nn.Module):
    """A pre-norm branch, to be added to its input. With no `memory` it attends to that input."""

    def __init__(
        self, width: int, heads: int, dropout: float, bias: bool = True, query_gain: bool = False
    ) -> None:
        super().__init__()
        self.heads = heads
        self.norm, self.dropout = nn.LayerNorm(width), nn.Dropout(dropout)
        self.query, self.output = nn.Linear(width, width, bias), nn.Linear(width, width, bias)
        self.key_value = nn.Linear(width, 2 * width, bias)
        self.gain = nn.Parameter(torch.ones(width // heads)) if query_gain else None

    def forward(
        self,
        states: torch.Tensor,
        visible: torch.Tensor | None = None,
        memory: torch.Tensor | None = None,
        causal: bool = False,
    ) -> torch.Tensor:
        states = self.norm(states)
        keys_values = self.key_value(states if memory is None else memory).chunk(2, dim=-1)
        query, key, value = map(self._by_head, (self.query(states), *keys_values))
        if self.gain is not None:
            query = query * self.gain.to(query.dtype)
        mask = None if visible is None else visible[:, None, None, :]
        mixed = nn.functional.scaled_dot_product_attention(
            query, key, value, mask, is_causal=causal
        )
        branch: torch.Tensor = self.dropout(self.output(mixed.transpose(1, 2).flatten(2)))
        return branch

    def _by_head(self, states: torch.Tensor) -> torch.Tensor:
        return torch.unflatten(states, -1, (self.heads, -1)).transpose(1, 2)


def padding_mask(batch_size: int, length: int) -> torch.Tensor:
    """The mask is true where a sequence is not padding, which is at least half of it."""
    return torch.arange(length) < torch.randint(length // 2, length + 1, (batch_size, 1))
