"""Operators that move, gather and resample data."""

from functools import partial

import torch
from torch import nn
from torch.nn import functional

from .common import Call, hooks, random


def as_strided(
    m: int, n: int, size: tuple[int, ...], stride: tuple[int, ...], storage_offset: int
) -> Call:
    return lambda values: values.as_strided(size, stride, storage_offset), [random(m, n)]


def cat(sizes: tuple[int, ...], n: int, dim: int) -> Call:
    return lambda *parts: torch.cat(parts, dim), [random(*sizes) for _ in range(n)]


def stack(sizes: tuple[int, ...], n: int, dim: int) -> Call:
    return lambda *parts: torch.stack(parts, dim), [random(*sizes) for _ in range(n)]


def chunk(m: int, n: int, chunks: int) -> Call:
    return partial(torch.chunk, chunks=chunks), [random(m, n)]


def channel_shuffle(
    batch_size: int, channels_per_group: int, height: int, width: int, groups: int, **layout: bool
) -> Call:
    shape = (batch_size, channels_per_group * groups, height, width)
    images = random(*shape, channels_last=layout["channel_last"])
    return partial(torch.channel_shuffle, groups=groups), [images]


def interpolate(
    input_size: tuple[int, ...], output_size: tuple[int, int], channels_last: bool, mode: str
) -> Call:
    function = partial(functional.interpolate, size=output_size, mode=mode)
    return function, [random(*input_size, channels_last=channels_last)]


def gather(m: int, n: int, dim: int) -> Call:
    indexes = torch.randint((m, n)[dim], (m, n))
    return lambda values, chosen: values.gather(dim, chosen), [random(m, n), indexes]


def index_select(m: int, n: int, k: int, dim: int) -> Call:
    indexes = torch.randint((m, n, k)[dim], ((m, n, k)[dim],))
    return lambda values, chosen: values.index_select(dim, chosen), [random(m, n, k), indexes]


def index_add(m: int, n: int, k: int, dim: int, dtype: torch.dtype) -> Call:
    def accumulate(values: torch.Tensor, added: torch.Tensor, at: torch.Tensor) -> torch.Tensor:
        return values.index_add(dim, at, added)

    indexes = torch.randint((m, n, k)[dim], ((m, n, k)[dim],))
    return accumulate, [random(m, n, k, dtype=dtype), random(m, n, k, dtype=dtype), indexes]


def embedding(num_embeddings: int, embedding_dim: int, input_size: int) -> Call:
    indexes = torch.randint(num_embeddings, (input_size,))
    return nn.Embedding(num_embeddings, embedding_dim), [indexes]


def embedding_bag(
    embeddingbags: int, dim: int, mode: str, input_size: int, offset: int, **options: bool
) -> Call:
    sparse, last = options["sparse"], options["include_last_offset"]
    bag = nn.EmbeddingBag(embeddingbags, dim, mode=mode, sparse=sparse, include_last_offset=last)
    return bag, [torch.randint(embeddingbags, (input_size,)), torch.tensor([offset, input_size])]


build, example_inputs = hooks(globals())
