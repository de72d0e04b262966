"""pytorch#195320: keys permuted straight into their transposed layout are fused as if they were
not.
"""

import torch
from torch import nn

KIND = "values"
FLAGS = ""


class Attention(nn.Module):
    """Four heads over four tokens."""

    def __init__(self):
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(16, 16) for _ in range(3))

    def forward(self, x):
        heads = (*x.shape[:2], 4, 4)
        query = self.query(x).view(heads).transpose(1, 2)
        key = self.key(x).view(heads).permute(0, 2, 3, 1)
        value = self.value(x).view(heads).transpose(1, 2)
        return ((query @ key) * 0.5).softmax(-1) @ value


def build():
    return Attention()


def example_inputs(batch_size):
    return (torch.randn(batch_size, 4, 16),)


@torch.no_grad()
def evidence(compiled):
    return compiled(build())(*example_inputs(4))
