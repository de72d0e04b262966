"""Raises what a download raises when the hub is down, and reaches no network."""

from email.message import Message
from urllib.error import HTTPError

import torch


def build() -> torch.nn.Module:
    raise HTTPError("weights.pt", 503, "Service Unavailable", Message(), None)


def example_inputs(batch_size: int) -> tuple[torch.Tensor]:
    return (torch.ones(batch_size),)
