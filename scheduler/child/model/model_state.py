"""All that a model and its inputs hold: saved once, and put back before each run of a check.

Every run uses the model itself. `copy.deepcopy` refuses some models, and leaves the lambdas of
others pointing at the original.
"""

import copy
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import torch

from .. import private
from ..state.snapshot import Snapshot
from ..state.spill import count_unless_finite, fill, kept_copy, pieces
from ..state.tensors import (
    attributes,
    can_open,
    change_together,
    is_inexact,
    map_tensors,
    parts,
    set_attribute,
    walk,
)
from .loaded_model import LoadedModel, seed_everything
from .other_inputs import Vary

_TORCHS_OWN = frozenset(vars(torch.nn.Module()))


class ModelState:
    def __init__(self, loaded: LoadedModel, with_attributes: bool = True) -> None:
        self.loaded = loaded
        if any(map(torch.nn.parameter.is_lazy, loaded.module.parameters())):
            seed_everything()
            args, kwargs = map_tensors(torch.clone, (loaded.args, loaded.kwargs))
            with loaded.autocast():
                loaded.eager(*args, **kwargs)
        steps = loaded.optimizers.each if loaded.optimizers and loaded.spec.compile_step else []
        self._optimizers = steps
        root = [loaded.module if with_attributes else None, *map(_kept_by, steps)]
        held_by_model = (*self._in_module(), *self._in_optimizers())
        self._module = _Saved(root, (value for _, value in held_by_model))
        inputs = (value for _, value in self._in_inputs() if id(value) not in self._module.tensors)
        self._inputs = _Saved((loaded.args, loaded.kwargs, loaded.targets), inputs)
        self._in_float64 = False
        # On the CPU, what each tensor was last given: by its id.
        self._given = {
            key: one.copy for key, one in (self._module.tensors | self._inputs.tensors).items()
        }
        # The copies of what each `Vary` gave, so that every run is compared with the same ones.
        self._varied: weakref.WeakKeyDictionary[Vary, dict[int, torch.Tensor]]
        self._varied = weakref.WeakKeyDictionary()
        held = dict(self.named())
        self._numbers = {name: value for name, value in held.items() if type(value) in (int, float)}
        # Here `torch.empty` gives NaN, so a cache that is made by it begins so.
        self.begun_as_nan = {
            name
            for name, value in held.items()
            if isinstance(value, torch.Tensor)
            and is_plain(value)
            and count_unless_finite(torch.isnan, value)
        }

    def named(self) -> Iterator[tuple[str, Any]]:
        """Yields all that is held now, with names such as `buffer norm.running_mean`."""
        module = self.loaded.module
        kinds = {id(tensor): "buffer" for tensor in module.buffers()}
        kinds |= {id(tensor): "parameter" for tensor in module.parameters()}
        for path, value in self._in_module():
            yield f"{kinds.get(id(value), 'attribute')} {path[1:]}", value
        yield from self._in_inputs()
        yield from self._in_optimizers()

    @property
    def writable_inputs(self) -> list[torch.Tensor]:
        """A `Vary` is given these, targets included, by their numbers here."""
        return [saved.tensor for saved in self._inputs.tensors.values() if saved.is_writable]

    def as_it_began(self, tensor: torch.Tensor) -> torch.Tensor | None:
        saved = self._module.tensors.get(id(tensor))
        return saved.copy if saved and is_plain(tensor) else None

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
        seed_everything(vary.seed if vary else 0)

    def _vary(self, vary: Vary) -> None:
        tensors, copies = self.writable_inputs, self._varied.setdefault(vary, {})
        numbers = iter(range(len(tensors)))

        def change(tensor: torch.Tensor) -> torch.Tensor:
            # At another address, since a replayed graph may go on reading the first.
            new = vary.inputs(next(numbers), tensor)
            if new.shape == tensor.shape:
                return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(new)
            order = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
            place = torch.empty_permuted(new.shape, order, dtype=new.dtype, device=new.device)
            return place.copy_(new)

        for tensor, varied in change_together(change, tensors):
            tensor.data = varied
            if id(tensor) not in copies:
                copies[id(tensor)] = kept_copy(varied)
            self._given[id(tensor)] = copies[id(tensor)]
        for key, saved in self._module.tensors.items() if self.loaded.spec.training else ():
            trained = isinstance(saved.tensor, torch.nn.Parameter) and saved.tensor.requires_grad
            if vary.weights and trained and saved.is_writable:
                if key not in copies:
                    copies[key] = kept_copy(saved.copy, vary.weights)
                self._given[key] = copies[key]
                fill(saved.tensor.data, copies[key])

    def _cast(self, held: "_Saved") -> None:
        if self._in_float64:
            inexact = [one for one in held.tensors.values() if is_inexact(one.tensor)]
            # A call's inputs may have been varied, so they are not what was saved.
            rest = [one.tensor for one in inexact if held is self._inputs or not one.widen_alone()]
            for tensor, wide in change_together(lambda one: one.to(_wide_dtype(one)), rest):
                tensor.data = wide

    def _in_optimizers(self) -> Iterator[tuple[str, Any]]:
        paths = self.loaded.module.named_parameters() if self._optimizers else ()
        for path, parameter in paths:
            for optimizer in self._optimizers:
                yield from walk(optimizer.state.get(parameter, {}), f"optimizer's state of {path}")

    def _in_module(self) -> Iterator[tuple[str, Any]]:
        return walk(self.loaded.module, "", module_parts)

    def _in_inputs(self) -> Iterator[tuple[str, Any]]:
        for key, value in [*enumerate(self.loaded.args), *self.loaded.kwargs.items()]:
            yield from walk(value, f"input[{key!r}]", module_parts)
        if self.loaded.targets is not None:
            yield from walk(self.loaded.targets, "input targets", module_parts)


def identical(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Compares shapes and values, and takes NaN as equal to NaN."""
    if one.shape != other.shape:
        return False
    for own, its in pieces(one.detach(), other):
        its = its.to(own.device, own.dtype)
        if not (torch.equal(own, its) or ((own == its) | (own != own) & (its != its)).all()):
            return False
    return True


class _SavedTensor:
    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor, self._memory, self._tracked = tensor, tensor.data, tensor.requires_grad
        plain = is_plain(tensor)
        self.copy = kept_copy(self._memory) if plain else self._memory.clone()
        self._version = None if plain else private.VERSION.of(tensor)
        # An expanded tensor has many values in one place.
        dimensions = zip(tensor.shape, tensor.stride(), strict=True) if plain else [(2, 0)]
        self.is_writable = all(stride or size < 2 for size, stride in dimensions)
        self.is_alone = False
        self._released: weakref.ref[torch.UntypedStorage] | None = None

    def widen_alone(self) -> bool:
        """If no other tensor shares its memory, that is given up until it is restored."""
        memory = self._memory
        if not (self.is_alone and self.is_writable and memory.storage_offset() == 0):
            return False
        form, device = torch.empty_like(memory, device="meta"), memory.device
        if form.stride() != memory.stride():
            return False
        self._released, self._memory = weakref.ref(memory.untyped_storage()), form
        self.tensor.data = memory.new_empty(0)
        del memory
        self.tensor.data = fill(
            torch.empty_like(form, dtype=_wide_dtype(form), device=device), self.copy
        )
        return True

    def _take_back(self, released: "weakref.ref[torch.UntypedStorage]") -> None:
        """The old memory is used again if it still lives, as when a closure holds a view of it."""
        form = self._memory
        self.tensor.data = memory = torch.empty(0, dtype=form.dtype, device=self.tensor.device)
        if (storage := released()) is None:
            memory = fill(torch.empty_like(form, device=memory.device), self.copy)
        else:
            memory.set_(storage, 0, form.shape, form.stride())
        self._memory, self._released = memory, None

    def is_changed(self) -> bool:
        if self._version is None:
            return not identical(self._memory, self.copy)
        return bool(private.VERSION.of(self.tensor) != self._version)

    def restore(self) -> None:
        tensor = self.tensor
        if tensor.is_leaf:
            tensor.grad = None
        if self._released:
            self._take_back(self._released)
        if tensor.requires_grad and not self._tracked:
            # A step wrote a value with a history into it. A view follows its base.
            (tensor if (base := private.BASE.of(tensor)) is None else base).detach_()
        if self._version is None or tensor.dtype != self._memory.dtype:
            tensor.data = self._memory
        if self._version is not None and self.is_changed():
            tensor.detach().copy_(self.copy)
            self._version = private.VERSION.of(tensor)
        elif self.is_writable and self.is_changed():
            fill(self._memory, self.copy)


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
        plain = [one for one in self.tensors.values() if is_plain(one.tensor)]
        users = Counter(one.tensor.untyped_storage().data_ptr() for one in plain)
        for one in plain:
            one.is_alone = users[one.tensor.untyped_storage().data_ptr()] == 1

    def restore(self) -> dict[int, torch.Tensor]:
        """Returns the copy of each tensor, by its id."""
        self._others.restore()
        for holder, name, iterator in self._iterators:
            set_attribute(holder, name, copy.copy(iterator))
        for saved in self.tensors.values():
            saved.restore()
        return {key: saved.copy for key, saved in self.tensors.items()}


def module_parts(value: Any) -> list[tuple[str, Any]]:
    """Returns a module's parts under the names that its `state_dict` would give them."""
    if not isinstance(value, torch.nn.Module):
        return parts(value)
    try:
        kinds = private.PARAMETERS, private.BUFFERS, private.SUBMODULES
        own = [part for kind in kinds for part in kind.of(value).items()]
    except private.Lacking:
        own = [*value.named_parameters("", False, False), *value.named_buffers("", False, False)]
        own += value.named_children()
    if not isinstance(value, torch.jit.ScriptModule):
        own += [(name, item) for name, item in vars(value).items() if name not in _TORCHS_OWN]
    return [(f".{name}", item) for name, item in own]


def is_plain(tensor: torch.Tensor) -> bool:
    special = tensor.is_nested or tensor.is_quantized or tensor.is_meta
    own_operators = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return tensor.layout == torch.strided and not (special or own_operators)


def _kept_by(optimizer: torch.optim.Optimizer) -> list[Any]:
    return [optimizer.state, optimizer.param_groups]


def _wide_dtype(tensor: torch.Tensor) -> torch.dtype:
    return torch.complex128 if tensor.is_complex() else torch.float64
