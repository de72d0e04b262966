"""Counts the Python calls of a compile, which a busy machine does not change."""

import cProfile
import importlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from types import CodeType
from typing import Any

from ..protocol import CallCounts

# Where each phase begins. They nest, and all else is dynamo's.
_PHASES = (
    ("aot_autograd", "torch._dynamo.output_graph", "OutputGraph", "call_user_compiler"),
    ("inductor", "torch._inductor.compile_fx", None, "_compile_fx_inner"),
    ("kernels", "torch._inductor.codecache", "PyCodeCache", "load_by_key_path"),
)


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
    for phase, module, owner, name in _PHASES:
        holder = importlib.import_module(module)
        holder = getattr(holder, owner) if owner else holder
        setattr(holder, name, counter.counting(phase, getattr(holder, name)))
    with counter.phase("dynamo"):
        first_call()
    by_phase: Counter[str] = Counter()
    by_function: Counter[str] = Counter()
    for phase, profile in counter.profiles.items():
        for entry in profile.getstats():
            if isinstance(entry.code, CodeType):
                by_phase[phase] += entry.callcount
                by_function[_name_of(entry.code)] += entry.callcount
    return CallCounts(by_phase.total(), dict(by_phase), dict(by_function))


def _name_of(code: CodeType) -> str:
    """The name has no line number, since any edit would move that."""
    file = code.co_filename
    _, packaged, inside = file.rpartition("-packages/")
    _, in_torch, below = file.rpartition("/torch/")
    file = inside if packaged else f"torch/{below}" if in_torch else Path(file).name
    return f"{'<generated>' if file.startswith('<') else file}:{code.co_qualname}"
