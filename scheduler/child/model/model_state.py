"""All that a model and its inputs hold: saved once, and put back before each run of a check.

Every run uses the model itself. `copy.deepcopy` refuses some models, and leaves the lambdas of
others pointing at the original.
"""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import torch

from ..state.snapshot import Snapshot
from ..state.tensors import (
    attributes,
    can_open,
    change_together,
    map_tensors,
    parts,
    set_attribute,
    walk,
)
from .loaded_model import LoadedModel, seed_everything

_TORCHS_OWN = frozenset(vars(torch.nn.Module()))
# About what some optimizer steps do, so that a graph which keeps its first weights shows.
TRAINED_WEIGHTS = 31 / 32

Vary = Callable[[torch.Tensor], torch.Tensor]


class ModelState:
    def __init__(self, loaded: LoadedModel, with_attributes: bool = True) -> None:
        self.loaded = loaded
        if any(map(torch.nn.parameter.is_lazy, loaded.module.parameters())):
            seed_everything()
            args, kwargs = map_tensors(torch.clone, (loaded.args, loaded.kwargs))
            with loaded.autocast():
                loaded.eager(*args, **kwargs)
        root = loaded.module if with_attributes else None
        self._module = _Saved(root, (value for _, value in self._in_module()))
        inputs = (value for _, value in self._in_inputs() if id(value) not in self._module.tensors)
        self._inputs = _Saved((loaded.args, loaded.kwargs, loaded.targets), inputs)
        self._in_float64 = False
        # On the CPU, what each tensor was last given: by its id.
        self._given = {
            key: one.copy for key, one in (self._module.tensors | self._inputs.tensors).items()
        }
        self._varied: dict[Vary, dict[int, torch.Tensor]] = {}
        self._trained: dict[int, torch.Tensor] = {}
        held = dict(self.named())
        self._numbers = {name: value for name, value in held.items() if type(value) in (int, float)}
        # Here `torch.empty` gives NaN, so a cache that is made by it begins so.
        self.begun_as_nan = {
            name
            for name, value in held.items()
            if isinstance(value, torch.Tensor) and is_plain(value) and value.isnan().any()
        }

    def named(self) -> Iterator[tuple[str, Any]]:
        """Yields all that is held now, with names such as `buffer norm.running_mean`."""
        module = self.loaded.module
        kinds = {id(tensor): "buffer" for tensor in module.buffers()}
        kinds |= {id(tensor): "parameter" for tensor in module.parameters()}
        for path, value in self._in_module():
            yield f"{kinds.get(id(value), 'attribute')} {path[1:]}", value
        yield from self._in_inputs()

    def untouched(self, tensor: torch.Tensor) -> torch.Tensor | str | None:
        """If the tensor is unchanged, this returns its saved copy, so that no run needs another."""
        if not is_plain(tensor):
            saved = self._module.tensors.get(id(tensor)) or self._inputs.tensors.get(id(tensor))
            return "as it was" if saved and not saved.is_changed() else None
        given = self._given.get(id(tensor))
        if given is None or not (self._in_float64 or given.dtype == tensor.dtype):
            return None
        return given if identical(tensor, given) else None

    def autocast(self) -> AbstractContextManager[Any]:
        return nullcontext() if self._in_float64 else self.loaded.autocast()

    def is_new_number(self, name: str, value: Any) -> bool:
        return type(value) in (int, float) and self._numbers.get(name) != value

    def begin_run(self, in_float64: bool = False) -> None:
        self._in_float64 = in_float64
        self._given |= self._module.restore()
        self._cast(self._module)
        self.begin_call()

    def begin_call(self, vary: Vary | None = None) -> None:
        """The inputs are new for each call. The model keeps what earlier calls wrote."""
        self._given |= self._inputs.restore()
        if vary:
            self._vary(vary)
        self._cast(self._inputs)
        for saved in (*self._module.tensors.values(), *self._inputs.tensors.values()):
            if saved.tensor.is_leaf:
                saved.tensor.grad = None
        seed_everything()

    def _vary(self, vary: Vary) -> None:
        def change(tensor: torch.Tensor) -> torch.Tensor:
            # At another address, since a replayed graph may go on reading the first.
            return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(vary(tensor))

        copies = self._varied.setdefault(vary, {})
        tensors = (saved.tensor for saved in self._inputs.tensors.values() if saved.is_writable)
        for tensor, varied in change_together(change, tensors):
            tensor.data = varied
            self._given[id(tensor)] = copies.setdefault(id(tensor), varied.to("cpu", copy=True))
        for key, saved in self._module.tensors.items():
            trained = isinstance(saved.tensor, torch.nn.Parameter) and saved.tensor.requires_grad
            if self.loaded.spec.training and trained and saved.is_writable:
                if key not in self._trained:
                    self._trained[key] = saved.copy * TRAINED_WEIGHTS
                self._given[key] = self._trained[key]
                saved.tensor.data.copy_(self._trained[key])

    def _cast(self, held: "_Saved") -> None:
        if self._in_float64:
            tensors = (saved.tensor for saved in held.tensors.values())
            inexact = (one for one in tensors if one.is_floating_point() or one.is_complex())
            for tensor, wide in change_together(_widened, inexact):
                tensor.data = wide

    def _in_module(self) -> Iterator[tuple[str, Any]]:
        return walk(self.loaded.module, "", _module_parts)

    def _in_inputs(self) -> Iterator[tuple[str, Any]]:
        for key, value in [*enumerate(self.loaded.args), *self.loaded.kwargs.items()]:
            yield from walk(value, f"input[{key!r}]", _module_parts)
        if self.loaded.targets is not None:
            yield from walk(self.loaded.targets, "input targets", _module_parts)


def identical(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Compares shapes and values, and takes NaN as equal to NaN."""
    one, other = one.detach(), other.to(one.device, one.dtype)
    return torch.equal(one, other) or (
        one.shape == other.shape and bool(((one == other) | (one != one) & (other != other)).all())
    )


class _SavedTensor:
    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor, self._memory, self._tracked = tensor, tensor.data, tensor.requires_grad
        plain = is_plain(tensor)
        self.copy = self._memory.to("cpu", copy=True) if plain else self._memory.clone()
        self._version = None if plain else tensor._version
        # An expanded tensor has many values in one place.
        dimensions = zip(tensor.shape, tensor.stride(), strict=True) if plain else [(2, 0)]
        self.is_writable = all(stride or size < 2 for size, stride in dimensions)

    def is_changed(self) -> bool:
        if self._version is None:
            return not identical(self._memory, self.copy)
        return self.tensor._version != self._version

    def restore(self) -> None:
        tensor = self.tensor
        if tensor.requires_grad and not self._tracked:
            # A step wrote a value with a history into it. A view follows its base.
            (tensor if tensor._base is None else tensor._base).detach_()
        if self._version is None or tensor.dtype != self._memory.dtype:
            tensor.data = self._memory
        if self._version is not None and self.is_changed():
            tensor.detach().copy_(self.copy)
            self._version = tensor._version
        elif self.is_writable and self.is_changed():
            self._memory.copy_(self.copy)


class _Saved:
    def __init__(self, root: Any, values: Iterable[Any]) -> None:
        self._others = Snapshot(root, with_tensors=False)
        self.tensors: dict[int, _SavedTensor] = {}
        self._iterators: list[tuple[Any, str, Any]] = []
        for value in values:
            if isinstance(value, torch.Tensor) and id(value) not in self.tensors:
                self.tensors[id(value)] = _SavedTensor(value)
            for name, item in attributes(value).items() if can_open(value) else ():
                # A generator cannot be copied, and so goes on from where it is.
                with suppress(TypeError):
                    if isinstance(item, Iterator) and not can_open(item):
                        self._iterators.append((value, name, copy.copy(item)))

    def restore(self) -> dict[int, torch.Tensor]:
        """Returns the copy of each tensor, by its id."""
        self._others.restore()
        for holder, name, iterator in self._iterators:
            set_attribute(holder, name, copy.copy(iterator))
        for saved in self.tensors.values():
            saved.restore()
        return {key: saved.copy for key, saved in self.tensors.items()}


def _module_parts(value: Any) -> list[tuple[str, Any]]:
    """Returns a module's parts under the names that its `state_dict` would give them."""
    if not isinstance(value, torch.nn.Module):
        return parts(value)
    own = [*value._parameters.items(), *value._buffers.items(), *value._modules.items()]
    if not isinstance(value, torch.jit.ScriptModule):
        own += [(name, item) for name, item in vars(value).items() if name not in _TORCHS_OWN]
    return [(f".{name}", item) for name, item in own]


def is_plain(tensor: torch.Tensor) -> bool:
    special = tensor.is_nested or tensor.is_quantized or tensor.is_meta
    own_operators = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return tensor.layout == torch.strided and not (special or own_operators)


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)
