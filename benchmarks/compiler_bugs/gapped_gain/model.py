"""pytorch#198102: a write through windows with gaps between them zeroes the gaps."""

import torch
from torch import nn

KIND = "mutation"
FLAGS = ""


class PilotBoost(nn.Module):
    """Scores a frame, and then doubles its pilot samples in place for the next stage."""

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(16, 4)

    def forward(self, x):
        scores = self.head(x)
        x.unfold(1, 2, 4).mul_(2.0)
        return scores


def build():
    return PilotBoost()


def example_inputs(batch_size):
    return (torch.randn(batch_size, 16),)


@torch.no_grad()
def evidence(compiled):
    model, (frame,) = build(), example_inputs(4)
    compiled(model)(frame)
    return frame
