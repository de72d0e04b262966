"""pytorch#196468: attention with its softmax over another axis is fused into one over the keys."""

import torch
from torch import nn

KIND = "values"
FLAGS = ""


class SlotAttention(nn.Module):
    """Attention within each view of a scene, in which the views compete."""

    def __init__(self):
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(16, 8) for _ in range(3))
        self.dropout = nn.Dropout(0.1)

    def forward(self, x):
        scores = self.query(x) @ self.key(x).transpose(-2, -1) / 8**0.5
        return self.dropout(scores.softmax(1)) @ self.value(x)


def build():
    return SlotAttention()


def example_inputs(batch_size):
    return (torch.randn(batch_size, 3, 6, 16),)


@torch.no_grad()
def evidence(compiled):
    return compiled(build().eval())(*example_inputs(4))
