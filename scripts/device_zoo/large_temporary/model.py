"""Holds 64 MiB between two matrix products, which no compiler fuses."""

import torch


def build() -> torch.nn.Module:
    wide, narrow = torch.nn.Linear(8, 4096, bias=False), torch.nn.Linear(4096, 8, bias=False)
    return torch.nn.Sequential(wide, narrow)


def example_inputs(batch_size: int) -> tuple[torch.Tensor]:
    return (torch.randn(batch_size, 4096 // batch_size, 8),)
