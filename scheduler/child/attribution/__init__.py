"""Where a step's time goes: torch's profiler, with marks around each module and generated call."""

from collections.abc import Iterable, Iterator
from functools import partial
from statistics import fmean
from typing import Any

from ..compiler import backends
from ..devices import Device
from ..measure.timing import time_steps
from ..model.loaded_model import LoadedModel
from ..protocol import Part
from ..workloads import Workload
from . import marks
from .events import ProfiledEvent, parts_of_each_step


def attribute(
    workload: Workload, loaded: LoadedModel, steps: int, device: Device, mean: bool = False
) -> list[tuple[Part, float]]:
    step, mark = workload.step("backend"), marks.marker()
    paths = {id(module): path for path, module in loaded.module.named_modules()}

    def marked_step() -> None:
        with mark(marks.STEP):
            step()
            device.synchronize()

    # Marks on a compiled module would make dynamo compile it again.
    modules = () if backends.uses_dynamo(loaded.spec) else loaded.module.modules()
    with marks.on_modules(modules, paths), marks.on_kernels(paths) as kernels:
        work = partial(time_steps, marked_step, steps, device, workload.restore_inputs)
        events = [*_events(device.profile(work))]
    each = parts_of_each_step(events, kernels, device.type != "cpu", loaded.spec.uses_cudagraphs)
    times = {part: sorted(one[part] / 1e6 for one in each) for part in set().union(*each)}
    # The lower quartile, as in a comparison's own turns: noise only ever adds time.
    return [(part, fmean(ms) if mean else ms[(len(ms) - 1) // 4]) for part, ms in times.items()]


def _events(recorded: Iterable[Any]) -> Iterator[ProfiledEvent]:
    for one in recorded:
        on_device = one.device_type().name != "CPU"
        # The device's copy of a mark spans its kernels, and the gaps between them.
        if not (on_device and one.is_user_annotation()):
            start = one.start_ns()
            # A kernel, and the runtime's call that launched it, link to torch's own event.
            launch = one.linked_correlation_id() or (0 if on_device else one.correlation_id())
            end = start + one.duration_ns()
            yield ProfiledEvent(one.name(), start, end, one.sequence_nr(), launch, on_device)
