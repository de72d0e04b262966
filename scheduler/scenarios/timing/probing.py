"""Times a fixed workload between a case's blocks, and sets it against the machine's usual time."""

import json
import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import median, pstdev

from benchfleet.schemas.doubts import Doubt

_EVERY_S = 0.06
_REMEMBERED, _FEWEST_REMEMBERED = 100, 3
# A shared machine moves by tens of percent as it is, which the gate allows for.
_FAR_SLOWER = 1.6


class Probing:
    def __init__(self, probe: Callable[[], float]) -> None:
        self._probe, self._due_at = probe, 0.0
        self._times_ms: list[float] = []

    def between_blocks(self) -> None:
        if time.monotonic() >= self._due_at:
            self._times_ms.append(self._probe())
            self._due_at = time.monotonic() + _EVERY_S

    @property
    def level_ms(self) -> float:
        return median(self._times_ms)

    @property
    def noise(self) -> float | None:
        return pstdev(map(math.log, self._times_ms)) if self._times_ms[1:] else None


def doubt_of_speed(level_ms: float, file: Path) -> list[Doubt]:
    """The file remembers this machine's earlier probes, since a neighbour may outlast a run."""
    earlier: list[float] = []
    with suppress(OSError, ValueError, TypeError):
        earlier = [*map(float, json.loads(file.read_bytes()))]
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        new = file.with_suffix(f".{os.getpid()}")
        new.write_text(json.dumps([*earlier, level_ms][-_REMEMBERED:]))
        new.replace(file)
    if len(earlier) < _FEWEST_REMEMBERED or (ratio := level_ms / median(earlier)) < _FAR_SLOWER:
        return []
    text = f"the machine was slow: a fixed workload took {ratio:.1f} times as long as usual"
    return [Doubt("slow_machine", text)]
