"""pytorch#198270: after an indexed write, an in-place sum with the flipped tensor reads its own
results.
"""

import torch
from torch import nn

KIND = "mutation"
FLAGS = ""


class MirroredTable(nn.Module):
    """Adds its features to some rows of a table, which it keeps symmetric."""

    def __init__(self):
        super().__init__()
        self.encode = nn.Linear(16, 8)
        self.register_buffer("table", torch.randn(10, 8))

    def forward(self, x, rows):
        h = self.encode(x)
        self.table.index_add_(0, rows, h)
        self.table.add_(self.table.flip(0)).mul_(0.5)
        return h.tanh()


def build():
    return MirroredTable()


def example_inputs(batch_size):
    return torch.randn(batch_size, 16), torch.randint(10, (batch_size,))


@torch.no_grad()
def evidence(compiled):
    model = build()
    compiled(model)(*example_inputs(4))
    return model.table
