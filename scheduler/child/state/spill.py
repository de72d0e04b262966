"""Copies of tensors that are kept on disk, so that a check needs little more memory than its model.

A large copy is an ordinary CPU tensor over a mapped file that has no name. Reading it brings its
pages into memory, so read it through `pieces`, which lets them go again.
"""

import cmath
import ctypes
import mmap
import os
import tempfile
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

_SMALLEST_BYTES = 1 << 18
# Linux allows a process about 65,000 mappings, and its allocator needs some of them.
_MOST_FILES = 30_000
_PIECE_VALUES = 1 << 18

_on_disk: "weakref.WeakValueDictionary[int, torch.UntypedStorage]" = weakref.WeakValueDictionary()
_libc = ctypes.CDLL(None)


def kept_copy(
    tensor: torch.Tensor, change: Callable[..., torch.Tensor] | None = None, *others: torch.Tensor
) -> torch.Tensor:
    """`change` works value by value, on the tensor and on any others of its shape."""
    tensor, change = tensor.detach(), change or (lambda one: one)
    dtype = change(*(one.new_empty(0) for one in (tensor, *others))).dtype
    if (storage := _new_file(tensor.numel() * dtype.itemsize)) is None:
        return change(tensor, *others).to("cpu", copy=True)
    kept = torch.empty(0, dtype=dtype, device="cpu").set_(storage).view(tensor.shape)
    for place, *parts in pieces(kept, tensor, *others):
        place.copy_(change(*parts))
    return kept


def pieces(*tensors: torch.Tensor) -> Iterator[tuple[torch.Tensor, ...]]:
    """Cuts tensors of one shape alike, so that work on them needs no large temporary."""
    first = tensors[0]
    if first.numel() <= _PIECE_VALUES:
        groups = iter([tensors])
    else:
        longest = next((k for k, size in enumerate(first.shape) if size >= 64), None)
        longest = max(range(first.dim()), key=first.size) if longest is None else longest
        rows = max(1, _PIECE_VALUES * first.size(longest) // first.numel())
        groups = zip(*(one.split(rows, longest) for one in tensors), strict=True)
    for group in groups:
        try:
            yield group
        finally:
            for one in tensors:
                _let_go(one)


def fill(target: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    for place, part in pieces(target, source):
        place.copy_(part)
    return target


def count_unless_finite(test: Callable[..., torch.Tensor], *tensors: torch.Tensor) -> int:
    """Returns at how many places a test holds, which it can only where a value is not finite."""
    doubtful = (parts for parts in pieces(*tensors) if not all(map(is_plainly_finite, parts)))
    return sum(int(test(*parts).count_nonzero()) for parts in doubtful)


def is_plainly_finite(tensor: torch.Tensor) -> bool:
    """A sum is many times quicker than a test of each value. It may overflow, and so say no."""
    return cmath.isfinite(tensor.sum().item()) if tensor.itemsize > 1 else True


def _new_file(size: int) -> Any:
    """Returns None if the copy is better kept in memory, or the disk has no room for it."""
    if size < _SMALLEST_BYTES or len(_on_disk) >= _MOST_FILES:
        return None
    with tempfile.NamedTemporaryFile() as file:
        try:
            # On a full disk, writing to a page that was only promised would kill the process.
            os.posix_fallocate(file.fileno(), 0, size)
        except OSError:
            return None
        storage: Any = torch.UntypedStorage.from_file(file.name, True, size)
    _on_disk[storage.data_ptr()] = storage
    return storage


def _let_go(tensor: torch.Tensor) -> None:
    if type(tensor) is torch.Tensor and _on_disk and tensor.layout == torch.strided:
        storage = tensor.untyped_storage()
        if _on_disk.get(storage.data_ptr()) is storage:
            place, size = ctypes.c_void_p(storage.data_ptr()), ctypes.c_size_t(storage.nbytes())
            _libc.madvise(place, size, mmap.MADV_DONTNEED)
