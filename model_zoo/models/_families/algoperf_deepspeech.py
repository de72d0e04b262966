"""A DeepSpeech recogniser: residual bidirectional LSTMs, then residual dense layers.

Dynamo does not trace nn.LSTM, so those layers run in eager between the compiled parts.
"""

from typing import Any

import torch
from torch import nn

from .layers import DROPOUT
from .speech import FrameNorm, Subsampler, example_inputs, loss

__all__ = ["build", "example_inputs", "loss"]


class Recurrent(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = FrameNorm(width)
        self.lstm = nn.LSTM(width, width // 2, batch_first=True, bidirectional=True)

    def forward(self, states: torch.Tensor, spoken: torch.Tensor) -> torch.Tensor:
        branch: torch.Tensor = self.lstm(self.norm(states) * spoken[..., None])[0]
        return states + branch


class Head(nn.Module):
    def __init__(self, width: int, depth: int, vocabulary: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(FrameNorm(width), nn.Linear(width, width), nn.ReLU(), nn.Dropout(DROPOUT))
            for _ in range(depth)
        )
        self.decode = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocabulary))

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        for branch in self.branches:
            states = states + branch(states)
        logits: torch.Tensor = self.decode(states)
        return logits


class DeepSpeech(nn.Module):
    def __init__(self, size: dict[str, int]) -> None:
        super().__init__()
        width = size["width"]
        self.subsample = Subsampler(size["mel_bins"], width)
        self.recurrent = nn.ModuleList(Recurrent(width) for _ in range(size["lstm_layers"]))
        self.head = Head(width, size["dense_layers"], size["vocabulary"])

    def forward(
        self, frames: torch.Tensor, spoken: torch.Tensor, pieces: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        states = self.subsample(frames)
        for layer in self.recurrent:
            states = layer(states, spoken)
        return self.head(states), spoken, pieces


def build(scale: str, params: dict[str, Any]) -> nn.Module:
    return DeepSpeech(params[scale])
