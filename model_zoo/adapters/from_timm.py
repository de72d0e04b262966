"""`timm:<name>`: any of timm's image classifiers, on images of the size that it was made for."""

from typing import Any

import timm
import torch


def build(params: dict[str, Any], pretrained: bool) -> torch.nn.Module:
    model: torch.nn.Module = timm.create_model(params["name"], pretrained=pretrained)
    return model


def example_inputs(batch_size: int, params: dict[str, Any]) -> tuple[torch.Tensor]:
    with torch.device("meta"):
        shape = timm.create_model(params["name"]).pretrained_cfg["input_size"]
    return (torch.randn(batch_size, *shape),)
