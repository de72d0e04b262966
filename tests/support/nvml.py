"""NVML, for the card that is absent."""

from types import SimpleNamespace

from benchfleet.scheduler.worker.attempt import Attempt
from benchfleet.scheduler.worker.host.gpu_monitor import GpuMonitor

CARD, INSTANCE = "GPU-1234", "MIG-5678"


class FakeNvml:
    NVML_CLOCK_SM, NVML_CLOCK_MEM = "sm", "memory"

    class NVMLError(Exception):
        pass

    def __init__(self, throttling=0x01, processes=1, used_bytes=()):
        self._used_bytes = iter(used_bytes)
        self.throttling, self.processes, self.millijoules = throttling, processes, 5000

    def nvmlInit(self):
        pass

    def nvmlDeviceGetHandleByUUID(self, uuid):
        if uuid not in (CARD, INSTANCE):
            raise self.NVMLError("not found")
        return uuid

    def nvmlDeviceGetDeviceHandleFromMigDeviceHandle(self, instance):
        if instance != INSTANCE:
            raise self.NVMLError("invalid argument")
        return CARD

    def _of_a_whole_card(self, handle, answer):
        if handle != CARD:
            raise self.NVMLError("invalid argument")
        return answer

    def nvmlDeviceGetClockInfo(self, card, clock):
        return self._of_a_whole_card(card, {"sm": 1410, "memory": 1215}[clock])

    def nvmlDeviceGetPowerUsage(self, card):
        raise self.NVMLError("not supported")

    def nvmlDeviceGetCurrentClocksEventReasons(self, card):
        return self._of_a_whole_card(card, self.throttling)

    def nvmlDeviceGetEnforcedPowerLimit(self, card):
        return self._of_a_whole_card(card, 400_000)

    def nvmlDeviceGetComputeRunningProcesses(self, card):
        return [object()] * (1 if card == INSTANCE else self.processes)

    def nvmlDeviceGetMemoryInfo(self, card):
        return SimpleNamespace(used=10 if card == INSTANCE else next(self._used_bytes, 100))

    def nvmlDeviceGetTotalEnergyConsumption(self, card):
        self.millijoules += 250_000
        return self._of_a_whole_card(card, self.millijoules)


def watch_as_a_card(monkeypatch, **state):
    """Real cases on the CPU are then watched as if they were on it."""
    monitor = GpuMonitor("1234", FakeNvml(**state))
    monkeypatch.setattr(Attempt, "monitor", monitor)
