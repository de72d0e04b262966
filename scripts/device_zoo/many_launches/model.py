"""One large product, whose time the launches of many small operators hide until it grows."""

import os

import torch

ROWS = (4096 if torch.cuda.is_available() else 8) * (16 if "MORE_ROWS" in os.environ else 1)


class ManyLaunches(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.heavy = torch.nn.Linear(1024, 1024, bias=False)
        self.register_buffer("rows", torch.randn(ROWS, 1024))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        product = self.heavy(self.rows)
        for _ in range(100):
            x = x.neg()
        return x + product[0, 0]


build = ManyLaunches


def example_inputs(batch_size: int) -> tuple[torch.Tensor]:
    return (torch.randn(batch_size, 8),)
