"""A Conformer speech recogniser: attention and convolution between two half-step MLPs."""

from typing import Any

import torch
from torch import nn

from .layers import DROPOUT, Attention, feed_forward, sinusoids
from .speech import SUBSAMPLING, FrameNorm, Subsampler, example_inputs, loss

__all__ = ["build", "example_inputs", "loss"]

KERNEL = 5


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.before, self.after = (
            feed_forward(width, 4 * width, nn.SiLU(), DROPOUT) for _ in range(2)
        )
        self.attention = Attention(width, heads, DROPOUT, query_gain=True)
        self.gate = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GLU())
        self.depthwise = nn.Conv1d(
            width, width, KERNEL, padding=KERNEL // 2, groups=width, bias=False
        )
        self.pointwise = nn.Sequential(
            FrameNorm(width), nn.SiLU(), nn.Linear(width, width), nn.Dropout(DROPOUT)
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, states: torch.Tensor, spoken: torch.Tensor) -> torch.Tensor:
        states = states + self.before(states) / 2
        states = states + self.attention(states, spoken)
        gated = self.gate(states) * spoken[..., None]
        states = states + self.pointwise(self.depthwise(gated.mT).mT)
        output: torch.Tensor = self.norm(states + self.after(states) / 2)
        return output


class Conformer(nn.Module):
    positions: torch.Tensor

    def __init__(
        self, frames: int, mel_bins: int, vocabulary: int, width: int, heads: int, depth: int
    ) -> None:
        super().__init__()
        self.subsample = Subsampler(mel_bins, width)
        self.register_buffer("positions", sinusoids(torch.arange(frames // SUBSAMPLING), width))
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(depth))
        self.decode = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocabulary))

    def forward(
        self, frames: torch.Tensor, spoken: torch.Tensor, pieces: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        states = self.subsample(frames) + self.positions
        for block in self.blocks:
            states = block(states, spoken)
        return self.decode(states), spoken, pieces


def build(scale: str, params: dict[str, Any]) -> nn.Module:
    return Conformer(**params[scale])
