"""pytorch#194547: a sample around a float16 mean comes back as float32."""

import torch
from torch import nn

KIND = "dtype"
FLAGS = ""
# A check makes inductor draw as eager does, and the wrong type then trips one of its assertions.
MAY_RAISE = True


class Policy(nn.Module):
    """Draws actions in half precision."""

    def __init__(self):
        super().__init__()
        self.mean = nn.Linear(16, 4)
        self.log_spread = nn.Parameter(torch.zeros(4))

    def forward(self, x):
        mean = self.mean(x).half()
        return torch.distributions.Normal(mean, self.log_spread.exp(), validate_args=False).sample()


def build():
    return Policy()


def example_inputs(batch_size):
    return (torch.randn(batch_size, 16),)


@torch.no_grad()
def evidence(compiled):
    return compiled(build())(*example_inputs(4)).dtype
