"""A DLRM-style click predictor: embedding tables, pairwise dot products and two MLPs."""

from itertools import pairwise

import torch
from torch import nn

DENSE_FEATURES = 13
# Tables, rows in each, the bottom MLP's widths (the last is the embeddings'), the top MLP's.
SIZES = {
    "full": (26, 100_000, (512, 256, 64), (1024, 512, 256)),
    "tiny": (4, 1000, (32, 16), (32,)),
}


def mlp(*widths: int) -> list[nn.Module]:
    return [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]


class Recommender(nn.Module):
    pairs: torch.Tensor

    def __init__(self, tables: int, rows: int, bottom: tuple[int, ...], top: tuple[int, ...]):
        super().__init__()
        self.bottom = nn.Sequential(*mlp(DENSE_FEATURES, *bottom))
        self.tables = nn.ModuleList(nn.Embedding(rows, bottom[-1]) for _ in range(tables))
        for weight in self.tables.parameters():
            nn.init.normal_(weight, std=bottom[-1] ** -0.5)
        first, second = torch.triu_indices(tables + 1, tables + 1, offset=1)
        self.register_buffer("pairs", first * (tables + 1) + second)
        self.top = nn.Sequential(*mlp(bottom[-1] + len(first), *top), nn.Linear(top[-1], 1))

    def forward(self, dense: torch.Tensor, categories: torch.Tensor) -> torch.Tensor:
        summary = self.bottom(dense)
        looked_up = [table(categories[:, index]) for index, table in enumerate(self.tables)]
        features = torch.stack([summary.to(looked_up[0].dtype), *looked_up], dim=1)
        products = (features @ features.transpose(1, 2)).flatten(1).index_select(1, self.pairs)
        logits: torch.Tensor = self.top(torch.cat([summary, products], dim=1))
        return logits.squeeze(1)


def build(scale: str) -> nn.Module:
    return Recommender(*SIZES[scale])


def example_inputs(batch_size: int, scale: str) -> tuple[torch.Tensor, torch.Tensor]:
    tables, rows, *_ = SIZES[scale]
    return torch.rand(batch_size, DENSE_FEATURES), torch.randint(rows, (batch_size, tables))


def loss(logits: torch.Tensor) -> torch.Tensor:
    clicks = torch.arange(len(logits), device=logits.device) % 4 == 0
    return nn.functional.binary_cross_entropy_with_logits(logits, clicks.to(logits.dtype))
