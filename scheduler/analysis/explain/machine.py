"""Whether the machine accounts for a change. It is named only on a measurement of its own."""

from collections.abc import Iterator
from dataclasses import replace

from benchfleet.schemas.evidence import Cause
from benchfleet.schemas.identity import mismatches
from benchfleet.schemas.row import Row

_FIXED = ("cpu_governor", "cpu_turbo", "cpu_smt", "cpu_quota", "gpu_power_limit_w")
# Each is a time, or with -1 a speed, that no change to a model can move.
_GAUGES = {"machine_probe_ms": 1, "gpu_clock_mhz": -1, "gpu_memory_clock_mhz": -1}
_SMALLEST_CHANGE = 0.02
_SMALLEST_CONTENTION = 0.05


def causes(old: Row, new: Row) -> tuple[list[Cause], list[Cause]]:
    """Returns the changes of hardware, and then the changes in the same hardware's state."""
    hardware = [
        Cause("machine", column, str(before), str(after))
        for column, before, after in mismatches(old, new)
        if column == "device_name"
    ]
    # On a CPU it is the device.
    hardware += [] if new.device == "cpu" else _unlike(old, new, "cpu_name")
    state = [one for column in _FIXED for one in _unlike(old, new, column)]
    if old.latency_ms and new.latency_ms:
        state = [*_in_step_with(new.latency_ms / old.latency_ms, old, new), *state]
        if _same_code(old, new):
            words = (
                f"the same code on a {'slower' if new.latency_ms > old.latency_ms else 'faster'}"
            )
            hardware, state = (
                [replace(one, detail=f"{words} machine") for one in found]
                for found in (hardware, state)
            )
    return hardware, state


def _same_code(old: Row, new: Row) -> bool:
    known = old.model_source and (old.code_hash or old.backend == "eager")
    same = (old.code_hash, old.torch_version) == (new.code_hash, new.torch_version)
    changed = {one.column for one in mismatches(old, new)}
    return bool(known and new.model_source) and same and "model_source" not in changed


def _unlike(old: Row, new: Row, column: str) -> list[Cause]:
    before, after = getattr(old, column), getattr(new, column)
    # No quota is a null too, but only rows that have a `method` could have had one.
    known = None not in (before, after) or (column == "cpu_quota" and old.method and new.method)
    values = [None if value is None else str(value) for value in (before, after)]
    return [Cause("machine", column, values[0], values[1])] if known and before != after else []


def _in_step_with(ratio: float, old: Row, new: Row) -> Iterator[Cause]:
    """Finds what moved the same way as the step's time, and at least a third as far."""
    if abs(ratio - 1) < _SMALLEST_CHANGE:
        return

    def follows(other: float) -> bool:
        return abs(other - 1) >= _SMALLEST_CHANGE and (other - 1) / (ratio - 1) >= 1 / 3

    if old.contention is not None and new.contention is not None:
        more = new.contention - old.contention
        if abs(more) >= _SMALLEST_CONTENTION and more / (ratio - 1) > 0:
            yield Cause("machine", "contention", old.contention, new.contention)
    gauges = dict(_GAUGES)
    if old.probe_ms and new.probe_ms:
        # It was timed in the case's own seconds, but under its torch and its variables.
        del gauges["machine_probe_ms"]
        gauges |= {"probe_ms": 1} if old.environment_id == new.environment_id else {}
    for column, power in gauges.items():
        before, after = getattr(old, column), getattr(new, column)
        if before and after and follows((after / before) ** power):
            yield Cause("machine", column, before, after)
    counts = old.gpu_other_processes, new.gpu_other_processes
    if (
        counts[0] is not None
        and counts[1] is not None
        and (counts[1] - counts[0]) * (ratio - 1) > 0
    ):
        yield Cause("machine", "gpu_other_processes", *counts)
    # Eager runs other kernels than the backend's, in the same seconds.
    before, after = old.eager_latency_ms, new.eager_latency_ms
    if before and after and old.code_hash and _same_code(old, new) and follows(after / before):
        yield Cause("machine", "eager_latency_ms", before, after)
