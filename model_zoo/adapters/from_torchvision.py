"""`torchvision:<name>`: its classifiers, and its segmentation, video and detection models."""

from typing import Any

import torch
from torchvision import models

_VIDEO_FRAMES = 16
_UNCROPPED_SIZE = (480, 640)


def _task(name: str) -> str:
    return str(models.get_model_builder(name).__module__.split(".")[2])


def build(params: dict[str, Any], pretrained: bool) -> torch.nn.Module:
    name = params["name"]
    # These would fetch weights for their backbone, even when asked for none.
    backbone = {"weights_backbone": None} if _task(name) in ("detection", "segmentation") else {}
    model: torch.nn.Module = models.get_model(
        name, weights="DEFAULT" if pretrained else None, **backbone
    )
    return model


def example_inputs(batch_size: int, params: dict[str, Any]) -> tuple[Any]:
    name = params["name"]
    crop = getattr(models.get_model_weights(name).DEFAULT.transforms(), "crop_size", None)
    size = (crop * 2)[:2] if crop else _UNCROPPED_SIZE
    frames = [_VIDEO_FRAMES] if _task(name) == "video" else []
    images = torch.rand(batch_size, 3, *frames, *size)
    return (list(images) if _task(name) == "detection" else images,)
