"""What timing, memory and tracing know of any work."""

from abc import ABC, abstractmethod
from typing import Any

import torch

from ....schemas.doubts import Doubt
from ..devices import Device
from ..measure.observation import not_finite
from ..measure.timing import Step
from ..protocol import Block, Observed, Side, Spec


class Workload(ABC):
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self._doubts: list[Doubt] = []

    @property
    def doubts(self) -> list[Doubt]:
        return [*dict.fromkeys(self._doubts)]

    @abstractmethod
    def step(self, side: Side) -> Step:
        """Returns one unit of work. Asking for the backend's may compile it."""

    @abstractmethod
    def time(self, side: Side, steps: int, device: Device) -> Block:
        """Raises CaseFailure if the steps were not real work."""

    def note_output(self, output: object) -> None:
        if doubt := not_finite(output):
            self._doubts.append(doubt)

    def restore_inputs(self) -> None:  # noqa: B027
        """Call it after any use of the model."""

    def resident_bytes(self) -> int:
        """Returns the memory that it holds between steps."""
        return 0

    def observe(self) -> Observed:
        return self._observed(torch.get_num_threads())

    def _observed(self, threads: int) -> Observed:
        if threads != self.spec.threads:
            text = f"the thread count is not {self.spec.threads}: the model's code set it to"
            self._doubts.append(Doubt("own_threads", f"{text} {threads}"))
        if (matmuls := _matmul_precision(self.spec)) and self.spec.precision == "float32":
            text = f"the precision is not float32: matrix products may use {matmuls}"
            self._doubts.append(Doubt("other_precision", text))
        return Observed(threads, self.doubts)


def _matmul_precision(spec: Spec) -> str | None:
    """Returns the precision that a model's code has allowed in place of float32, if any."""
    backends_: Any = torch.backends
    allowed = {backends_.cuda.matmul.fp32_precision, backends_.mkldnn.matmul.fp32_precision}
    return min(allowed - {"none", "ieee", spec.allows_tf32 and "tf32"}, default=None)
