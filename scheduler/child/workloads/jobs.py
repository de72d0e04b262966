"""A whole job, whose step is an epoch."""

import math
import time
from collections.abc import Callable
from typing import Any

from ..devices import Device
from ..errors import CaseFailure, Skip
from ..measure.timing import Step
from ..model.loaded_model import seed_everything
from ..model.model_code import ModelCode
from ..protocol import Block, Side, Spec
from .base import Workload


class Epochs(Workload):
    def __init__(self, code: ModelCode, spec: Spec) -> None:
        super().__init__(spec)
        if spec.pretrained and not code.takes("build_job", "pretrained"):
            raise Skip("the job has no pretrained weights, so --pretrained would do nothing")
        code.check_params(spec)
        seed_everything()
        match code.required_hook("build_job", spec)():
            case (epoch, str() | None as dataset) if callable(epoch):
                self._epoch: Callable[[], Any] = epoch
                self.dataset: str | None = dataset
            case other:
                parts = other if isinstance(other, tuple | list) else [other]
                raise CaseFailure(
                    "build_job() should return a function and the name of its data, not "
                    + ", ".join(type(part).__name__ for part in parts[:3])
                )

    def step(self, side: Side) -> Step:
        return self._epoch

    def time(self, side: Side, steps: int, device: Device) -> Block:
        """The garbage collector stays on, as it would in the real job."""
        samples_ms, loss = [], None
        for _ in range(steps):
            started = time.perf_counter()
            returned = self._epoch()
            loss = None if returned is None else float(returned)
            device.synchronize()
            samples_ms.append((time.perf_counter() - started) * 1000)
        if loss is not None and not math.isfinite(loss):
            raise CaseFailure(
                f"training diverged: the loss is {loss} (NaN or infinite)", "diverged"
            )
        return Block(samples_ms, loss=loss)
