"""transformers' Whisper encoders, with a head that classifies the clip."""

from typing import Any

import torch
from torch import nn

from . import classification
from .huggingface import configuration, make_model


def build(scale: str, params: dict[str, Any], pretrained: bool) -> nn.Module:
    model: nn.Module = make_model(scale, params, pretrained)
    return model


def example_inputs(batch_size: int, scale: str, params: dict[str, Any]) -> dict[str, torch.Tensor]:
    config = configuration(scale, params)
    # The second convolution halves the number of frames.
    frames = 2 * config.max_source_positions
    return {"input_features": torch.randn(batch_size, config.num_mel_bins, frames)}


def loss(output: Any) -> torch.Tensor:
    return classification.loss(output.logits)
