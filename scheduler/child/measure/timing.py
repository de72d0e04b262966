"""Times steps by the host's clock, with the device's work finished at each reading."""

import gc
from collections.abc import Callable
from time import perf_counter_ns

from ..devices import Device
from ..protocol import Block

Step = Callable[[], object]

# Long enough that reading the clock, and waiting for a GPU, are a small part of it.
_LOOP_NS = {"cpu": 200_000}
_GPU_LOOP_NS = 2_000_000
_TRIAL_CALLS = 5


def time_steps(step: Step, steps: int, device: Device, between: Step | None = None) -> Block:
    """`between` runs after each step, off the clock."""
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
            if between:
                between()
                synchronize()
    finally:
        gc.enable()
    device_samples_ms = [start.elapsed_time(end) for start, end in marks]
    return Block([sample / 1e6 for sample in samples_ns], device_samples_ms)


def calls_per_loop(call: Step, device: Device, between: Step | None = None) -> int:
    quickest_ms = min(time_steps(call, _TRIAL_CALLS, device, between).samples_ms)
    return max(1, round(_LOOP_NS.get(device.type, _GPU_LOOP_NS) / 1e6 / quickest_ms))


def time_loops(calls: list[Step], loops: int, device: Device, between: Step | None = None) -> Block:
    """This is for calls too short to time singly: each sample is the mean over one loop."""

    def loop() -> None:
        for call in calls:
            call()

    block, count = time_steps(loop, loops, device, between), len(calls)
    return Block(
        [x / count for x in block.samples_ms], [x / count for x in block.device_samples_ms]
    )
