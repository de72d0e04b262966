"""pytorch#194558: a negative padding before a linear layer fails to compile."""

import torch
from torch import nn
from torch.nn import functional

KIND = "error"
FLAGS = ""


class Crop(nn.Module):
    """Pads or crops its features to the width of the head."""

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(12, 4)

    def forward(self, x):
        return self.head(
            functional.pad(functional.layer_norm(x, (16,)), (0, 12 - x.shape[1], 0, 0))
        )


def build():
    return Crop()


def example_inputs(batch_size):
    return (torch.randn(batch_size, 16),)


@torch.no_grad()
def evidence(compiled):
    return compiled(build())(*example_inputs(4))
