"""An 18-layer residual image classifier."""

import torch
from torch import nn

# Stage widths, blocks in each stage, image side, classes.
SIZES = {"full": ((64, 128, 256, 512), 2, 224, 1000), "tiny": ((16,), 1, 32, 10)}


def conv_norm(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = 1 if inputs == outputs else 2
        self.body = nn.Sequential(
            conv_norm(inputs, outputs, 3, stride), nn.ReLU(), conv_norm(outputs, outputs, 3, 1)
        )
        self.shortcut = nn.Identity() if stride == 1 else conv_norm(inputs, outputs, 1, stride)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.body(features) + self.shortcut(features))


def build(scale: str) -> nn.Module:
    widths, depth, _, classes = SIZES[scale]
    channels = [widths[0], *(width for width in widths for _ in range(depth))]
    return nn.Sequential(
        conv_norm(3, widths[0], 7, 2),
        nn.ReLU(),
        nn.MaxPool2d(3, stride=2, padding=1),
        *map(Residual, channels, channels[1:]),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(widths[-1], classes),
    )


def example_inputs(batch_size: int, scale: str) -> tuple[torch.Tensor]:
    side = SIZES[scale][2]
    return (torch.randn(batch_size, 3, side, side),)


def loss(logits: torch.Tensor) -> torch.Tensor:
    labels = torch.arange(len(logits), device=logits.device) % logits.shape[1]
    return nn.functional.cross_entropy(logits, labels)
