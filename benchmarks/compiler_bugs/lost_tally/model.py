"""pytorch#197896: a method of an object made during the call loses its writes to a captured
dict.
"""

import torch
from torch import nn

KIND = "state"
FLAGS = ""


def new_meter():
    tally = {"calls": 0}

    class Meter:
        def tick(self):
            tally["calls"] += 1

    return Meter, tally


class WarmUp(nn.Module):
    """Fades its output in over the first four calls."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(16, 8)
        self.meter, self.tally = new_meter()

    def forward(self, x):
        gain = min(1.0, (self.tally["calls"] + 1) / 4)
        self.meter().tick()
        return self.layer(x) * gain


def build():
    return WarmUp()


def example_inputs(batch_size):
    return (torch.randn(batch_size, 16),)


@torch.no_grad()
def evidence(compiled):
    model = compiled(build())
    return [model(*example_inputs(4)) for _ in range(3)]
