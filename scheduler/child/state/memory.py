"""The memory that a model holds between steps."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import torch

from .. import private
from .tensors import tensors_in, walk


def tensors_held_by(module: torch.nn.Module) -> list[torch.Tensor]:
    """Returns parameters, buffers, plain attributes, and quantised weights, which are packed."""
    held = [*module.parameters(), *module.buffers()]
    for _, part in walk(module, ""):
        if isinstance(part, torch.Tensor):
            held.append(part)
        elif isinstance(part, torch.ScriptObject):
            with suppress(RuntimeError, AttributeError):
                held += tensors_in(part.__getstate__())
    return held


def bytes_of(
    tensors: Iterable[torch.Tensor], storages: Iterable[torch.UntypedStorage], device: str
) -> int:
    """Only what is on the device counts. A storage that tensors share counts once."""
    sizes = {one.data_ptr(): one.nbytes() for one in storages if one.device.type == device}
    for tensor in (part for one in tensors if one.device.type == device for part in _parts(one)):
        if tensor.layout == torch.strided:
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        else:
            sizes[id(tensor)] = tensor.numel() * tensor.element_size()
    return sum(sizes.values())


def _parts(tensor: Any) -> list[torch.Tensor]:
    """Returns the plain tensors that hold the data of a sparse or wrapping one."""
    if hasattr(tensor, "__tensor_flatten__"):
        inner = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
        return [part for one in tensors_in(list(inner)) for part in _parts(one)]
    if tensor.is_sparse:
        return [private.SPARSE_INDICES.of(tensor)(), private.SPARSE_VALUES.of(tensor)()]
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]
    return [tensor]
