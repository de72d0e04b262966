"""Generates from a cache that it writes to in place, as the manual's example does."""

from collections.abc import Callable

import torch

Half = Callable[[torch.Tensor], torch.Tensor]


def build() -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Embedding(100, 32), torch.nn.Linear(32, 100))


def example_inputs(batch_size: int, prompt_tokens: int | None) -> torch.Tensor:
    return torch.randint(100, (batch_size, prompt_tokens or 16))


def generator(model: torch.nn.Sequential, batch_size: int) -> tuple[Half, Half]:
    embed, head = model
    cache = head.weight.new_zeros(batch_size, 32)
    torch._dynamo.mark_static_address(cache)

    def prefill(prompt: torch.Tensor) -> torch.Tensor:
        return head(cache.copy_(embed(prompt).mean(1)))

    def decode(token: torch.Tensor) -> torch.Tensor:
        return head(cache.add_(embed(token[:, 0])))

    return prefill, decode
