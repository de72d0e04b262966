"""A U-Net with instance norms that reconstructs an MRI slice from an undersampled one."""

from typing import Any

import torch
from torch import nn


def activated(convolution: nn.Conv2d | nn.ConvTranspose2d) -> nn.Module:
    norm = nn.InstanceNorm2d(convolution.out_channels)
    return nn.Sequential(convolution, norm, nn.LeakyReLU(0.2))


def pair(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        *(activated(nn.Conv2d(n, outputs, 3, padding=1, bias=False)) for n in (inputs, outputs))
    )


class Level(nn.Module):
    """One resolution, with all the coarser ones inside it."""

    def __init__(self, inputs: int, width: int, pools: int) -> None:
        super().__init__()
        self.enter = pair(inputs, width)
        self.coarser = nn.Sequential(
            nn.AvgPool2d(2),
            Level(width, 2 * width, pools - 1) if pools > 1 else pair(width, 2 * width),
            activated(nn.ConvTranspose2d(2 * width, width, 2, stride=2, bias=False)),
        )
        self.leave = pair(2 * width, width)

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        maps = self.enter(maps)
        merged: torch.Tensor = self.leave(torch.cat([self.coarser(maps), maps], dim=1))
        return merged


class Reconstructor(nn.Module):
    def __init__(self, width: int, pools: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(Level(1, width, pools), nn.Conv2d(width, 1, 1))

    def forward(self, slices: torch.Tensor, target: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.layers(slices), target


def build(scale: str, params: dict[str, Any]) -> nn.Module:
    return Reconstructor(params[scale]["width"], params[scale]["pools"])


def example_inputs(batch_size: int, scale: str, params: dict[str, Any]) -> tuple[torch.Tensor, ...]:
    target = torch.randn(batch_size, 1, params[scale]["side"], params[scale]["side"])
    return target + torch.randn_like(target), target


def loss(output: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
    return nn.functional.l1_loss(*output)
