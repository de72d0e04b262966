"""pytorch#198364: `copysign` of a transposed tensor is contiguous, where eager keeps its layout."""

import torch
from torch import nn

KIND = "layout"
FLAGS = ""


class SignedMagnitude(nn.Module):
    """Predicts magnitudes, channels first, and gives them known signs."""

    def __init__(self):
        super().__init__()
        self.magnitude = nn.Linear(16, 6)

    def forward(self, x, signs):
        return torch.copysign(self.magnitude(x).mT, signs)


def build():
    return SignedMagnitude()


def example_inputs(batch_size):
    return torch.randn(batch_size, 8, 16), torch.randn(batch_size, 6, 8)


@torch.no_grad()
def evidence(compiled):
    return compiled(build())(*example_inputs(4)).stride()
