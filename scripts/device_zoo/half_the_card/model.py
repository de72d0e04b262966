"""Its temporary takes over half of the card, so it fits for either side but not for both."""

import torch

WIDTH = 4096


def build() -> torch.nn.Module:
    wide, narrow = torch.nn.Linear(8, WIDTH, bias=False), torch.nn.Linear(WIDTH, 8, bias=False)
    return torch.nn.Sequential(wide, narrow)


def example_inputs(batch_size: int) -> tuple[torch.Tensor]:
    size = 0.55 * torch.cuda.mem_get_info()[0] if torch.cuda.is_available() else 2**24
    return (torch.randn(batch_size, int(size / 4 / WIDTH / batch_size) // 64 * 64, 8),)
