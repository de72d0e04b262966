"""Gives each nanosecond of a profiled step to exactly one part."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import torch

from ....schemas.evidence import Pass
from .. import private
from ..protocol import Part
from .marks import GRAPH, KERNEL, MODULE, STEP

_BACKWARD = "autograd::engine::evaluate_function"
_OWN_WORK = ("kernel", "library", "operator", "guards")
# A call of CUDA's, HIP's or Level Zero's. Any of them may wait for the card, even a launch.
_CALL_OF_THE_DRIVER = re.compile(r"(cuda|cu|hip|ze|ur)[A-Z]")


class ProfiledEvent(NamedTuple):
    name: str
    start_ns: int
    end_ns: int
    # Autograd's, which a backward function shares with the operator that recorded it.
    sequence: int = -1
    # A device's kernel has that of the host's event that launched it.
    correlation: int = 0
    on_device: bool = False


@dataclass(frozen=True)
class _Range:
    end_ns: int
    part: Part
    module: str = ""
    sequence: int = -1


def parts_of_each_step(
    events: Sequence[ProfiledEvent],
    kernels: Sequence[Part],
    on_device: bool,
    is_replayed: bool = False,
) -> list[Counter[Part]]:
    """On a device, a part's time is that of what it launched, and Python's is the host's own work.

    The two overlap. Were Python given the rest of the step, a slower kernel would be its gain.
    A step that `is_replayed` when it is timed launches no kernel from Python.
    """
    walk = _Walk(kernels)
    for event in sorted(events, key=lambda event: (event.start_ns, -event.end_ns)):
        if not event.on_device:
            walk.add(event)
    if not on_device:
        return walk.steps
    steps: list[Counter[Part]] = [
        Counter({part: ns for part, ns in one.items() if part.kind == "guards"})
        for one in walk.steps
    ]
    for event in events:
        if event.on_device and (launcher := walk.launchers.get(event.correlation)):
            steps[launcher[0]][launcher[1]] += event.end_ns - event.start_ns
    others = ("guards", "kernel", "library") if is_replayed else ("guards",)
    for step, on_host, waited in zip(steps, walk.steps, walk.in_driver, strict=True):
        own = (ns for part, ns in (on_host - waited).items() if part.kind not in others)
        step[_python("forward", "")] += sum(own)
    return steps


class _Walk:
    """Events nest by time alone: while autograd's thread works, the step's own thread waits."""

    def __init__(self, kernels: Sequence[Part]) -> None:
        self.steps: list[Counter[Part]] = []
        self.in_driver: list[Counter[Part]] = []
        self._in_driver_until_ns = 0
        self.launchers: dict[int, tuple[int, Part]] = {}
        self._kernels = kernels
        self._open: list[_Range] = []
        self._module_of_sequence: dict[int, str] = {}

    def add(self, event: ProfiledEvent) -> None:
        while self._open and self._open[-1].end_ns <= event.start_ns:
            self._open.pop()
        if event.name == STEP:
            self.steps.append(Counter())
            self.in_driver.append(Counter())
            inner = _Range(event.end_ns, _python("forward", ""))
        elif self._open:
            outer = self._open[-1]
            inner = self._inside(replace(outer, end_ns=min(outer.end_ns, event.end_ns)), event)
            self.steps[-1][outer.part] -= inner.end_ns - event.start_ns
        else:
            return
        self.steps[-1][inner.part] += inner.end_ns - event.start_ns
        if _CALL_OF_THE_DRIVER.match(event.name) and event.start_ns >= self._in_driver_until_ns:
            self.in_driver[-1][inner.part] += inner.end_ns - event.start_ns
            self._in_driver_until_ns = inner.end_ns
        self.launchers.setdefault(event.correlation, (len(self.steps) - 1, inner.part))
        self._open.append(inner)

    def _inside(self, outer: _Range, event: ProfiledEvent) -> _Range:
        name, module, step_pass = event.name, outer.module, outer.part.step_pass
        if outer.part.kind in _OWN_WORK:
            return outer
        if step_pass == "forward" and event.sequence >= 0 and not name.startswith(_BACKWARD):
            outer = replace(outer, sequence=event.sequence)
            self._module_of_sequence[event.sequence] = module
        if name.startswith(KERNEL):
            return replace(outer, part=_below(module, self._kernels[int(name[len(KERNEL) :])]))
        if name.startswith(GRAPH) and step_pass == "forward":
            module = self._module_of_sequence[outer.sequence] = name[len(GRAPH) :]
            return replace(outer, module=module)
        if name == "TorchDynamo Cache Lookup":
            return replace(outer, part=Part("guards", "forward", (("", "guards"),)))
        if name.startswith(MODULE):
            module = name[len(MODULE) :]
        elif name.startswith(_BACKWARD):
            module, step_pass = self._module_of_sequence.get(event.sequence, ""), "backward"
        elif name.startswith("Optimizer.step"):
            step_pass = "optimizer"
        elif _does_work(name):
            source = module, name.replace("::", ".")
            return replace(outer, part=Part("operator", step_pass, (source,)))
        else:
            return outer
        return replace(outer, module=module, part=_python(step_pass, module))


def _python(step_pass: Pass, module: str) -> Part:
    return Part("python", step_pass, ((module, "python"),))


@cache
def _below(module: str, part: Part) -> Part:
    paths = (".".join(filter(None, (module, inner))) for inner, _ in part.sources)
    return replace(part, sources=(*zip(paths, (one for _, one in part.sources), strict=True),))


@cache
def _does_work(name: str) -> bool:
    """A view does no work. Nor does a wrapper such as `aten::linear`, which only calls others."""
    space, _, short = name.partition("::")
    if not (space.isidentifier() and short.isidentifier()) or short.startswith("empty"):
        return False
    operator = getattr(getattr(torch.ops, space), short, None)
    overloads = [getattr(operator, one) for one in operator.overloads()] if operator else []
    known = [one for one in overloads if private.HAS_KERNEL.get()(one.name())]
    known = [
        one for one in known if not any(given.is_out for given in private.SCHEMA.of(one).arguments)
    ]
    composite = torch.DispatchKey.CompositeImplicitAutograd
    passes_on = (one.is_view or one.has_kernel_for_dispatch_key(composite) for one in known)
    return bool(known) and not all(passes_on) and short != "_unsafe_view"
