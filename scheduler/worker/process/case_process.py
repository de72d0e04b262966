"""A case process, seen from the worker: send it commands, watch it, and leave nothing behind."""

import math
import os
import select
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NoReturn, Protocol, Self, cast, get_type_hints

import psutil

from benchfleet.scheduler.child.protocol import Commands, Exit, NewCase, RankProtocol
from benchfleet.scheduler.worker import clock
from benchfleet.scheduler.worker.errors import CaseEnded, InfrastructureFault, describe_exit
from benchfleet.scheduler.worker.host.machine import pin
from benchfleet.scheduler.worker.process.channel import Channel
from benchfleet.scheduler.worker.process.device_use import DeviceUse
from benchfleet.scheduler.worker.process.log import Log
from benchfleet.scheduler.worker.process.memory_guard import MemoryGuard, offer_to_the_kernel
from benchfleet.scheduler.worker.process.tree_memory import TreeMemory
from benchfleet.scheduler.worker.process.warm_parent import EXIT_TIMEOUT_S, WarmParent

# The worker shares the case's cores, so it keeps still while these run.
_TIMED_COMMANDS = {"time_block", "time_on_device", "time_probe", "step", "watch"}
# A process that has closed its socket by exiting is gone within this time.
_LAST_MOMENTS_S = 2
_STOPS_WITHIN_S, _LOOK_FOR_STOP_S = 0.1, 0.0001


@dataclass
class Supervision:
    """The limits and records of one case, which may take more than one process."""

    timeout_s: float
    memory: TreeMemory = field(default_factory=TreeMemory)
    log: Log = field(default_factory=Log)
    on_output: Callable[[], None] = lambda: None
    on_sample: Callable[[], None] = lambda: None
    # For a job, whose memory matters more than its last percent.
    samples_while_timing: bool = False
    started: float = field(default_factory=clock.now)
    # Of the rank that a failure is put down to. The log has those of all the ranks.
    last_words: str | None = None

    @property
    def elapsed_s(self) -> float:
        return max(0, clock.now() - self.started)

    def timed_out(self, detail: str = "") -> CaseEnded:
        message = f"timed out after {self.timeout_s:g} s{detail}"
        return CaseEnded("timeout", message, numbers={"limit_s": self.timeout_s})

    @contextmanager
    def alone_in(self, use: DeviceUse) -> Iterator[None]:
        """The wait for the device does not count as the case's time."""
        asked_at = time.monotonic()
        with use.alone():
            self.started += use.stopped_s(asked_at, math.inf)
            yield

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Meanwhile there is no limit, and no time, memory or output is the case's."""
        saved, elapsed_s = vars(self).copy(), self.elapsed_s
        vars(self).update(vars(Supervision(math.inf)))
        try:
            yield
        finally:
            vars(self).update(saved, started=clock.now() - elapsed_s)


class Remote:
    """It stands for `Commands`, whose annotations say what each reply must be."""

    def __init__(self, call: Callable[[str, dict[str, Any], Any], Any]) -> None:
        self._call = call

    def __getattr__(self, name: str) -> Callable[..., Any]:
        parameters, reply_type = _signature_of(name)
        return lambda *args, **kwargs: self._call(
            name, dict(zip(parameters, args, strict=False)) | kwargs, reply_type
        )


@cache
def _signature_of(command: str) -> tuple[list[str], Any]:
    *parameters, _ = types = get_type_hints(getattr(RankProtocol, command))
    return parameters, types["return"]


class AnyProcess(Protocol):
    """What a scenario commands: a case process, or those of all a case's ranks."""

    parent: WarmParent
    tmp: Path

    @property
    def commands(self) -> Commands: ...

    def sample_memory(self) -> None: ...

    def freeze(self) -> None: ...

    def thaw(self) -> None: ...

    def note_descendants(self) -> None: ...


class CaseProcess:
    """It is forked from `parent`. Without `fork` it is the parent itself, which is then used up.

    Each of its `commands` raises CaseEnded or InfrastructureFault if no reply comes.
    """

    def __init__(
        self, parent: WarmParent, request: NewCase, supervision: Supervision, use: DeviceUse
    ):
        self._use = use
        self.parent, self.tmp = parent, Path(request.tmp)
        self._fork, self._supervision = request.fork, supervision
        self._ending: Exit | None = None
        self.commands = cast(Commands, Remote(self._call))
        self._guard = MemoryGuard()
        self.pid: int | None = None
        self._groups: set[int] = set()

        ours, theirs = socket.socketpair()
        self._channel = Channel(ours)
        self._output, write_end = os.pipe()
        os.set_blocking(self._output, False)
        with theirs, os.fdopen(write_end, "wb"):
            parent.control.send(request, [theirs.fileno(), write_end])

    def __enter__(self) -> Self:
        try:
            self.pid = pid = self._await_reply(int, sampling=False)
            self._groups.add(pid)
            offer_to_the_kernel(pid)
            self._use.add(self)
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def sample_memory(self) -> None:
        if self.pid is None:
            return
        memory = self._supervision.memory
        memory.sample(self._processes(), self.pid)
        self._supervision.on_sample()
        if memory.over_limit:
            used, limit = memory.peak_pss or memory.peak_rss or 0, memory.limit_bytes or 0
            message = f"used {used / 1e9:.2f} GB, past the memory limit of {limit / 1e9:.2f} GB"
            raise CaseEnded(
                "oom", message, "memory_limit", None, {"used_bytes": used, "limit_bytes": limit}
            )

    def _processes(self) -> list[psutil.Process]:
        processes = self.parent.others()
        if self.pid and not self._fork:
            with suppress(psutil.NoSuchProcess):
                processes.append(psutil.Process(self.pid))
        return processes

    def freeze(self) -> None:
        """Stops every thread, since OpenMP's would go on spinning after their work is done.

        One thread must get a core to take the signal, and the others spin until it has. If the
        next process were started meanwhile, it would wait behind them for milliseconds.
        """
        self._signal_all(signal.SIGSTOP)
        deadline = time.monotonic() + _STOPS_WITHIN_S
        while _has_running_thread(self.pid) and time.monotonic() < deadline:
            time.sleep(_LOOK_FOR_STOP_S)

    def thaw(self) -> None:
        self._signal_all(signal.SIGCONT)

    def kill(self) -> None:
        """Ends the command that another thread is waiting for. It must still be closed."""
        self._signal_all(signal.SIGKILL)

    def note_descendants(self) -> None:
        """Finds those that have left its process group, so that they are frozen with it."""
        for process in self.parent.others():
            with suppress(ProcessLookupError):
                self._groups.add(os.getpgid(process.pid))

    def _signal_all(self, number: int) -> None:
        for group in self._groups:
            with suppress(ProcessLookupError):
                os.killpg(group, number)

    def move_to(self, cores: list[int]) -> None:
        for process in self._processes():
            with suppress(psutil.Error):
                pin(process, cores)

    def close(self) -> None:
        if self in self._use.processes:
            self._use.processes.remove(self)
        if self._fork and self.parent.alive:
            self.parent.kill_others()
            self._await_ending(EXIT_TIMEOUT_S)
            if not (self._ending and self._ending.of == "case"):
                self.parent.abandon()
        if not (self._fork and self.parent.alive):
            self.parent.close()
        while self.read_output():
            pass
        os.close(self._output)
        self._channel.socket.close()

    def _call(self, command: str, arguments: dict[str, Any], reply_type: Any) -> Any:
        # Between timed blocks too, but not where the caller holds the clock.
        if command != "step":
            self._guard.check(self._processes)
        self._channel.send({"command": command, "arguments": arguments})
        supervision = self._supervision
        always = supervision.memory.limit_bytes is not None or supervision.samples_while_timing
        return self._await_reply(reply_type, sampling=always or command not in _TIMED_COMMANDS)

    def _await_reply(self, reply_type: Any, sampling: bool) -> Any:
        with ExitStack() as alone:
            self._await_message(sampling)
            while (wish := self._channel.take_wish_to_be_alone()) is not None:
                if wish:
                    alone.enter_context(self._supervision.alone_in(self._use))
                else:
                    alone.close()
                self._channel.send(None)
                self._await_message(sampling and not wish)
        return self._channel.take(reply_type)

    def _await_message(self, sampling: bool) -> None:
        supervision = self._supervision
        poller = select.poll()
        for source in (self._channel, self.parent.control, self._output):
            poller.register(source, select.POLLIN)
        while not self._channel.has_message:
            wait_s = supervision.timeout_s - supervision.elapsed_s
            if wait_s <= 0:
                raise supervision.timed_out()
            if sampling:
                if time.monotonic() >= supervision.memory.next_sample_at:
                    self.sample_memory()
                self._guard.check(self._processes)
                due_at = min(supervision.memory.next_sample_at, self._guard.next_check_at)
                wait_s = min(wait_s, due_at - time.monotonic())
            began = time.monotonic()
            with self._use.stoppable():
                ready = dict(poller.poll(min(max(wait_s, 0), 3600) * 1000))
            supervision.started += self._use.stopped_s(began, math.inf)
            if self._output in ready and not self.read_output():
                poller.unregister(self._output)
            if self._channel.fileno() in ready:
                self._channel.fill()
            # The channel alone cannot tell: a grandchild may be holding it open.
            ended = self._channel.closed or self.parent.control.fileno() in ready
            if ended and not self._channel.has_message:
                self._raise_for_ending()

    def read_output(self) -> bool:
        try:
            chunk = os.read(self._output, 1 << 16)
        except BlockingIOError:
            return False
        self._supervision.log.add(chunk)
        self._supervision.on_output()
        return bool(chunk)

    def _await_ending(self, timeout_s: float) -> None:
        with suppress(OSError):
            self._ending = self._ending or self.parent.control.receive(Exit, timeout_s)

    def _raise_for_ending(self) -> NoReturn:
        self._await_ending(_LAST_MOMENTS_S)
        if self._ending is None and not self.parent.control.closed and _is_running(self.pid):
            raise CaseEnded(
                "crashed", "the case process closed its connection to the worker", "exit"
            )
        self._await_ending(EXIT_TIMEOUT_S)
        if self._ending is None or (self._fork and self._ending.of == "parent"):
            self.parent.abandon()
            how = describe_exit(self._ending.code) if self._ending else "stopped answering"
            raise InfrastructureFault(f"the warm parent {how}")
        if self._ending.code == -signal.SIGKILL and (cause := self._guard.kernel_kill()):
            raise CaseEnded("oom", cause)
        message = f"the case process {describe_exit(code := self._ending.code)}"
        if code < 0:
            raise CaseEnded("crashed", message, "signal", numbers={"signal": -code})
        raise CaseEnded("crashed", message, "exit", numbers={"exit_code": code})


def _has_running_thread(pid: int | None) -> bool:
    with suppress(OSError):
        states = Path(f"/proc/{pid}/task").glob("*/stat")
        return any(file.read_text().rpartition(") ")[2][:1] in "RS" for file in states)
    return False


def _is_running(pid: int | None) -> bool:
    """A process that is exiting has already given up its memory."""
    try:
        return pid is not None and psutil.Process(pid).memory_info().rss > 0
    except psutil.Error:
        return False
