"""diffusers' text-conditioned denoisers.

`params.full` and `params.tiny` are whole configurations, and `params.text_length` is the number of
text tokens for each scale.
"""

from typing import Any

import torch
from diffusers import UNet2DConditionModel
from torch import nn

NOISE_LEVELS = 1000


def build(scale: str, params: dict[str, Any]) -> nn.Module:
    unet: nn.Module = UNet2DConditionModel(**params[scale])
    return unet


def example_inputs(batch_size: int, scale: str, params: dict[str, Any]) -> dict[str, torch.Tensor]:
    config, tokens = params[scale], params["text_length"][scale]
    side = config["sample_size"]
    return {
        "sample": torch.randn(batch_size, config["in_channels"], side, side),
        "timestep": torch.randint(NOISE_LEVELS, (batch_size,)),
        "encoder_hidden_states": torch.randn(batch_size, tokens, config["cross_attention_dim"]),
    }
