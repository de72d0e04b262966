"""Devices, behind one small interface. Torch presents ROCm as CUDA, and a worker shows one card."""

import os
import re
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate
from typing import Any

import torch

from ...schemas.setting import DeviceType
from . import private
from .errors import CaseFailure
from .protocol import DeviceFacts

_WATCHED = "the watched step"


class Device(ABC):
    type: DeviceType
    # The backend of torch.distributed that joins several, if there is one.
    collectives: str | None = None
    # Whether inductor's kernels for it are Triton's.
    runs_triton = False
    _is_marking = False

    @abstractmethod
    def facts(self) -> DeviceFacts: ...

    @abstractmethod
    def synchronize(self) -> None:
        """Returns when all queued work is done."""

    @abstractmethod
    def peak_during(self, step: Callable[[], object]) -> int:
        """Returns the most bytes that the step held at once, beyond those held when it began."""

    def profile(self, work: Callable[[], object], memory: bool = False) -> list[Any]:
        """Returns the profiler's events: the host's, and this device's own."""
        device = None if self.type == "cpu" else self.type
        profile = torch.autograd.profiler.profile(
            use_device=device, use_kineto=bool(device), profile_memory=memory
        )
        with _stderr_dropped():
            profile.__enter__()
        try:
            work()
        finally:
            with _stderr_dropped():
                profile.__exit__(None, None, None)
        return [*private.PROFILE_RESULTS.of(profile).events()]

    def select(self, index: int) -> None:  # noqa: B027
        """Makes this rank's own card the current one."""

    def watch_collectives(
        self, step: Callable[[], object], barrier: Callable[[], None]
    ) -> tuple[float, float, list[str]]:
        """Returns the step's seconds, those in collectives that nothing hid, and their names."""
        wall_s = idle_s = 0.0

        def timed() -> None:
            nonlocal wall_s, idle_s
            # Only now, since starting the profiler takes each rank another time.
            barrier()
            with torch.profiler.record_function(_WATCHED):
                started, ran_s = time.perf_counter(), time.thread_time()
                step()
                self.synchronize()
                ran_s, wall_s = time.thread_time() - ran_s, time.perf_counter() - started
            idle_s = max(0, wall_s - ran_s)

        events = self.profile(timed)
        began = min(one.start_ns() for one in events if one.name() == _WATCHED)
        events = [one for one in events if one.start_ns() >= began]
        # A replayed graph has the collectives' kernels, but no event of the host's for them.
        names = {
            name.lower()
            for name in (one.name() for one in events)
            if name.startswith(f"{self.collectives}:") or _COLLECTIVE_KERNEL.match(name)
        }
        return wall_s, self._unhidden_s(events, idle_s), sorted(names)

    def _unhidden_s(self, events: list[Any], idle_s: float) -> float:
        """Threads of their own carry the collectives, so the step's thread idles for them."""
        carried = (one for one in events if one.name().startswith(f"{self.collectives}:"))
        return min(_covered_s(carried), idle_s)

    def why_no_tf32(self) -> str | None:
        return f"the switch is CUDA's, and the device is {self.type}"

    @contextmanager
    def marking_steps(self) -> Iterator[None]:
        """Marks take the host some microseconds, so the steps that it times have none."""
        self._is_marking = True
        try:
            yield
        finally:
            self._is_marking = False

    def timing_marks(self, steps: int) -> list[tuple[Any, Any]]:
        """While steps are marked, returns a pair of events of the device's clock for each."""
        return []


def _covered_s(events: Iterable[Any]) -> float:
    """Returns the time in which at least one of them was under way."""
    covered_ns = reached = 0
    for start, length in sorted((one.start_ns(), one.duration_ns()) for one in events):
        covered_ns += max(0, start + length - max(start, reached))
        reached = max(reached, start + length)
    return covered_ns / 1e9


_NATIVE_FLAGS = {
    "bfloat16": ("avx512_bf16", "amx_bf16", "bf16"),
    "float16": ("avx512_fp16", "amx_fp16", "fp16_arith"),
}


def _capabilities_in_older_torch() -> dict[str, bool]:
    questions = {
        "avx512_bf16": private.HAS_AVX512_BF16,
        "amx_bf16": private.HAS_AMX_BF16,
        "amx_fp16": private.HAS_AMX_FP16,
    }
    return {flag: ask.get()() for flag, ask in questions.items() if ask.exists()}


class Cpu(Device):
    type = "cpu"
    collectives = "gloo"

    def facts(self) -> DeviceFacts:
        found = getattr(torch.cpu, "get_capabilities", _capabilities_in_older_torch)()
        native = [dtype for dtype, flags in _NATIVE_FLAGS.items() if any(map(found.get, flags))]
        return DeviceFacts(self.type, None, None, native)

    def synchronize(self) -> None:
        pass

    def peak_during(self, step: Callable[[], object]) -> int:
        # The CPU allocator keeps no peak, but it reports every allocation to the profiler.
        # Sampling RSS instead would miss a short-lived temporary, and count the compiler's heap.
        events = [one for one in self.profile(step, memory=True) if one.name() == "[memory]"]
        events.sort(key=lambda event: event.start_ns())
        return max(accumulate((event.nbytes() for event in events), initial=0))


@contextmanager
def _stderr_dropped() -> Iterator[None]:
    """The profiler announces itself, and complains of absent GPUs, in what is the model's log."""
    log = os.dup(2)
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(log, 2)
        os.close(log)


_COLLECTIVE_KERNEL = re.compile(r"(void )?(nccl|rccl|oneccl)", re.IGNORECASE)


class _Gpu(Device):
    runs_triton = True

    def __init__(self, api: Any = None) -> None:
        self._api = api or getattr(torch, self.type)

    def _native_dtypes(self) -> list[str]:
        native_bfloat16 = self._api.is_bf16_supported(including_emulation=False)
        return ["float16", "bfloat16"] if native_bfloat16 else ["float16"]

    def facts(self) -> DeviceFacts:
        card = self._api.get_device_properties(0)
        return DeviceFacts(
            self.type, card.name, str(card.uuid), self._native_dtypes(), self._api.device_count()
        )

    def synchronize(self) -> None:
        self._api.synchronize()

    def peak_during(self, step: Callable[[], object]) -> int:
        self.synchronize()
        self._api.reset_peak_memory_stats()
        before = self._api.memory_allocated()
        step()
        self.synchronize()
        return int(self._api.max_memory_allocated() - before)

    def select(self, index: int) -> None:
        self._api.set_device(index)

    def _unhidden_s(self, events: list[Any], idle_s: float) -> float:
        """Returns the time in which the card ran a collective's kernel, and no other."""
        on_card = (one for one in events if one.device_type().name != "CPU")
        kernels = [one for one in on_card if not one.is_user_annotation()]
        computing = (one for one in kernels if not _COLLECTIVE_KERNEL.match(one.name()))
        return _covered_s(kernels) - _covered_s(computing)

    def timing_marks(self, steps: int) -> list[tuple[Any, Any]]:
        return [(self._event(), self._event()) for _ in range(steps if self._is_marking else 0)]

    def _event(self) -> Any:
        event = self._api.Event(enable_timing=True)
        # Torch creates it only at its first record, which would then be inside a step.
        event.record()
        return event


class Cuda(_Gpu):
    type = "cuda"
    collectives = "nccl"

    def facts(self) -> DeviceFacts:
        try:
            cudnn = torch.backends.cudnn.version()
        except RuntimeError:
            # It does not suit this torch or this card. A case that needs it will say so.
            cudnn = None
        return replace(
            super().facts(),
            cuda_version=torch.version.cuda or torch.version.hip,
            cudnn_version=None if cudnn is None else str(cudnn),
        )

    def peak_during(self, step: Callable[[], object]) -> int:
        # Cudagraphs allocate cuBLAS's workspace within the step, so eager must as well.
        private.CLEAR_CUBLAS.get()()
        return super().peak_during(step)

    def why_no_tf32(self) -> str | None:
        if os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
            return "NVIDIA_TF32_OVERRIDE is 0"
        return None if self._api.is_tf32_supported() else "the card does not have it"


class Xpu(_Gpu):
    type = "xpu"
    collectives = "xccl"


_SAMPLE_EVERY_S = 1e-4


class Mps(Device):
    type = "mps"

    def __init__(self, api: Any = None) -> None:
        self._api = api or torch.mps

    def facts(self) -> DeviceFacts:
        # The GPU is part of the processor, and goes by its name.
        return DeviceFacts(self.type, None, None, ["float16", "bfloat16"])

    def synchronize(self) -> None:
        self._api.synchronize()

    def peak_during(self, step: Callable[[], object]) -> int:
        """This allocator keeps no peak, so the figure is sampled and is a lower bound."""
        self.synchronize()
        seen = [self._api.current_allocated_memory()]
        done = threading.Event()

        def sample() -> None:
            while not done.wait(_SAMPLE_EVERY_S):
                seen.append(self._api.current_allocated_memory())

        sampler = threading.Thread(target=sample)
        sampler.start()
        try:
            output = step()
            self.synchronize()
            seen.append(self._api.current_allocated_memory())
            del output
        finally:
            done.set()
            sampler.join()
        return int(max(seen) - seen[0])


_ACCELERATORS: dict[str, type[Device]] = {"cuda": Cuda, "xpu": Xpu, "mps": Mps}


def accelerators() -> list[str]:
    return [name for name in _ACCELERATORS if getattr(torch, name).is_available()]


def open_device(device_type: str) -> Device:
    if device_type == "cpu":
        return Cpu()
    # Checked here because autocast for a device that is absent only warns.
    if device_type not in accelerators():
        raise CaseFailure(
            f"device {device_type} was asked for, but torch {torch.__version__} sees "
            f"only {', '.join([*accelerators(), 'cpu'])}"
        )
    return _ACCELERATORS[device_type]()
