"""A U-Net that segments an image into two classes."""

from itertools import pairwise

import torch
from torch import nn

# The width at each level, and the image's side.
SIZES = {"full": ((64, 128, 256, 512, 1024), 256), "tiny": ((8, 16), 32)}


def double_conv(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(outputs, outputs, 3, padding=1),
        nn.ReLU(),
    )


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        rising = list(pairwise(reversed(widths)))
        self.down = nn.ModuleList(double_conv(*pair) for pair in pairwise((3, *widths)))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(*pair, 2, stride=2) for pair in rising)
        self.up = nn.ModuleList(double_conv(2 * width, width) for _, width in rising)
        self.classify = nn.Conv2d(widths[0], 2, 1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        skips: list[torch.Tensor] = []
        for level in self.down:
            skips.append(level(nn.functional.max_pool2d(skips[-1], 2) if skips else image))
        features = skips.pop()
        for enlarge, level in zip(self.enlarge, self.up, strict=True):
            features = level(torch.cat([skips.pop(), enlarge(features)], dim=1))
        logits: torch.Tensor = self.classify(features)
        return logits


def build(scale: str) -> nn.Module:
    return UNet(SIZES[scale][0])


def example_inputs(batch_size: int, scale: str) -> tuple[torch.Tensor]:
    side = SIZES[scale][1]
    return (torch.rand(batch_size, 3, side, side),)


def loss(logits: torch.Tensor) -> torch.Tensor:
    batch, _, height, width = logits.shape
    right_half = torch.arange(width, device=logits.device) >= width // 2
    return nn.functional.cross_entropy(logits, right_half.long().expand(batch, height, width))
