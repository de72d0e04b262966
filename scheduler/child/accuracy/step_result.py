"""Everything that one step gave and wrote, by name, in a form that can be compared."""

import datetime
import enum
import math
import numbers
import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, is_dataclass
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodType,
    ModuleType,
    NoneType,
    SimpleNamespace,
)
from typing import Any

import torch

from ..model.model_state import ModelState, identical, is_plain
from ..state.lazy import finish_lazy_parts, is_lazy
from ..state.spill import kept_copy
from ..state.tensors import can_open, parts, walk
from .closeness import Value, Values
from .layout import ByName, Layout, has_memory, layout_of
from .updates import Gradients

# Keeps float16 gradients from vanishing, as a scaler would, but is the same for every run.
_LOSS_SCALE = 128.0
# A backend may give equal objects where eager gives one object several times.
_VISITS = 64
_SAID_BY_REPR = (
    *(NoneType, str, bytes, bytearray, range, slice, type(...), numbers.Number, enum.Enum),
    *(os.PathLike, datetime.date, datetime.timedelta, torch.dtype, torch.device, torch.layout),
)


@dataclass
class StepResult:
    values: Values = field(default_factory=dict)
    # Of those, the tensors and numbers that the step made or wrote.
    made: dict[str, torch.Tensor] = field(default_factory=dict)
    # The names of those that were no tensors.
    in_python: set[str] = field(default_factory=set)
    unopened: list[str] = field(default_factory=list)
    # The very tensors that it returned, until the next call has been set against them.
    outputs: ByName = field(default_factory=dict)
    # The names of those that are the caller's, and not the insides of an object such as a cache.
    handed_over: set[str] = field(default_factory=set)
    layout: Layout = field(default_factory=Layout)
    gradients_used: Gradients = field(default_factory=list)

    def note_layout(self, state: ModelState, earlier: "StepResult | None") -> None:
        held = {n: x for n, x in state.named() if isinstance(x, torch.Tensor) and has_memory(x)}
        kept = earlier.outputs if earlier and not state.loaded.spec.uses_cudagraphs else {}
        copies = earlier.made if earlier else {}
        self.layout = layout_of(self.outputs, self.handed_over, held, kept, copies)

    def add_updates(self, state: ModelState, used: Gradients) -> None:
        """A weight is far larger than its change, in which an error would not otherwise show."""
        self.gradients_used = used
        for path, parameter in state.loaded.module.named_parameters():
            if gradients := [one[id(parameter)] for one in used if id(parameter) in one]:
                self.add(f"gradient of {path}", gradients[-1])
            now, start = self.values.get(f"parameter {path}"), state.as_it_began(parameter)
            if isinstance(now, torch.Tensor) and start is not None and parameter.requires_grad:
                change = kept_copy(now, torch.sub, start).to(parameter.dtype)
                self.add(f"change of parameter {path}", change)

    def share_with(self, earlier: "StepResult") -> None:
        """Equal tensors are kept once, since most calls repeat and gradients are large."""
        for name, new in self.made.items():
            old = earlier.made.get(name)
            if old is not None and new.dtype == old.dtype and identical(new, old):
                self.add(name, old)

    def add(self, name: str, value: Value) -> None:
        self.values[name] = value
        if isinstance(value, torch.Tensor) and value.numel():
            self.made[name] = value


def take_step(
    state: ModelState,
    forward: Callable[..., Any],
    like: StepResult | None = None,
    with_backward: bool = True,
) -> StepResult:
    """Of the model's own numbers it records those that changed, or else those that `like` has."""
    loaded, result = state.loaded, StepResult()
    with state.autocast():
        output = forward(*loaded.args, **loaded.kwargs)
        output = list(output) if isinstance(output, Iterator) else output
        trains = loaded.spec.training and with_backward
        loss = loaded.loss(output) if trains and not loaded.program else None
        lazy_parts = finish_lazy_parts(output)
    # Before the backward pass, which may reuse the memory of a replayed graph's outputs.
    own_modules = {id(module) for module in loaded.module.modules()}
    _add_output(result, output, "output", own_modules)
    if lazy_parts:
        _add_output(result, lazy_parts, "output's lazy parts", own_modules)
    if loss is not None:
        result.add("loss", _copy_of(loss))
        scale = _LOSS_SCALE if loaded.spec.amp_dtype == "float16" else 1.0
        (loss * scale).backward()
        _add_gradients(result, state, scale)
    elif trains:
        # The model's own step has made them.
        _add_gradients(result, state, 1.0)
    for name, value in state.named():
        if isinstance(value, torch.Tensor):
            if (untouched := state.untouched(value)) is None:
                result.add(name, _copy_of(value))
            else:
                result.values[name] = untouched
        elif name in like.in_python if like else state.is_new_number(name, value):
            result.add(name, _from_python(value))
            result.in_python.add(name)
    return result


def _add_gradients(result: StepResult, state: ModelState, scale: float) -> None:
    seen = set()
    for name, value in state.named():
        is_leaf = isinstance(value, torch.Tensor) and value.is_leaf
        if is_leaf and value.grad is not None and id(value) not in seen:
            seen.add(id(value))
            path = name.removeprefix("parameter ")
            result.add(f"gradient of {path}", _copy_of(value.grad, scale))


def _add_output(result: StepResult, output: Any, root: str, own_modules: set[int]) -> None:
    def parts_of(value: Any) -> list[tuple[str, Any]]:
        whole = id(value) in own_modules or isinstance(value, _SAID_BY_REPR) or _is_numbers(value)
        return [] if whole else parts(value)

    for name, value in walk(output, root, parts_of, _VISITS):
        result.values[f"the type of {name}"] = _type_of(value)
        if isinstance(value, torch.Tensor):
            result.add(name, _copy_of(value))
            if has_memory(value):
                result.outputs[name] = value.detach()
        elif (known := _known_value(value)) is not None:
            result.add(name, known)
            result.in_python.add(name)
        elif not (can_open(value) or isinstance(value, Mapping) or _holds_nothing(value)):
            result.unopened.append(f"{name} ({type(value).__name__})")
    plain = walk(output, root, lambda value: parts_of(value) if _is_record(value) else [], _VISITS)
    result.handed_over |= {name for name, _ in plain if name in result.outputs}


def _is_record(value: Any) -> bool:
    return isinstance(value, tuple | list | Mapping | SimpleNamespace) or is_dataclass(value)


def _type_of(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"a tensor on {value.device.type}"
    # Dynamo gives back other kinds of iterator, and arrays for numpy's scalars.
    if _is_array(value):
        return "an array"
    return "lazy" if is_lazy(value) else type(value).__name__


def _known_value(value: Any) -> Value | None:
    if _is_array(value):
        try:
            return torch.tensor(value.copy())
        except (TypeError, ValueError):
            return None if value.dtype.hasobject else repr(value.tolist())
    if _is_numbers(value):
        # Together, so that each is judged by the size of all, as in a tensor.
        return torch.tensor(value, dtype=torch.float64)
    if isinstance(value, set | frozenset) and all(isinstance(one, _SAID_BY_REPR) for one in value):
        return repr(sorted(map(repr, value)))
    if isinstance(value, type | ModuleType | BuiltinFunctionType):
        return value.__name__
    return _from_python(value) if isinstance(value, _SAID_BY_REPR) else None


def _from_python(value: Any) -> Value:
    if isinstance(value, float) and math.isfinite(value):
        return torch.tensor(value, dtype=torch.float64)
    if isinstance(value, complex):
        return torch.tensor(value, dtype=torch.complex128)
    return torch.tensor(value) if isinstance(value, int) and abs(value) < 2**63 else repr(value)


def _is_array(value: Any) -> bool:
    return type(value).__module__ == "numpy" and hasattr(value, "__array_interface__")


def _is_numbers(value: Any) -> bool:
    return type(value) in (list, tuple) and {type(item) for item in value} == {float}


def _holds_nothing(value: Any) -> bool:
    """Says whether the value holds no result of its own that would go unchecked."""
    if isinstance(value, FunctionType):
        return not (value.__closure__ or value.__defaults__)
    if isinstance(value, MethodType):
        return isinstance(value.__self__, torch.nn.Module | type)
    return type(value) is object or isinstance(value, weakref.ref) or is_lazy(value)


def _copy_of(tensor: torch.Tensor, scale: float = 1.0) -> torch.Tensor:
    """The copy is on the CPU, since the device must hold the later runs."""
    tensor = tensor.detach()
    if hasattr(tensor, "full_tensor"):
        # It is split across ranks, which all gather it here.
        tensor = tensor.full_tensor()
    if tensor.is_nested:
        tensor = torch.cat([part.flatten() for part in tensor.unbind()])
    elif tensor.is_quantized or (tensor.is_floating_point() and tensor.itemsize == 1):
        tensor = tensor.dequantize() if tensor.is_quantized else tensor.bfloat16()
    tensor = tensor.to_dense().resolve_conj()
    if is_plain(tensor):
        return kept_copy(tensor, (lambda one: one / scale) if scale != 1 else None)
    return (tensor / scale if scale != 1 else tensor).to("cpu", copy=True)
