"""A pre-norm encoder-decoder for translation, with one embedding for both sides and the output."""

from typing import Any

import torch
from torch import nn

from .layers import DROPOUT, Attention, feed_forward, padding_mask, sinusoids


class Layer(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int, decodes: bool) -> None:
        super().__init__()
        self.attention = Attention(width, heads, DROPOUT, bias=False)
        self.cross = Attention(width, heads, DROPOUT, bias=False) if decodes else None
        self.feed = feed_forward(width, hidden, nn.ReLU(), DROPOUT)

    def forward(
        self, states: torch.Tensor, visible: torch.Tensor, memory: torch.Tensor | None = None
    ) -> torch.Tensor:
        if self.cross is None:
            states = states + self.attention(states, visible)
        else:
            states = states + self.attention(states, causal=True)
            states = states + self.cross(states, visible, memory)
        output: torch.Tensor = states + self.feed(states)
        return output


class Translator(nn.Module):
    positions: torch.Tensor

    def __init__(
        self, vocabulary: int, length: int, width: int, heads: int, hidden: int, depth: int
    ) -> None:
        super().__init__()
        self.words = nn.Embedding(vocabulary, width)
        self.register_buffer("positions", sinusoids(torch.arange(length), width))
        self.encoder, self.decoder = (
            nn.ModuleList(Layer(width, heads, hidden, decodes) for _ in range(depth))
            for decodes in (False, True)
        )
        self.encoder_norm, self.decoder_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(
        self, source: torch.Tensor, visible: torch.Tensor, target: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        memory = self.words(source) + self.positions
        for layer in self.encoder:
            memory = layer(memory, visible)
        memory = self.encoder_norm(memory)
        states = self.words(target[:, :-1]) + self.positions
        for layer in self.decoder:
            states = layer(states, visible, memory)
        states = self.decoder_norm(states) * self.words.embedding_dim**-0.5
        return nn.functional.linear(states, self.words.weight), target[:, 1:].flatten()


def build(scale: str, params: dict[str, Any]) -> nn.Module:
    return Translator(**params[scale])


def example_inputs(batch_size: int, scale: str, params: dict[str, Any]) -> tuple[torch.Tensor, ...]:
    vocabulary, length = params[scale]["vocabulary"], params[scale]["length"]
    source = torch.randint(vocabulary, (batch_size, length))
    target = torch.randint(vocabulary, (batch_size, length + 1))
    return source, padding_mask(batch_size, length), target


def loss(output: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
    logits, following = output
    return nn.functional.cross_entropy(logits.flatten(0, 1), following, label_smoothing=0.1)
