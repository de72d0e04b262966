"""ResNet v1.5: bottleneck blocks that stride in their 3x3 convolution."""

from typing import Any

import torch
from torch import nn

from .classification import example_inputs, loss, ready

__all__ = ["build", "example_inputs", "loss"]

EXPANSION = 4


def normed(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> list[nn.Module]:
    return [
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
    ]


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, narrow: int, stride: int) -> None:
        super().__init__()
        outputs = EXPANSION * narrow
        self.branch = nn.Sequential(
            *normed(inputs, narrow),
            nn.ReLU(),
            *normed(narrow, narrow, 3, stride),
            nn.ReLU(),
            *normed(narrow, outputs),
        )
        self.skip = nn.Sequential(*normed(inputs, outputs, 1, stride) if inputs != outputs else [])

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.skip(maps) + self.branch(maps))


def build(scale: str, params: dict[str, Any]) -> nn.Module:
    size = params[scale]
    channels = size["width"]
    network = nn.Sequential(*normed(3, channels, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
    for stage, blocks in enumerate(size["blocks"]):
        narrow = size["width"] * 2**stage
        for block in range(blocks):
            network.append(Bottleneck(channels, narrow, stride=2 if stage and not block else 1))
            channels = EXPANSION * narrow
    network.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, size["classes"])])
    return ready(network, scale)
