"""A training step: ours, the model's own, or upstream's."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch

from ....schemas.doubts import Doubt
from ..compiler import backends, cudagraphs
from ..devices import Device
from ..errors import CaseFailure, Skip
from ..measure.observation import Observer
from ..measure.timing import Step
from ..model.loaded_model import LoadedModel
from ..model.optimizers import Optimizers
from ..protocol import Block, Observed, Side
from ..state.tensors import tensors_in
from . import programs
from .inference import Inference
from .programs.training_step import modules_outside_regions


class Training(Inference):
    """A step is forward, loss, backward and an update. By default only the module is compiled."""

    def __init__(self, loaded: LoadedModel) -> None:
        super().__init__(loaded)
        self._optimizers = loaded.optimizers or Optimizers.of(
            loaded.spec, loaded.module, loaded.own_optimizer
        )
        # Not the optimizer's alone: a gradient that is left is added to, which is other work.
        leaves = (*loaded.leaves, *self._optimizers.parameters)
        self._leaves = [*{id(one): one for one in leaves}.values()]
        self._loss = torch.zeros(())
        self._steps = 0

    def step(self, side: Side) -> Step:
        if side == "backend" and self.spec.compile_step:
            return partial(self._take, self._whole_step)
        return partial(self._run, self.forward(side))

    def time(self, side: Side, steps: int, device: Device) -> Block:
        before = self._optimizers.updates
        block = super().time(side, steps, device)
        if not self._loss.isfinite().all():
            self._diverged(f"the loss is {self._loss.sum().item()} (NaN or infinite)")
        # On overflow the scaler leaves out the optimizer, and the step does less work.
        after = self._optimizers.updates
        skipped = None if before is None or after is None else max(0, steps - (after - before))
        return replace(block, skipped_optimizer_steps=skipped)

    def _step_under(self, observer: Observer) -> None:
        """Only the forward pass is observed, since a setting's precision speaks of that."""

        def forward(*args: Any, **kwargs: Any) -> Any:
            with observer:
                return self.loaded.module(*args, **kwargs)

        self._run(forward)

    def _diverged(self, how: str) -> None:
        message = f"training diverged: {how} after {self._steps} steps"
        raise CaseFailure(message, "diverged", steps=self._steps)

    @cached_property
    def _whole_step(self) -> Callable[..., Any]:
        whole = programs.compiled(self.loaded, partial(self._train, self.loaded.module))
        return cudagraphs.as_one_step(whole, self.spec)

    def _take(self, step: Callable[..., Any]) -> None:
        self._end_step(step(*self.loaded.args, **self.loaded.kwargs))

    def _run(self, forward: Callable[..., Any]) -> None:
        self._end_step(self._train(forward, *self.loaded.args, **self.loaded.kwargs))

    def _train(self, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> torch.Tensor:
        with self.loaded.autocast():
            output = forward(*args, **kwargs)
            loss = self.loaded.loss(list(output) if isinstance(output, Iterator) else output)
        del output
        self._optimizers.scaler.scale(loss).backward()
        self._optimizers.step()
        return loss

    def _end_step(self, loss: torch.Tensor) -> None:
        cudagraphs.clear_gradients(self._leaves)
        self._loss = loss.detach()
        self._steps += 1

    def _resident(self) -> list[torch.Tensor]:
        state = [[*one.state.values()] for one in self._optimizers.each]
        return super()._resident() + tensors_in((state, self.loaded.targets))


class TrainingForward(Inference):
    """The first half of a training step: autograd records it, and its graph is then dropped."""

    def _run(self, forward: Callable[..., Any]) -> torch.Tensor:
        with self.loaded.autocast():
            output = forward(*self.loaded.args, **self.loaded.kwargs)
            return self.loaded.loss(list(output) if isinstance(output, Iterator) else output)


class OwnTraining(Training):
    """The step is the function that the metadata names. It clears its own gradients."""

    def observe(self) -> Observed:
        if self.spec.backend != "eager":
            with modules_outside_regions(self.loaded.module) as paths:
                self.step("backend")()
            if paths:
                text = (
                    f"the step is not all compiled: it calls {paths[0]}, which it did not get as "
                    "an attribute or item of `model`"
                )
                self._doubts.append(Doubt("partly_compiled", text))
        return super().observe()

    def _step_under(self, observer: Observer) -> None:
        def observed(region: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            with observer:
                return region(*args, **kwargs)

        assert self.loaded.program
        self._run(self.loaded.program(self.loaded, lambda region: partial(observed, region)))

    @cached_property
    def _whole_step(self) -> Callable[..., Any]:
        return cudagraphs.as_one_step(programs.whole_step(self.loaded), self.spec)

    def _train(self, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return forward(*args, **kwargs)

    def _end_step(self, loss: torch.Tensor | float) -> None:
        self._loss = loss.detach() if isinstance(loss, torch.Tensor) else torch.tensor(loss)
        self._steps += 1


class UpstreamTraining(Training):
    """A dynamo backend compiles the whole step. Any other gets the module alone."""

    def __init__(self, loaded: LoadedModel) -> None:
        from .upstream_step import UpstreamStep

        super().__init__(loaded)
        if len(optimizers := self._optimizers.each) > 1:
            raise Skip("upstream's step has one optimizer, and the model has several")
        self._around = partial(UpstreamStep, optimizer=next(iter(optimizers), None))
        self._eager = self._around(self.loaded)

    def step(self, side: Side) -> Step:
        return partial(self._take, self._eager if side == "eager" else self._compiled)

    @cached_property
    def _compiled(self) -> Callable[..., Any]:
        if not backends.uses_dynamo(self.spec):
            module: Any = backends.prepare(self.loaded)
            return self._around(replace(self.loaded, module=module))
        whole = backends.prepare(replace(self.loaded, module=self._eager))
        return cudagraphs.as_one_step(whole, self.spec)

    def _diverged(self, how: str) -> None:
        """Upstream's loss has no lower bound and it keeps such rows, so this is only a doubt."""
        self._doubts.append(Doubt("diverged", f"training diverged: {how}"))
