"""Has a reduction and a pointwise kernel, forward and backward, which Triton tunes at launch."""

import torch


def build() -> torch.nn.Module:
    nn = torch.nn
    return nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64))


def example_inputs(batch_size: int) -> tuple[torch.Tensor]:
    return (torch.randn(batch_size, 8192 if torch.cuda.is_available() else 64, 64),)


def tensor_parallel(model: torch.nn.Module, mesh: object) -> dict[str, object]:
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel

    return {"1": ColwiseParallel(), "3": RowwiseParallel()}
