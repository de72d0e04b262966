"""What gets timed. Timing, memory and tracing know only the `Workload` protocol."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Literal, Protocol

import torch

from . import backends
from .subject import Subject
from .tensors import storage_bytes, tensors_in
from .wire import Verdict

Side = Literal["eager", "backend"]
Step = Callable[[], object]


class Workload(Protocol):
    def step(self, side: Side) -> Step:
        """One unit of work. Asking for the backend's may compile it."""

    def resident_bytes(self) -> int:
        """The memory that it holds between steps."""

    def check(self) -> dict[str, int]:
        """Raises a Verdict if the steps so far were not real work; else returns its counts."""


class Inference:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject

    @cached_property
    def _compiled(self) -> Callable[..., Any]:
        return backends.prepare(self.subject)

    def step(self, side: Side) -> Step:
        # Both sides share one set of weights, so a model that fits alone can be measured.
        return partial(self._run, self.subject.module if side == "eager" else self._compiled)

    def _run(self, forward: Callable[..., Any]) -> object:
        with self.subject.autocast():
            return forward(*self.subject.args, **self.subject.kwargs)

    def _resident(self) -> list[torch.Tensor]:
        module = self.subject.module
        return [*module.parameters(), *module.buffers(), *self.subject.inputs]

    def resident_bytes(self) -> int:
        return storage_bytes(self._resident())

    def check(self) -> dict[str, int]:
        return {}


class Training(Inference):
    """Forward, loss, backward and an optimizer step. The backend compiles the module alone."""

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        parameters = [p for p in subject.module.parameters() if p.requires_grad]
        if not parameters:
            raise Verdict("the model has no parameter to train")
        self._optimizer = subject.make_optimizer(parameters)
        scaled = subject.spec.amp_dtype == "float16"
        self._scaler = torch.amp.GradScaler(subject.spec.device, enabled=scaled)
        self._loss = torch.zeros(())
        self._steps = self._updates = 0
        self._optimizer.register_step_post_hook(self._count_update)

    def _count_update(self, *_: object) -> None:
        self._updates += 1

    def _run(self, forward: Callable[..., Any]) -> None:
        subject = self.subject
        with subject.autocast():
            loss = subject.loss(forward(*subject.args, **subject.kwargs))
        self._scaler.scale(loss).backward()
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad(set_to_none=True)
        self._loss = loss.detach()
        self._steps += 1

    def _resident(self) -> list[torch.Tensor]:
        return super()._resident() + tensors_in(list(self._optimizer.state.values()))

    def check(self) -> dict[str, int]:
        if not self._loss.isfinite().all():
            raise Verdict(
                f"training diverged: the loss is {self._loss.sum().item()} (NaN or infinite) "
                f"after {self._steps} steps"
            )
        # On overflow the scaler leaves out the optimizer, and the step does less work.
        skipped = self._steps - self._updates
        return {"skipped_optimizer_steps": skipped} if self._scaler.is_enabled() else {}


def workload_for(subject: Subject) -> Workload:
    return Training(subject) if subject.spec.training else Inference(subject)
