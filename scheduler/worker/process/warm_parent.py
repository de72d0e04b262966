"""A warm parent, seen from the worker: an interpreter that has imported torch."""

import os
import shutil
import socket
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import psutil

from benchfleet.scheduler.child.protocol import Exit, NewTwin, ParentReady, WarmUp
from benchfleet.scheduler.worker.errors import CaseEnded, InfrastructureFault, describe_exit
from benchfleet.scheduler.worker.process import supervisor
from benchfleet.scheduler.worker.process.channel import Channel
from benchfleet.scheduler.worker.process.log import Log
from benchfleet.scheduler.worker.process.scratch import Scratch

T = TypeVar("T")

_LAUNCH_SCRIPT = Path(__file__).parents[2] / "child" / "launch.py"
WARMING_TIMEOUT_S = 900
EXIT_TIMEOUT_S = 30


@dataclass(frozen=True)
class Launch:
    python: str
    environment: dict[str, str]
    cores: list[int]
    # Inductor keeps its precompiled headers under TMPDIR, where several parents can share them.
    toolchain_folder: Path
    dynamo: bool = False
    inductor: bool = False
    ranks: bool = False
    toolchain_cache: str | None = None


class WarmParent:
    """Making one starts it, and does not wait for its imports. It ends when its owner does."""

    def __init__(self, launch: Launch, scratch: Scratch) -> None:
        self.launch, self.log_file = launch, scratch.new_folder("parent-") / "log"
        self._ready: ParentReady | None = None
        self._twins: list[Twin] = []
        ours, theirs = socket.socketpair()
        owner_pipe, held_end = os.pipe()
        command = [launch.python, "-u", str(_LAUNCH_SCRIPT), str(theirs.fileno())]
        with theirs, os.fdopen(owner_pipe), self.log_file.open("wb") as log:
            subprocess.run(
                supervisor.command_for(command, owner_pipe, theirs.fileno(), launch.cores),
                pass_fds=[owner_pipe, theirs.fileno(), scratch.hold.fileno()],
                env=launch.environment | {"TMPDIR": str(launch.toolchain_folder)},
                cwd=scratch.path,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.control, self.owner_pipe = Channel(ours), os.fdopen(held_end, "wb")
        self.control.send(
            WarmUp(launch.dynamo, launch.inductor, launch.ranks, launch.toolchain_cache)
        )

    @property
    def alive(self) -> bool:
        return not self.owner_pipe.closed

    def wait_until_warm(self) -> ParentReady:
        """Waits for the imports and the toolchain."""
        if self._ready is None:
            try:
                supervisor_pid = self._expect(int)
                ready = self._expect(ParentReady)
                self._supervisor = psutil.Process(supervisor_pid)
                self._pid = self._supervisor.children()[0].pid
            except BaseException:
                self.close()
                raise
            self._ready = ready
        return self._ready

    def twin(self, request: NewTwin) -> "Twin | None":
        """Forks another parent from this one. It is None if that could not do as it was asked."""
        ours, theirs = socket.socketpair()
        with theirs:
            self.control.send(request, [theirs.fileno()])
        control = Channel(ours)
        with suppress(CaseEnded, TimeoutError, psutil.NoSuchProcess):
            if pid := control.receive(int | None, WARMING_TIMEOUT_S):
                made = Twin(self, control, pid)
                self._twins = [*(one for one in self._twins if one.alive), made]
                return made
        ours.close()
        return None

    def others(self) -> list[psutil.Process]:
        """Returns the processes of its case, orphans included."""
        with suppress(psutil.NoSuchProcess):
            spared = self._spared()
            return [p for p in self._supervisor.children(recursive=True) if p.pid not in spared]
        return []

    def kill_others(self) -> None:
        with suppress(psutil.NoSuchProcess):
            supervisor.kill_descendants(self._supervisor, self._spared())

    def _spared(self) -> set[int]:
        twins = (one for one in self._twins if one.alive)
        of_twins = (one._spared() | {p.pid for p in one.others()} for one in twins)
        return {self._pid}.union(*of_twins)

    def abandon(self) -> None:
        """Has the supervisor kill everything. Safe to call from another thread."""
        self.owner_pipe.close()

    def close(self) -> None:
        self.abandon()
        with suppress(OSError):
            self.control.drain(EXIT_TIMEOUT_S)
        self.control.socket.close()
        shutil.rmtree(self.log_file.parent, ignore_errors=True)

    def _expect(self, wanted: type[T]) -> T:
        python = self.launch.python
        try:
            message = self.control.receive(wanted | Exit, WARMING_TIMEOUT_S)
        except (CaseEnded, TimeoutError) as error:
            raise InfrastructureFault(f"{python} cannot measure: {error}") from None
        if isinstance(message, wanted):
            return message
        log = Log()
        log.add(self.log_file.read_bytes())
        ending = describe_exit(message.code if message else 1)
        raise InfrastructureFault(f"{python} {ending} on starting\n{log.tail()}".strip())


class Twin(WarmParent):
    """A parent that was forked from another, and has a case of its own beside that one's."""

    def __init__(self, origin: WarmParent, control: Channel, pid: int) -> None:
        self.launch, self.control, self._origin = origin.launch, control, origin
        self._ready, self._twins = origin.wait_until_warm(), []
        self._pid, self._supervisor = pid, psutil.Process(pid)

    @property
    def alive(self) -> bool:
        return self._origin.alive and self.control.fileno() >= 0

    def abandon(self) -> None:
        """If it has died, only the first parent's supervisor can still find its orphans."""
        self._origin.abandon()

    def close(self) -> None:
        if not self._origin.alive:
            self._origin.close()
        with suppress(psutil.NoSuchProcess):
            supervisor.kill_descendants(self._supervisor)
            self._supervisor.kill()
        self.control.socket.close()
