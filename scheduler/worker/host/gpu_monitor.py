"""An NVIDIA card's clocks, power, throttling and other users, through NVML."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple, dataclass
from statistics import median_low
from typing import Any

from benchfleet.schemas.doubts import Doubt

# It is how a card under full load normally runs, so it casts no doubt.
_POWER_CAP = "power_cap"
# NVML's bits for the reasons that slow a busy card. The others say it is idle, or set that way.
_THROTTLE_REASONS = {
    0x04: _POWER_CAP,
    0x08: "hardware_slowdown",
    0x20: "software_thermal",
    0x40: "hardware_thermal",
    0x80: "power_brake",
}


class Unavailable(Exception):
    pass


@dataclass(frozen=True)
class Reading:
    """A field is None where this card or driver cannot say."""

    clock_mhz: int | None
    memory_clock_mhz: int | None
    milliwatts: int | None
    limit_milliwatts: int | None
    throttling: int | None
    other_processes: int | None


@dataclass(frozen=True)
class GpuState:
    gpu_clock_mhz: int | None
    gpu_memory_clock_mhz: int | None
    gpu_power_w: float | None
    gpu_power_limit_w: float | None
    gpu_throttle_reasons: list[str] | None
    gpu_other_processes: int | None
    suspect: list[Doubt]


class GpuMonitor:
    """A MIG instance has its own memory and processes, but the clocks and power of its card."""

    def __init__(self, uuid: str, nvml: Any = None) -> None:
        self._nvml = nvml or _import_nvml()
        try:
            self._nvml.nvmlInit()
            self._device, self._card = self._find(uuid.removeprefix("GPU-").removeprefix("MIG-"))
        except self._nvml.NVMLError as error:
            raise Unavailable(f"NVML cannot see the card: {error}") from error

    def _find(self, uuid: str) -> tuple[Any, Any]:
        """CUDA's uuid does not say whether it is a card's or a MIG instance's."""
        nvml = self._nvml
        with suppress(nvml.NVMLError):
            instance = nvml.nvmlDeviceGetHandleByUUID(f"MIG-{uuid}")
            return instance, nvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(instance)
        card = nvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
        return card, card

    def read(self, own_processes: int) -> Reading:
        """Call it between timed blocks, while the card is still under load."""
        nvml, card = self._nvml, self._card
        processes = self._ask(nvml.nvmlDeviceGetComputeRunningProcesses, self._device)
        # Counted, not matched by pid: in a container NVML gives the host's pids.
        others = -1 if processes is None else len(processes) - own_processes
        return Reading(
            self._ask(nvml.nvmlDeviceGetClockInfo, card, nvml.NVML_CLOCK_SM),
            self._ask(nvml.nvmlDeviceGetClockInfo, card, nvml.NVML_CLOCK_MEM),
            self._ask(nvml.nvmlDeviceGetPowerUsage, card),
            self._ask(nvml.nvmlDeviceGetEnforcedPowerLimit, card),
            self._throttling(),
            # A list that lacks even ours, as in some containers, says nothing of the others.
            others if others >= 0 else None,
        )

    def _throttling(self) -> int | None:
        """Drivers before 535 have only the second name, which NVIDIA is removing."""
        names = (f"nvmlDeviceGetCurrentClocks{word}Reasons" for word in ("Event", "Throttle"))
        questions = filter(None, (getattr(self._nvml, name, None) for name in names))
        answers = (self._ask(question, self._card) for question in questions)
        return next((answer for answer in answers if answer is not None), None)

    def used_bytes(self) -> int | None:
        memory = self._ask(self._nvml.nvmlDeviceGetMemoryInfo, self._device)
        return None if memory is None else int(memory.used)

    def memory(self) -> tuple[int, int] | None:
        """Returns the bytes that are free, and all."""
        memory = self._ask(self._nvml.nvmlDeviceGetMemoryInfo, self._device)
        return None if memory is None else (int(memory.total - memory.used), int(memory.total))

    def energy_j(self, work: Callable[[], object]) -> float | None:
        before = self._ask(self._nvml.nvmlDeviceGetTotalEnergyConsumption, self._card)
        # The counter is the whole card's, whichever of its instances did the work.
        if before is None or self._device is not self._card:
            return None
        work()
        after = self._ask(self._nvml.nvmlDeviceGetTotalEnergyConsumption, self._card)
        return (after - before) / 1000 if after and after > before else None

    def _ask(self, question: Callable[..., Any], *arguments: object) -> Any:
        try:
            return question(*arguments)
        except self._nvml.NVMLError:
            return None


def gpu_state(readings: list[Reading]) -> GpuState:
    clocks, memory_clocks, milliwatts, limits, masks, others = (
        [value for value in values if value is not None]
        for values in zip(*map(astuple, readings), strict=True)
    )
    reasons = [name for bit, name in _THROTTLE_REASONS.items() if any(m & bit for m in masks)]
    faults = [reason for reason in reasons if reason != _POWER_CAP]
    suspect = (
        [Doubt("throttled", f"the card was throttled ({', '.join(faults)})")] if faults else []
    )
    suspect += (
        [Doubt("shared_card", f"{max(others)} other process(es) used the card")]
        if any(others)
        else []
    )
    return GpuState(
        median_low(clocks) if clocks else None,
        median_low(memory_clocks) if memory_clocks else None,
        median_low(milliwatts) / 1000 if milliwatts else None,
        min(limits) / 1000 if limits else None,
        reasons if masks else None,
        max(others, default=None),
        suspect,
    )


def _import_nvml() -> Any:
    try:
        import pynvml
    except ImportError as error:
        raise Unavailable("nvidia-ml-py is not installed") from error
    return pynvml
