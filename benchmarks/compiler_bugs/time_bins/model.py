"""pytorch#197895: floor division of floats is one too high where the quotient rounds up to a
whole.
"""

import torch
from torch import nn

KIND = "rare values"
FLAGS = ""


class TimeBins(nn.Module):
    """Embeds times, given to the millisecond, by their tenth of a second."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(101, 8)

    def forward(self, x):
        return self.embed((x // 0.1).long())


def build():
    return TimeBins()


def example_inputs(batch_size):
    return (torch.randint(10_000, (batch_size, 8)) / 1000,)


@torch.no_grad()
def evidence(compiled):
    model = compiled(build())
    return [model(*example_inputs(4)) for _ in range(20)]
