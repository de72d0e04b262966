"""A bidirectional, post-norm transformer encoder with a sentence classifier."""

import torch
from torch import nn

# Vocabulary, width, heads, layers, sequence length.
SIZES = {"full": (30_522, 768, 12, 12, 128), "tiny": (512, 64, 4, 1, 32)}


class Layer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.attention_norm, self.feed_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.dropout = nn.Dropout(0.1)

    def forward(self, states: torch.Tensor, visible: torch.Tensor) -> torch.Tensor:
        query, key, value = (
            self.qkv(states).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        )
        attended = nn.functional.scaled_dot_product_attention(query, key, value, visible)
        mixed = self.mix(attended.transpose(1, 2).flatten(2))
        states = self.attention_norm(states + self.dropout(mixed))
        output: torch.Tensor = self.feed_norm(states + self.dropout(self.feed(states)))
        return output


class Encoder(nn.Module):
    def __init__(self, vocabulary: int, width: int, heads: int, depth: int, length: int) -> None:
        super().__init__()
        self.words = nn.Embedding(vocabulary, width)
        self.positions = nn.Parameter(0.02 * torch.randn(length, width))
        self.layers = nn.ModuleList(Layer(width, heads) for _ in range(depth))
        self.classify = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 2))

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        states = self.words(tokens) + self.positions
        for layer in self.layers:
            states = layer(states, mask[:, None, None, :])
        logits: torch.Tensor = self.classify(states[:, 0])
        return logits


def build(scale: str) -> nn.Module:
    return Encoder(*SIZES[scale])


def example_inputs(batch_size: int, scale: str) -> dict[str, torch.Tensor]:
    vocabulary, *_, length = SIZES[scale]
    lengths = torch.randint(length // 2, length + 1, (batch_size, 1))
    tokens = torch.randint(vocabulary, (batch_size, length))
    return {"tokens": tokens, "mask": torch.arange(length) < lengths}


def loss(logits: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(logits, torch.arange(len(logits), device=logits.device) % 2)
