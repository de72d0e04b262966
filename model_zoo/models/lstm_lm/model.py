"""A word-level LSTM language model.

The cell is written out, because dynamo does not trace nn.LSTM and would leave it all to eager.
"""

import torch
from torch import nn

# Vocabulary, width, layers, sequence length.
SIZES = {"full": (33_278, 650, 2, 35), "tiny": (512, 64, 1, 4)}


class Lstm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.from_input = nn.Linear(width, 4 * width)
        self.from_hidden = nn.Linear(width, 4 * width, bias=False)

    def forward(self, sequence: torch.Tensor) -> torch.Tensor:
        hidden = cell = torch.zeros_like(sequence[:, 0])
        outputs = []
        for gates in self.from_input(sequence).unbind(1):
            write, keep, candidate, read = (gates + self.from_hidden(hidden)).chunk(4, dim=1)
            cell = keep.sigmoid() * cell + write.sigmoid() * candidate.tanh()
            hidden = read.sigmoid() * cell.tanh()
            outputs.append(hidden)
        return torch.stack(outputs, dim=1)


class LanguageModel(nn.Module):
    def __init__(self, vocabulary: int, width: int, depth: int) -> None:
        super().__init__()
        recurrent = (layer for _ in range(depth) for layer in (Lstm(width), nn.Dropout(0.2)))
        self.layers = nn.Sequential(
            nn.Embedding(vocabulary, width), *recurrent, nn.Linear(width, vocabulary)
        )

    def forward(self, words: torch.Tensor, following: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.layers(words).log_softmax(dim=-1), following


def build(scale: str) -> nn.Module:
    return LanguageModel(*SIZES[scale][:3])


def example_inputs(batch_size: int, scale: str) -> tuple[torch.Tensor, torch.Tensor]:
    vocabulary, *_, length = SIZES[scale]
    text = torch.randint(vocabulary, (batch_size, length + 1))
    return text[:, :-1].clone(), text[:, 1:].clone()


def loss(output: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
    log_probabilities, following = output
    return nn.functional.nll_loss(log_probabilities.flatten(0, 1), following.flatten())
