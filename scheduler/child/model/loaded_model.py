"""A module with its inputs, on the device and in the precision asked for."""

import random
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch

from ....schemas.doubts import Doubt
from ..errors import CaseFailure, Skip
from ..measure.observation import LAYOUTS, Observer
from ..protocol import Spec
from ..state.memory import tensors_held_by
from ..state.snapshot import rewindable
from ..state.tensors import map_tensors, tensors_in
from . import input_sets
from .model_code import ModelCode
from .optimizers import Optimizers

_SEED = 1337

# Gives what is to be called in place of a region of a program.
ChangeRegion = Callable[[Callable[..., Any]], Callable[..., Any]]


def unchanged(region: Callable[..., Any]) -> Callable[..., Any]:
    return region


def seed_everything(seed: int = _SEED) -> None:
    torch.manual_seed(seed)
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed)


def default_loss(output: Any) -> torch.Tensor:
    """Takes the model's own loss, else the mean square, which is bounded and cannot run away."""
    own = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
    if isinstance(own, torch.Tensor):
        return own.mean()
    terms = [
        real.to(torch.promote_types(real.dtype, torch.float32)).square().mean()
        for tensor in _outputs(output)
        if tensor.requires_grad and tensor.numel()
        for real in ([tensor.real, tensor.imag] if tensor.is_complex() else [tensor])
    ]
    if not terms:
        raise CaseFailure("no output needs a gradient, so there is nothing to train")
    return sum(terms[1:], terms[0])


def _outputs(output: Any) -> list[torch.Tensor]:
    """Dynamo guards on each `id` that `tensors_in` takes, and would recompile at every step."""
    if not torch.compiler.is_compiling():
        return tensors_in(output)
    if isinstance(output, torch.Tensor):
        return [output]
    if isinstance(output, Mapping | tuple | list):
        items = output.values() if isinstance(output, Mapping) else output
        return [tensor for item in items for tensor in _outputs(item)]
    if is_dataclass(output):
        return _outputs([getattr(output, one.name) for one in fields(output)])
    return [] if output is None else tensors_in(output)


def built_module(code: ModelCode, spec: Spec) -> torch.nn.Module:
    if spec.pretrained and not code.takes("build", "pretrained"):
        raise Skip("the model has no pretrained weights: its build() takes no `pretrained`")
    if spec.pretrained and spec.scale == "tiny" and code.takes("build", "scale"):
        raise Skip("pretrained weights fit the full scale only")
    # Made on the CPU, so that the seed gives the same numbers whatever the device.
    seed_everything()
    module = code.required_hook("build", spec)()
    if isinstance(module, type):
        raise CaseFailure(f"build() returned the class {module.__name__}, not an instance of it")
    if not isinstance(module, torch.nn.Module):
        raise CaseFailure(f"build() returned {type(module).__name__}, not a torch.nn.Module")
    return module


@dataclass(frozen=True)
class _LossOfMore:
    """It wraps a model's `loss` that names `inputs` or `targets`."""

    function: Callable[..., torch.Tensor]
    inputs: Any = None
    targets: Any = None

    def __call__(self, output: Any, targets: Any = None) -> torch.Tensor:
        """A model's own step may give it other targets, such as those of a part of the batch."""
        targets = self.targets if targets is None else targets
        return self.function(output, inputs=self.inputs, targets=targets)


@dataclass(frozen=True)
class LoadedModel:
    spec: Spec
    module: torch.nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    loss: Callable[[Any], torch.Tensor] = default_loss
    own_optimizer: Callable[..., Any] | None = None
    input_checksum: str | None = None
    # For each of `inputs`, those that hold the batch. Known only where they are to be dynamic.
    batch_dimensions: tuple[list[int], ...] = ()
    batch_size_in_doubt: bool = False
    targets: Any = None
    # Whether `example_inputs` returned a tensor on its own.
    is_lone_input: bool = False
    # Makes what is called in the module's place.
    program: Callable[["LoadedModel", ChangeRegion], Callable[..., Any]] | None = None
    # Those that the program steps.
    optimizers: Optimizers | None = None
    # Calls the model's `example_inputs` again.
    make_inputs: Callable[[], Any] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.loss, _LossOfMore):
            inputs = self.as_given(self.args, self.kwargs)
            object.__setattr__(self, "loss", _LossOfMore(self.loss.function, inputs, self.targets))

    @classmethod
    def build(cls, code: ModelCode, spec: Spec) -> "LoadedModel":
        module = built_module(code, spec)
        seed_everything()
        if spec.input_file:
            make, inputs = None, input_sets.read(spec.input_file, spec.input_index)
        else:
            make = partial(code.required_hook("example_inputs", spec), spec.batch_size)
            inputs = make()
        args, kwargs = as_arguments(inputs)
        # Seeded random inputs have none: their bits may differ between processors and releases.
        checksum = input_sets.checksum((args, kwargs)) if spec.input_set else None
        module.train(spec.training and not spec.eval_mode)
        loaded = cls(spec, module, args, kwargs, input_checksum=checksum, make_inputs=make)
        loaded = replace(loaded, is_lone_input=isinstance(inputs, torch.Tensor))
        return (loaded._ready_to_train(code) if spec.training else loaded).placed()

    def _ready_to_train(self, code: ModelCode) -> "LoadedModel":
        spec, module = self.spec, self.module
        loss, optimizer, targets = code.hook("loss", spec), code.hook("optimizer", spec), None
        if code.hook("example_targets", spec):
            targets = code.required_hook("example_targets", spec)(spec.batch_size)
        elif user := next((n for n in ("loss", code.step) if n and code.takes(n, "targets")), None):
            raise CaseFailure(f"{user}() names `targets`, but there is no example_targets()")
        if code.takes("loss", "inputs") or code.takes("loss", "targets"):
            loss = _LossOfMore(code.hook_by_names("loss", spec, ("inputs", "targets"), first=1))
        elif targets is not None and not (code.step and code.takes(code.step, "targets")):
            raise CaseFailure("there is an example_targets(), but no loss or step names `targets`")
        if code.takes("optimizer", "model"):
            by_names = code.hook_by_names("optimizer", spec, ("model", "parameters"))

            def optimizer(parameters: list[torch.Tensor]) -> Any:
                return by_names(model=module, parameters=parameters)

        return replace(self, loss=loss or default_loss, own_optimizer=optimizer, targets=targets)

    @cached_property
    def eager(self) -> Callable[..., Any]:
        """A step calls this with the inputs."""
        return self.program(self, unchanged) if self.program else self.module

    def as_given(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Returns the inputs, in the form in which `example_inputs` returned them."""
        return args[0] if self.is_lone_input else kwargs or args

    def placed(self) -> "LoadedModel":
        spec = self.spec
        dtype = None if spec.precision in ("float32", "amp") else getattr(torch, spec.precision)

        def place(tensor: torch.Tensor) -> torch.Tensor:
            tensor = tensor.to(spec.device, dtype if tensor.is_floating_point() else None)
            if spec.channels_last and tensor.dim() in LAYOUTS:
                return tensor.contiguous(memory_format=LAYOUTS[tensor.dim()])
            return tensor

        self.module._apply(place)
        args, kwargs, targets = map_tensors(place, (self.args, self.kwargs, self.targets))
        return replace(self, args=args, kwargs=kwargs, targets=targets)

    def with_rewindable_inputs(self) -> "LoadedModel":
        kwargs = {name: rewindable(value) for name, value in self.kwargs.items()}
        return replace(self, args=tuple(map(rewindable, self.args)), kwargs=kwargs)

    @property
    def inputs(self) -> list[torch.Tensor]:
        return tensors_in((self.args, self.kwargs))

    def inputs_from_seed(self, seed: int) -> list[torch.Tensor]:
        """Returns the tensors of other example inputs, or none if there is only the one set."""
        seed_everything(seed)
        made = tensors_in(as_arguments(self.make_inputs())) if self.make_inputs else []
        return [*{id(one): one.detach() for one in made if one.layout == torch.strided}.values()]

    @property
    def leaves(self) -> list[torch.Tensor]:
        """A backward pass gives each of these a gradient."""
        held = (*self.inputs, *tensors_held_by(self.module))
        return [*{id(one): one for one in held if one.requires_grad and one.is_leaf}.values()]

    def autocast(self, cache_enabled: bool | None = None) -> AbstractContextManager[Any]:
        if self.spec.amp_dtype is None:
            return nullcontext()
        dtype = getattr(torch, self.spec.amp_dtype)
        return torch.autocast(self.spec.device, dtype, cache_enabled=cache_enabled)

    def forward(self) -> Any:
        with self.autocast():
            return self.eager(*self.args, **self.kwargs)

    def amp_is_idle(self) -> bool:
        """Says whether amp was asked for, yet an eager pass computes nothing in its dtype."""
        if self.spec.amp_dtype is None:
            return False
        with Observer() as seen:
            self.forward()
        return getattr(torch, self.spec.amp_dtype) not in seen.dtypes

    def with_batch_found(self, code: ModelCode) -> tuple["LoadedModel", list[Doubt]]:
        """Finds the batch in the inputs. Also returns what is in doubt about it."""
        spec, size = self.spec, self.spec.batch_size
        shapes = [_shape(tensor) for tensor in self.inputs]
        dynamic, leads = spec.dynamic == "batch", any(shape[:1] == [size] for shape in shapes)
        doubts, dimensions = [], [[k for k, n in enumerate(s) if n == size] for s in shapes]
        # A length may equal the size by chance: ask for another, and see which lengths follow.
        larger = None if leads and not dynamic else _shapes_at(size + 1, code, spec)
        possible = any(dimensions) or len(shapes) % size == 0
        in_doubt = not (leads or spec.input_file or (possible and larger != shapes))
        if in_doubt := in_doubt and spec.workload == "step":
            doubts.append(
                Doubt(
                    "other_batch_size",
                    f"the inputs do not have batch size {size}: their shapes are {shapes[:4]}",
                )
            )
        if larger and larger != shapes and [*map(len, larger)] == [*map(len, shapes)]:
            pairs = zip(shapes, larger, strict=True)
            dimensions = [[k for k, n in enumerate(old) if n != new[k]] for old, new in pairs]
        elif dynamic and any(len(found) > 1 for found in dimensions):
            doubts.append(
                Doubt(
                    "unknown_batch",
                    f"cannot tell which dimension of {size} is the batch: the first is dynamic",
                )
            )
            dimensions = [found[:1] for found in dimensions]
        if dynamic and size == 1:
            doubts.append(
                Doubt(
                    "static_batch",
                    "the batch is not dynamic: torch compiles a size of 1 as a constant",
                )
            )
        return replace(self, batch_dimensions=(*dimensions,), batch_size_in_doubt=in_doubt), doubts


def _shape(tensor: torch.Tensor) -> list[int]:
    """The parts of a nested tensor differ in size, so only their number is known."""
    return [tensor.size(0)] if tensor.is_nested else list(tensor.shape)


def _shapes_at(size: int, code: ModelCode, spec: Spec) -> list[list[int]] | None:
    """Returns None if the model has its inputs at one size only."""
    if spec.input_file:
        return None
    try:
        inputs = as_arguments(code.required_hook("example_inputs", spec)(size))
    except Exception:
        return None
    return [_shape(tensor) for tensor in tensors_in(inputs)]


def as_arguments(inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(inputs, Mapping):
        return (), dict(inputs)
    if isinstance(inputs, tuple | list):
        return tuple(inputs), {}
    if isinstance(inputs, torch.Tensor):
        return (inputs,), {}
    raise CaseFailure(f"example_inputs() returned {type(inputs).__name__}, not a tuple or a dict")
