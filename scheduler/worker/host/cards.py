"""Which card a process would get, and which cores are near it. It needs neither torch nor NVML."""

import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter

from benchfleet.scheduler.worker.errors import describe_exit
from benchfleet.scheduler.worker.host import cuda_driver
from benchfleet.schemas.errors import UserError

PCI_DEVICES = Path("/sys/bus/pci/devices")
_TIMEOUT_S = 120


@dataclass(frozen=True)
class Card:
    """It may also be one MIG instance. Unlike an index, its uuid is the same in every container."""

    uuid: str
    pci_address: str | None = None
    compute_mode: Literal["default", "exclusive", "prohibited"] | None = None

    def near_cpus(self) -> set[int]:
        """Returns the CPUs of the card's NUMA node, or none if that is hidden."""
        try:
            listed = (PCI_DEVICES / str(self.pci_address) / "local_cpulist").read_text()
        except OSError:
            return set()
        spans = (span.split("-") for span in listed.strip().split(",") if span)
        return {cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)}


@dataclass(frozen=True)
class NvidiaDriver:
    version: str | None
    newest_cuda: tuple[int, int] | None = None
    cards: tuple[Card, ...] = ()
    # Why it shows no card.
    error: str | None = None


def nvidia_driver(environment: Mapping[str, str]) -> NvidiaDriver | None:
    """Asks as a process with this environment would. It is None where no driver is installed."""
    command = [sys.executable, "-I", "-S", cuda_driver.__file__]
    try:
        done = subprocess.run(command, env=environment, capture_output=True, timeout=_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        raise UserError(f"NVIDIA's driver did not answer in {_TIMEOUT_S} s") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        ending = f"the process that asked NVIDIA's driver {describe_exit(done.returncode)}"
        raise UserError(f"{ending}: {said}".removesuffix(": "))
    # A preloaded library may have printed before it.
    answer = done.stdout.splitlines()[-1]
    return TypeAdapter[NvidiaDriver | None](NvidiaDriver | None).validate_json(answer)


def first_card(driver: NvidiaDriver | None) -> Card | None:
    return driver.cards[0] if driver and driver.cards else None


def nearest_first(core_sets: list[list[int]], card: Card | None) -> list[list[int]]:
    """Sets that are equally near keep their order."""
    near = card.near_cpus() if card else set()
    return sorted(core_sets, key=lambda cores: -len(near.intersection(cores)) / len(cores))
