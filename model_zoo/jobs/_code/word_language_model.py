"""Word language models: two layers of LSTM or Transformer, trained by clipped SGD."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from . import datasets

_WIDTHS = {"full": 200, "tiny": 32}
_LAYERS, _HEADS, _DROPOUT = 2, 2, 0.2
_WINDOW = 35
_CLIP = 0.25


class Lstm(nn.Module):
    learning_rate = 20.0

    def __init__(self, words: int, width: int) -> None:
        super().__init__()
        self.embed, self.drop = nn.Embedding(words, width), nn.Dropout(_DROPOUT)
        self.layers = nn.LSTM(width, width, _LAYERS, dropout=_DROPOUT)
        self.predict = nn.Linear(width, words)
        self.state: list[torch.Tensor] | None = None

    def forward(self, tokens: torch.Tensor) -> Any:
        states, last = self.layers(self.drop(self.embed(tokens)), self.state)
        # The text goes on in the next window, but the gradient stops here.
        self.state = [tensor.detach() for tensor in last]
        return self.predict(self.drop(states))


class Transformer(nn.Module):
    learning_rate = 5.0

    def __init__(self, words: int, width: int) -> None:
        super().__init__()
        self.embed, self.positions = nn.Embedding(words, width), nn.Embedding(_WINDOW, width)
        layer = nn.TransformerEncoderLayer(width, _HEADS, width, _DROPOUT)
        self.layers = nn.TransformerEncoder(layer, _LAYERS, enable_nested_tensor=False)
        self.predict = nn.Linear(width, words)

    def forward(self, tokens: torch.Tensor) -> Any:
        mask = nn.Transformer.generate_square_subsequent_mask(len(tokens), tokens.device)
        states = self.embed(tokens) + self.positions.weight[: len(tokens), None]
        return self.predict(self.layers(states, mask, is_causal=True))


def build_job(
    batch_size: int, device: str, scale: str, data_dir: str | None, params: dict[str, Any]
) -> tuple[Callable[[], float], str]:
    text = datasets.text(data_dir, scale)
    length = len(text.tokens) // batch_size
    if length < 2:
        raise ValueError(f"{len(text.tokens)} words are too few for batches of {batch_size}")
    columns = text.tokens[: length * batch_size].view(batch_size, -1).t().contiguous().to(device)
    network = Lstm if params["network"] == "lstm" else Transformer
    model = network(text.words, _WIDTHS[scale]).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=network.learning_rate)

    def epoch() -> float:
        losses = []
        windows = zip(columns[:-1].split(_WINDOW), columns[1:].split(_WINDOW), strict=True)
        for tokens, following in windows:
            loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), following.flatten())
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), _CLIP)
            optimizer.step()
            losses.append(loss.detach())
        return torch.stack(losses).mean().item()

    return epoch, text.name
