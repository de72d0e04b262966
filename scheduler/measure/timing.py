"""Times steps by the host's clock, with the device's work finished at each reading."""

import gc
from time import perf_counter_ns

from .devices import Device
from .wire import Reply
from .workload import Step


def time_steps(step: Step, steps: int, device: Device) -> Reply:
    synchronize, marks = device.synchronize, device.timing_marks(steps)
    samples_ns = []
    synchronize()
    # A collection would land on whichever side happened to be running.
    gc.disable()
    try:
        for start_mark, end_mark in marks or [(None, None)] * steps:
            started = perf_counter_ns()
            if start_mark is None or end_mark is None:
                step()
            else:
                start_mark.record()
                step()
                end_mark.record()
            synchronize()
            samples_ns.append(perf_counter_ns() - started)
    finally:
        gc.enable()
    return {
        "samples_ms": [sample / 1e6 for sample in samples_ns],
        "device_samples_ms": [start.elapsed_time(end) for start, end in marks],
    }
