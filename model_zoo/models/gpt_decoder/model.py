"""A causal, pre-norm transformer language model with tied embeddings."""

import torch
from torch import nn

# Vocabulary, width, heads, layers, sequence length.
SIZES = {"full": (50_304, 768, 12, 12, 512), "tiny": (512, 64, 4, 1, 64)}


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU(approximate="tanh"),
            nn.Linear(4 * width, width),
        )

    def forward(self, stream: torch.Tensor) -> torch.Tensor:
        parts = self.project(stream).chunk(3, dim=-1)
        query, key, value = (p.unflatten(-1, (self.heads, -1)).transpose(1, 2) for p in parts)
        heads = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        stream = stream + self.merge(heads.transpose(1, 2).flatten(2))
        output: torch.Tensor = stream + self.mlp(stream)
        return output


class Decoder(nn.Module):
    def __init__(self, vocabulary: int, width: int, heads: int, depth: int, length: int) -> None:
        super().__init__()
        self.embedding = nn.Parameter(0.02 * torch.randn(vocabulary, width))
        self.positions = nn.Parameter(0.01 * torch.randn(length, width))
        self.blocks = nn.Sequential(
            *(Block(width, heads) for _ in range(depth)), nn.LayerNorm(width)
        )

    def forward(self, tokens: torch.Tensor) -> dict[str, torch.Tensor]:
        stream = self.blocks(
            nn.functional.embedding(tokens[:, :-1], self.embedding) + self.positions
        )
        logits = nn.functional.linear(stream, self.embedding)
        if not self.training:
            return {"logits": logits}
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        return {"logits": logits, "loss": loss}


def build(scale: str) -> nn.Module:
    return Decoder(*SIZES[scale])


def example_inputs(batch_size: int, scale: str) -> tuple[torch.Tensor]:
    vocabulary, *_, length = SIZES[scale]
    return (torch.randint(vocabulary, (batch_size, length + 1)),)
