"""Whether this machine is fit to measure on. Its torch work is done in a case process."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from benchfleet.scheduler.child.protocol import DeviceFacts, Lack, ParentReady, Versions
from benchfleet.scheduler.worker.errors import CaseEnded, Crowded, InfrastructureFault
from benchfleet.scheduler.worker.host import machine
from benchfleet.scheduler.worker.host.cards import NvidiaDriver, nvidia_driver
from benchfleet.scheduler.worker.process.case_process import CaseProcess
from benchfleet.scheduler.worker.process.parents import lone_process
from benchfleet.scheduler.worker.setup import measure_noise
from benchfleet.schemas.errors import UserError

_QUIET_NOISE = 0.02
_QUIET_LOAD = 0.25
_NOISE_BLOCKS = 150
_ENOUGH_MEMORY_BYTES = 4e9
_MOST_LANES = 4
_HIDDEN = "hidden, as on most virtual machines"


@dataclass(frozen=True)
class Check:
    check: str
    state: Literal["ok", "warning", "unknown", "fault"]
    found: str
    advice: str | None = None


def examine(python: str | None, enter: Callable[[str], None] = lambda phase: None) -> list[Check]:
    # Read first, before our own work adds to the load.
    cpus = machine.usable_cpus()
    state = machine.state(cpus[0])
    of_machine = machine_checks(state, len(cpus)) + _limit_checks(state, len(cpus))
    try:
        enter("importing torch, and preparing the C++ toolchain")
        with lone_process(python, "inductor") as process:
            enter("measuring the machine's noise")
            noise = _noise(measure_noise(process, _NOISE_BLOCKS).machine_noise)
            enter("asking torch about its devices")
            cards = _cards(process)
            lanes = suggest_lanes(
                len(cpus) // max(1, cards), state.available_memory_bytes // max(1, cards)
            )
            return [*_torch_checks(process), *of_machine, noise, lanes]
    except (CaseEnded, InfrastructureFault) as error:
        return [
            Check("torch", "fault", str(error), "install torch in that environment"),
            *of_machine,
        ]


def machine_checks(state: machine.MachineState, cpus: int) -> list[Check]:
    governor, load = state.cpu_governor, state.load_average
    return [
        _judge(
            "governor",
            None if governor is None else governor == "performance",
            governor,
            "run `cpupower frequency-set -g performance` on the host",
        ),
        _off_is_best("turbo", state.cpu_turbo, "switch it off: clocks then ignore heat and load"),
        _off_is_best("smt", state.cpu_smt, "switch it off, or keep workers to whole cores"),
        _judge(
            "load",
            load <= _QUIET_LOAD * cpus,
            f"{load:.2f} on {cpus} cores",
            "stop other work while measuring",
        ),
    ]


def suggest_lanes(cores: int, memory_bytes: int) -> Check:
    """A compile keeps about two cores busy, so a lane with fewer gains nothing."""
    lanes = max(1, min(_MOST_LANES, cores // 2, int(memory_bytes / _ENOUGH_MEMORY_BYTES)))
    found = f"{lanes}, for {cores} core(s) and {memory_bytes / 1e9:.0f} GB to a device"
    advice = f"--lanes {lanes} compiles that many cases at once" if lanes > 1 else None
    return Check("lanes", "ok", found, advice)


def _cards(process: CaseProcess) -> int:
    """A fault in asking is reported with the devices."""
    with suppress(CaseEnded, Crowded):
        return sum(facts.count for facts in process.commands.accelerators())
    return 0


def _limit_checks(state: machine.MachineState, cpus: int) -> list[Check]:
    checks = []
    if quota := state.cpu_quota:
        found = f"{quota:g} of {cpus} cores"
        advice = "a quota stalls a case at random: confine the job to whole cores by a cpuset"
        checks.append(_judge("cpu quota", quota >= cpus, found, advice))
    if limit := state.cgroup_memory_bytes:
        found = f"{limit / 1e9:.1f} GB, with {state.available_memory_bytes / 1e9:.1f} GB available"
        advice = "raise the cgroup's limit: torch and its compiler alone can take 2 GB"
        checks.append(_judge("memory limit", limit >= _ENOUGH_MEMORY_BYTES, found, advice))
    return checks


def _judge(check: str, good: bool | None, found: str | None, advice: str) -> Check:
    if good is None:
        return Check(check, "unknown", _HIDDEN, f"if you control the host, {advice}")
    return Check(check, "ok", str(found)) if good else Check(check, "warning", str(found), advice)


def _off_is_best(check: str, on: bool | None, advice: str) -> Check:
    return _judge(check, None if on is None else not on, "on" if on else "off", advice)


def _torch_checks(process: CaseProcess) -> list[Check]:
    ready, name = process.parent.wait_until_warm(), machine.cpu_name()
    cpu, accelerators = process.commands.probe("cpu"), []
    try:
        accelerators = process.commands.accelerators()
        devices = _devices(accelerators, name)
    except (CaseEnded, Crowded) as error:
        devices = Check("devices", "fault", str(error), "mend the driver, or use --device cpu")
    return [
        Check(
            "torch",
            "ok",
            f"{ready.versions.torch_version} on Python {ready.versions.python_version}",
        ),
        *name_checks(process.commands.lacks(True)),
        _compiler(ready),
        devices,
        *_nvidia_checks(ready.versions),
        *(_bfloat16(device) for device in (cpu, *accelerators)),
    ]


def name_checks(lacks: list[Lack]) -> list[Check]:
    """Torch may move a private name in any release."""
    found = [Check("private names", "warning", f"{x.name} is missing", _loss(x)) for x in lacks]
    return found or [Check("private names", "ok", "this torch has all that benchfleet uses")]


def _loss(lack: Lack) -> str:
    return lack.loss + ", so rows that need it are suspect" * bool(lack.doubt)


def _devices(accelerators: list[DeviceFacts], cpu_name: str) -> Check:
    cards = [f"{one.count} x {one.name or cpu_name} ({one.type})" for one in accelerators]
    return _judge(
        "devices",
        bool(accelerators) or not any(Path("/dev").glob("nvidia[0-9]*")),
        ", ".join([*cards, f"{cpu_name} (cpu)"]),
        "torch cannot use the NVIDIA card: check the driver, and that torch is a CUDA build",
    )


def _nvidia_checks(versions: Versions) -> list[Check]:
    try:
        driver = nvidia_driver(os.environ)
    except UserError as error:
        return [Check("driver", "fault", str(error), "see whether `nvidia-smi` works")]
    return driver_checks(driver, versions.torch_cuda) if driver and versions.torch_cuda else []


def driver_checks(driver: NvidiaDriver, torch_cuda: str) -> list[Check]:
    checks = [_driver(driver, torch_cuda)]
    if modes := {card.compute_mode for card in driver.cards} & {"exclusive", "prohibited"}:
        advice = "the arms of `compare` cannot share the card: run `nvidia-smi -c DEFAULT`"
        found = " and ".join(sorted(map(str, modes)))
        checks.append(Check("compute mode", "warning", found, advice))
    return checks


def _driver(driver: NvidiaDriver, torch_cuda: str) -> Check:
    if driver.newest_cuda is None:
        return Check("driver", "warning", str(driver.error), "see whether `nvidia-smi` works")
    newest, needed = driver.newest_cuda, tuple(map(int, torch_cuda.split(".")[:2]))
    has = f"CUDA {newest[0]}.{newest[1]}"
    found = f"{driver.version or 'NVIDIA'} supports {has}; torch was built for CUDA {torch_cuda}"
    remedy = f"update the driver, or install a torch that was built for {has} or older"
    if newest[0] < needed[0]:
        return Check("driver", "fault", found, f"it is too old for this torch: {remedy}")
    if driver.error:
        advice = "see whether `nvidia-smi` works, and what CUDA_VISIBLE_DEVICES hides"
        return Check("driver", "warning", f"{found}; {driver.error}", advice)
    # Within one major release it runs torch's built kernels, but compiles no newer PTX.
    return _judge("driver", newest >= needed, found, f"if kernels fail to load, {remedy}")


def _compiler(ready: ParentReady) -> Check:
    if ready.toolchain_error:
        return Check("compiler", "fault", ready.toolchain_error, "install g++, or set CXX")
    if ready.toolchain_s is None:
        return Check("compiler", "unknown", "it could not be tried", "see the private names")
    name = os.environ.get("CXX", "g++")
    found = f"{shutil.which(name) or name} built an inductor kernel in {ready.toolchain_s:.1f} s"
    return Check("compiler", "ok", found)


def _bfloat16(device: DeviceFacts) -> Check:
    native = "bfloat16" in device.native_dtypes
    found = f"{'native' if native else 'emulated'} on {device.type}"
    return _judge("bfloat16", native, found, "use --float32: emulation is many times slower")


def _noise(noise: float) -> Check:
    return _judge(
        "noise",
        noise <= _QUIET_NOISE,
        f"{noise:.1%} between 10 ms blocks of a fixed workload",
        "trust speedups, which are timed in turns, over latencies; raise --time-budget",
    )
