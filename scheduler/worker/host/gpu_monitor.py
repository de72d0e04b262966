"""An NVIDIA card's clocks, power, throttling and other users, through NVML."""

from collections.abc import Callable
from statistics import median_low
from typing import Any

# NVML's bits for the reasons that slow a busy card. The others say it is idle, or set that way.
_THROTTLE_REASONS = {
    0x04: "power_cap",
    0x08: "hardware_slowdown",
    0x20: "software_thermal",
    0x40: "hardware_thermal",
    0x80: "power_brake",
}


class Unavailable(Exception):
    pass


class GpuMonitor:
    def __init__(self, uuid: str, nvml: Any = None) -> None:
        self._nvml = nvml or _import_nvml()
        try:
            self._nvml.nvmlInit()
            name = uuid if uuid.startswith(("GPU-", "MIG-")) else f"GPU-{uuid}"
            self._card = self._nvml.nvmlDeviceGetHandleByUUID(name)
        except self._nvml.NVMLError as error:
            raise Unavailable(f"NVML cannot see the card: {error}") from error
        self.reset()

    def reset(self) -> None:
        self._readings: dict[str, list[int]] = {}

    def sample(self) -> None:
        """Call it between timed blocks, while the card is still under load."""
        nvml = self._nvml
        processes = self._ask(nvml.nvmlDeviceGetComputeRunningProcesses)
        readings = {
            "clock": self._ask(nvml.nvmlDeviceGetClockInfo, nvml.NVML_CLOCK_SM),
            "memory_clock": self._ask(nvml.nvmlDeviceGetClockInfo, nvml.NVML_CLOCK_MEM),
            "milliwatts": self._ask(nvml.nvmlDeviceGetPowerUsage),
            "throttling": self._ask(nvml.nvmlDeviceGetCurrentClocksThrottleReasons),
            # Counted, not matched by pid: in a container NVML gives the host's pids.
            "others": None if processes is None else max(0, len(processes) - 1),
        }
        for name, value in readings.items():
            if value is not None:
                self._readings.setdefault(name, []).append(value)

    def used_bytes(self) -> int | None:
        memory = self._ask(self._nvml.nvmlDeviceGetMemoryInfo)
        return None if memory is None else int(memory.used)

    def energy_j(self, work: Callable[[], object]) -> float | None:
        before = self._ask(self._nvml.nvmlDeviceGetTotalEnergyConsumption)
        if before is None:
            return None
        work()
        after = self._ask(self._nvml.nvmlDeviceGetTotalEnergyConsumption)
        return (after - before) / 1000 if after and after > before else None

    def columns(self) -> dict[str, Any]:
        typical = {name: median_low(values) for name, values in self._readings.items()}
        masks = self._readings.get("throttling")
        reasons = [
            name for bit, name in _THROTTLE_REASONS.items() if any(m & bit for m in masks or [])
        ]
        return {
            "gpu_clock_mhz": typical.get("clock"),
            "gpu_memory_clock_mhz": typical.get("memory_clock"),
            "gpu_power_w": typical["milliwatts"] / 1000 if "milliwatts" in typical else None,
            "gpu_throttle_reasons": reasons if masks else None,
            "gpu_other_processes": max(self._readings.get("others", []), default=None),
        }

    def suspicions(self) -> list[str]:
        columns = self.columns()
        found = []
        if reasons := columns["gpu_throttle_reasons"]:
            found.append(f"the card was throttled ({', '.join(reasons)})")
        if others := columns["gpu_other_processes"]:
            found.append(f"{others} other process(es) used the card")
        return found

    def _ask(self, question: Callable[..., Any], *arguments: object) -> Any:
        """None where this card or driver cannot say."""
        try:
            return question(self._card, *arguments)
        except self._nvml.NVMLError:
            return None


def _import_nvml() -> Any:
    try:
        import pynvml
    except ImportError as error:
        raise Unavailable("nvidia-ml-py is not installed (it is in the extra `nvml`)") from error
    return pynvml
