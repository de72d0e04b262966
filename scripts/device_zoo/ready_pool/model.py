"""Fails to compile if inductor's compile workers are not yet ready when the first graph comes."""

import torch
from torch._inductor import async_compile, config


def need_the_pool(graph: object) -> None:
    is_ready = async_compile.AsyncCompile.use_process_pool()
    assert is_ready or async_compile.get_compile_threads() == 1, "the pool was still starting"


config.pre_grad_custom_pass = need_the_pool


def build() -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU())


def example_inputs(batch_size: int) -> tuple[torch.Tensor]:
    return (torch.randn(batch_size, 8),)
