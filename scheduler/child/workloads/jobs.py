"""A whole job, whose step is an epoch."""

import math
import time
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from ....schemas.setting import Setting, declaration_of
from ..devices import Device
from ..errors import CaseFailure, Skip
from ..measure.timing import Step
from ..model.loaded_model import seed_everything
from ..model.model_code import ModelCode
from ..protocol import Block, Side, Spec
from .base import Workload

# Any other switch would be in the row's variant and not in what ran, even one that is added later.
_FOR_ANY_JOB = (
    "mode",
    "backend",
    "device",
    "python",
    "env",
    "params",
    "scale",
    "input_set",
    "cudagraphs",
)
# These are set in the case's process, and so miss a command's.
_FOR_A_FUNCTION = ("deterministic", "tf32")


def _ignored_switches(code: ModelCode, spec: Spec) -> list[str]:
    obeyed = {*_FOR_ANY_JOB, "batch_size", *(() if code.is_command else _FOR_A_FUNCTION)}
    obeyed |= {"pretrained"} if code.takes("build_job", "pretrained") else set()
    return [
        flag.names.split()[-1]
        for one in fields(Setting)
        if one.name not in obeyed and (value := getattr(spec, one.name)) != one.default
        for flag in declaration_of(one).flags
        if flag.sets in (value, None)
    ]


class Epochs(Workload):
    def __init__(self, code: ModelCode, spec: Spec) -> None:
        super().__init__(spec)
        asked = (spec.kind, spec.mode, spec.backend, spec.precision)
        if spec.optimizer or asked != ("performance", "training", "eager", "float32"):
            raise Skip(
                "a whole job is timed as it is written: training, in eager and float32"
                + (", with its own optimizer" if spec.optimizer else "")
            )
        if ignored := _ignored_switches(code, spec):
            raise Skip(f"a whole job is timed as it is written, so {ignored[0]} would do nothing")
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
        """With the collector on, as the job would run."""
        samples_ms, loss = [], None
        for _ in range(steps):
            started = time.perf_counter()
            returned = self._epoch()
            loss = None if returned is None else float(returned)
            device.synchronize()
            samples_ms.append((time.perf_counter() - started) * 1000)
        if loss is not None and not math.isfinite(loss):
            raise CaseFailure(f"training diverged: the loss is {loss} (NaN or infinite)")
        return Block(samples_ms, loss=loss)
