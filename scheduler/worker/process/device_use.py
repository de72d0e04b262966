"""How a case's processes have the use of their device."""

from contextlib import AbstractContextManager, nullcontext
from typing import Protocol


class Stoppable(Protocol):
    def note_descendants(self) -> None: ...

    def freeze(self) -> None: ...

    def thaw(self) -> None: ...

    def move_to(self, cores: list[int]) -> None: ...


class DeviceUse:
    """A case has its device to itself. One that shares it overrides these, and may be stopped."""

    number = 0

    def __init__(self) -> None:
        self.processes: list[Stoppable] = []

    @property
    def processes_on_device(self) -> int:
        return len(self.processes)

    def stopped_s(self, start: float, end: float) -> float:
        """Measures how long it was stopped or waiting between two times of `time.monotonic`."""
        return 0

    def add(self, process: Stoppable) -> None:
        self.processes.append(process)

    def stoppable(self) -> AbstractContextManager[None]:
        """Within it, another case may stop this one's processes."""
        return nullcontext()

    def alone(self) -> AbstractContextManager[None]:
        """Within it, the case has all of the worker's cores, and no other case runs."""
        return nullcontext()
