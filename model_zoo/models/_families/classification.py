"""What every image classifier shares: its images, its loss and its seeded batch norms."""

import torch
from torch import nn

from .batch_norms import calibrated

TINY_CLASSES = 10
TINY_SIDE = 32
FULL_SIDE = 224


def image_side(scale: str) -> int:
    return TINY_SIDE if scale == "tiny" else FULL_SIDE


def example_inputs(batch_size: int, scale: str) -> tuple[torch.Tensor]:
    return (torch.randn(batch_size, 3, image_side(scale), image_side(scale)),)


def loss(logits: torch.Tensor) -> torch.Tensor:
    classes = logits.shape[1]
    return nn.functional.cross_entropy(
        logits, torch.arange(len(logits), device=logits.device) % classes
    )


def ready(classifier: nn.Module, scale: str) -> nn.Module:
    # Some norms follow a global pool, and see just one value for each image.
    return calibrated(classifier, *example_inputs(4, scale))
