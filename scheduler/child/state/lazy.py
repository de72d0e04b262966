"""Outputs whose work is done only when they are used: generators, futures and coroutines."""

import asyncio
import concurrent.futures
from collections.abc import AsyncIterator, Coroutine, Iterator
from typing import Any

import torch

from .tensors import walk

_DEEPEST = 4


def is_lazy(value: Any) -> bool:
    futures = (torch.Future, concurrent.futures.Future)
    return isinstance(value, (Iterator, Coroutine, AsyncIterator, *futures))


def finish_lazy_parts(output: Any, depth: int = 0) -> list[Any]:
    """Runs each generator or future in the output to its end, and returns what each gave."""
    results = []
    for _, part in walk(output, ""):
        if isinstance(part, Iterator):
            results.append(list(part))
        elif isinstance(part, torch.Future):
            results.append(part.wait())
        elif isinstance(part, concurrent.futures.Future):
            results.append(part.result())
        elif isinstance(part, Coroutine | AsyncIterator):
            results.append(asyncio.run(_awaited(part)))
    return results + (finish_lazy_parts(results, depth + 1) if results and depth < _DEEPEST else [])


async def _awaited(output: Coroutine[Any, Any, Any] | AsyncIterator[Any]) -> Any:
    return await output if isinstance(output, Coroutine) else [item async for item in output]
