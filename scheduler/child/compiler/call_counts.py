"""Counts the Python calls of a compile, which a busy machine does not change."""

import cProfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from types import CodeType
from typing import Any

from .. import private
from ..protocol import CallCounts

# Where each phase begins. They nest, and all else is dynamo's.
_PHASES = {
    "aot_autograd": private.AOT_AUTOGRAD_BEGINS,
    "inductor": private.INDUCTOR_BEGINS,
    "kernels": private.KERNELS_BEGIN,
}


class _Counter:
    def __init__(self) -> None:
        self.profiles: dict[str, cProfile.Profile] = {}
        self._active: list[cProfile.Profile] = []

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        for outer in self._active[-1:]:
            outer.disable()
        self._active.append(self.profiles.setdefault(name, cProfile.Profile(builtins=False)))
        self._active[-1].enable(subcalls=False, builtins=False)
        try:
            yield
        finally:
            self._active.pop().disable()
            for outer in self._active[-1:]:
                outer.enable(subcalls=False, builtins=False)

    def counting(self, name: str, function: Any) -> Callable[..., Any]:
        @wraps(function)
        def counted(*args: Any, **kwargs: Any) -> Any:
            with self.phase(name):
                return function(*args, **kwargs)

        return counted


def count_calls(first_call: Callable[[], object]) -> CallCounts:
    """It leaves torch patched, so the process is good for nothing else."""
    counter = _Counter()
    there = {phase: begins for phase, begins in _PHASES.items() if begins.exists()}
    has_phases = len(there) == len(_PHASES)
    for phase, begins in there.items():
        begins.set(counter.counting(phase, begins.get()))
    with counter.phase("dynamo"):
        first_call()
    by_phase: Counter[str] = Counter()
    by_function: Counter[str] = Counter()
    for phase, profile in counter.profiles.items():
        for entry in profile.getstats():
            if isinstance(entry.code, CodeType):
                by_phase[phase] += entry.callcount
                by_function[_name_of(entry.code)] += entry.callcount
    return CallCounts(by_phase.total(), dict(by_phase) if has_phases else None, dict(by_function))


def _name_of(code: CodeType) -> str:
    """The name has no line number, since any edit would move that."""
    file = code.co_filename
    _, packaged, inside = file.rpartition("-packages/")
    _, in_torch, below = file.rpartition("/torch/")
    file = inside if packaged else f"torch/{below}" if in_torch else Path(file).name
    return f"{'<generated>' if file.startswith('<') else file}:{code.co_qualname}"
