"""Its weight is at a new address in each step, as one that FSDP has gathered is."""

import torch


class MovingWeight(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(8, 8)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        move(self.layer.weight)
        return self.layer(x).relu()


# They are kept, so that no address comes twice.
EARLIER: list[torch.Tensor] = []


@torch.compiler.disable
def move(weight: torch.Tensor) -> None:
    EARLIER.append(weight.data)
    weight.data = weight.data.clone()


build = MovingWeight


def example_inputs(batch_size: int) -> tuple[torch.Tensor]:
    return (torch.randn(batch_size, 8),)
