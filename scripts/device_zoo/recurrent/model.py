"""On a card its products are cuDNN's, and so in TF32."""

import torch


def build() -> torch.nn.Module:
    return torch.nn.LSTM(64, 64, batch_first=True)


def example_inputs(batch_size: int) -> tuple[torch.Tensor]:
    return (torch.randn(batch_size, 16, 64),)
