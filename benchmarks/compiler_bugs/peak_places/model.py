"""pytorch#197434: adaptive max pooling gives wrong indices for a transposed input."""

import torch
from torch import nn
from torch.nn import functional

KIND = "values"
FLAGS = ""


class Peaks(nn.Module):
    """The height and place of the peak in each quarter of a spectrogram, time first."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.rand(3, 1, 1))

    def forward(self, x):
        peaks, places = functional.adaptive_max_pool2d(x.mT, 2, return_indices=True)
        return peaks * self.gain, places


def build():
    return Peaks()


def example_inputs(batch_size):
    return (torch.randn(batch_size, 3, 12, 12),)


@torch.no_grad()
def evidence(compiled):
    return compiled(build())(*example_inputs(4))
