"""A step that is one call: the forward pass, or what a TorchBench model invokes."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch

from ....schemas.doubts import Doubt
from ..compiler import backends, compile_counters, cudagraphs
from ..devices import Device
from ..errors import describe_error
from ..measure.flops import FlopCounter
from ..measure.observation import Observer
from ..measure.timing import Step, time_steps
from ..model.loaded_model import LoadedModel
from ..model.model_code import ModelCode
from ..protocol import Block, Observed, Side
from ..state.lazy import finish_lazy_parts
from ..state.memory import bytes_of, tensors_held_by
from ..state.snapshot import Snapshot
from . import programs
from .base import Workload
from .carried import Carried
from .programs.generation import GreedyGeneration


class Inference(Workload):
    def __init__(self, loaded: LoadedModel) -> None:
        super().__init__(loaded.spec)
        self.loaded = loaded.with_rewindable_inputs()
        self._snapshot = self._take_snapshot()
        self._changes_inputs = False
        # A program begins each step afresh by itself, and ranks may not take steps of their own.
        is_one_call = not (loaded.program or self.spec.parallel or self.spec.own_step)
        self._carried = Carried(self.loaded) if is_one_call else None
        # Until the first output has shown otherwise.
        self._is_lazy = True
        self._read: list[torch.UntypedStorage] = []

    def step(self, side: Side) -> Step:
        forward = self.forward(side)
        if self.spec.amp_dtype or self._is_lazy:
            return partial(self._run, forward)
        # With nothing of ours between the clock and the model.
        return partial(forward, *self.loaded.args, **self.loaded.kwargs)

    def time(self, side: Side, steps: int, device: Device) -> Block:
        carries = self._carried and self._carried.must_be_put_back
        between = self._put_back if self._changes_inputs or carries else None
        return time_steps(self.step(side), steps, device, between)

    def restore_inputs(self) -> None:
        self._put_back()
        if self._carried:
            self._carried.look()

    def _put_back(self) -> None:
        self._changes_inputs |= self._snapshot.restore()
        if self._carried:
            self._carried.put_back()

    def resident_bytes(self) -> int:
        return bytes_of(self._resident(), self._read, self.spec.device)

    def observe(self) -> Observed:
        if self.spec.backend == "eager" and compile_counters.lowered_graphs():
            self._doubts.append(
                Doubt(
                    "eager_not_eager",
                    "the eager side is not all eager: the model compiled a part of itself",
                )
            )
        if any(isinstance(one, torch.jit.ScriptModule) for one in self.loaded.module.modules()):
            self._doubts.append(
                Doubt(
                    "eager_not_eager",
                    "the eager side is not all eager: the model holds TorchScript",
                )
            )
        try:
            with FlopCounter() as counter:
                self._step_under(seen := Observer())
        except Exception as error:
            self._doubts.append(
                Doubt("unobserved", f"what ran could not be observed: {describe_error(error)}")
            )
            return super().observe()
        self._read = seen.held_storages()
        self._doubts += seen.doubts(self.spec)
        if self._carried:
            self._put_back()
            self._carried.look_if_idle(self._read)
            self._doubts += self._carried.doubts
        flops, arithmetic = self._flops(counter), seen.arithmetic(self.spec)
        return replace(self._observed(seen.threads), flops=flops, arithmetic=arithmetic)

    def _flops(self, counted: FlopCounter) -> int | None:
        return counted.flops

    def _step_under(self, observer: Observer) -> None:
        with observer:
            output = self._run(self.loaded.eager)
        self.note_output(output)

    def _take_snapshot(self) -> Snapshot:
        return Snapshot((self.loaded.args, self.loaded.kwargs))

    @cached_property
    def _compiled(self) -> Callable[..., Any]:
        return cudagraphs.as_one_step(programs.under_backend(self.loaded), self.spec)

    def forward(self, side: Side) -> Callable[..., Any]:
        # Both sides share one set of weights, so a model that fits alone can be measured.
        return self.loaded.eager if side == "eager" else self._compiled

    def _run(self, forward: Callable[..., Any]) -> object:
        with self.loaded.autocast():
            output = forward(*self.loaded.args, **self.loaded.kwargs)
            if self._is_lazy:
                results = finish_lazy_parts(output)
                self._is_lazy = bool(results)
                return (output, *results) if results else output
        return output

    def _resident(self) -> list[torch.Tensor]:
        return tensors_held_by(self.loaded.module) + self.loaded.inputs


class Generating(Inference):
    """A step is a whole generation."""

    def __init__(self, loaded: LoadedModel) -> None:
        super().__init__(loaded)
        # Making the first program may run the model, which must not count as its cold start.
        self.forward("eager")

    def time(self, side: Side, steps: int, device: Device) -> Block:
        generation = self.forward(side)
        assert isinstance(generation, GreedyGeneration)
        generation.first_token_ns.clear()
        block = super().time(side, steps, device)
        return replace(block, first_token_ms=[ns / 1e6 for ns in generation.first_token_ns])

    @cached_property
    def _compiled(self) -> Callable[..., Any]:
        """Each region is a step of its own to cudagraphs, which see no gradient to wait for."""
        return programs.under_backend(self.loaded)


class OwnStep(Inference):
    """A TorchBench model's own `invoke()`, which is what its pytest suite times.

    The backend's module takes the place of the model's own, so it has only one side.
    """

    def __init__(self, loaded: LoadedModel, code: ModelCode) -> None:
        super().__init__(loaded)
        self._invoke = code.required_hook("invoke", loaded.spec)
        self._leaves = loaded.leaves
        if loaded.spec.backend != "eager":
            code.required_hook("set_module", loaded.spec)(backends.prepare(self.loaded))

    def step(self, side: Side) -> Step:
        if self.spec.uses_cudagraphs:
            return cudagraphs.as_one_step(self._invoke_and_clear, self.spec)
        return self._invoke

    def _flops(self, counted: FlopCounter) -> int | None:
        """What was observed is one call of the module, which the step need not be."""
        return None

    def _invoke_and_clear(self) -> None:
        self._invoke()
        cudagraphs.clear_gradients(self._leaves)
