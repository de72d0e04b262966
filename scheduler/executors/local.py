"""Workers as plain processes on this machine, without Ray."""

import os
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from benchfleet.scheduler.executors.base import (
    STOP_TIMEOUT_S,
    Event,
    Executor,
    Lost,
    Placed,
    WorkerService,
    users_environment,
)
from benchfleet.scheduler.executors.gpus import GpuRequest, choose_gpus, gpus_seen_by_torch
from benchfleet.scheduler.executors.placement import Node, this_machine
from benchfleet.scheduler.worker.errors import describe_exit
from benchfleet.scheduler.worker.messages import Assignment, Placement, WorkerConfig

# It runs the driver's own benchfleet, whether or not that is the one that is installed.
_SERVE = f"""import sys
sys.path.insert(0, sys.argv[1]); import benchfleet; del sys.path[0]
from {__name__} import serve; serve()"""


@dataclass
class _Child:
    process: "subprocess.Popen[bytes]"
    connection: Connection
    card: str | None
    # A worker that is frozen takes no message, and must not hold up the driver.
    sender: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))

    def send(self, message: object) -> None:
        self.sender.submit(self.connection.send, message)


class LocalExecutor(Executor[_Child]):
    def __init__(self, gpus: GpuRequest, python: str | None, held: ExitStack) -> None:
        super().__init__()
        self.environment = users_environment()
        self._gpus = choose_gpus(gpus, lambda: gpus_seen_by_torch(python), held)
        self._free_cards = deque(self._gpus.ids)
        self._unseen = [this_machine(self._gpus)]

    def new_nodes(self) -> list[Node]:
        nodes, self._unseen = self._unseen, []
        return nodes

    def start(self, worker: str, node: Node, placement: Placement, config: WorkerConfig) -> None:
        card = self._free_cards.popleft() if placement.gpu else None
        environment = self._gpus.showing(users_environment(), *filter(None, [card]))
        ours, theirs = Pipe()
        with theirs:
            process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-c",
                    _SERVE,
                    Path(__file__).parents[3],
                    str(theirs.fileno()),
                ],
                pass_fds=[theirs.fileno()],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                # A signal to the driver's group is for the driver, which then stops its workers.
                start_new_session=True,
            )
        child = self.handles[worker] = _Child(process, ours, card)
        child.send((placement, config))
        threading.Thread(target=self._listen, args=(worker, child), daemon=True).start()
        self.deliver(worker, child, Placed())

    def run(self, worker: str, assignment: Assignment) -> None:
        self.handles[worker].send(assignment)

    def kill(self, worker: str) -> None:
        child = self.handles.pop(worker)
        child.process.kill()
        child.sender.shutdown(wait=False)
        self._free_cards += [child.card] if child.card else []

    def close(self) -> None:
        for child in self.handles.values():
            child.send(None)
        deadline = time.monotonic() + STOP_TIMEOUT_S
        for worker, child in list(self.handles.items()):
            with suppress(subprocess.TimeoutExpired):
                child.process.wait(deadline - time.monotonic())
            self.kill(worker)

    def _listen(self, worker: str, child: _Child) -> None:
        with suppress(EOFError, OSError):
            while True:
                self.deliver(worker, child, child.connection.recv())
        self.deliver(worker, child, Lost(f"it {describe_exit(child.process.wait())}"))


def serve() -> None:
    """This is a worker's process. It stops when it is sent None, or when the driver has gone."""
    connection, service, sending = Connection(int(sys.argv[2])), WorkerService(), threading.Lock()

    def answer(call: Callable[..., Event], *arguments: Any) -> None:
        try:
            event = call(*arguments)
        except Exception as error:
            event = Lost(str(error) or repr(error))
        with sending, suppress(OSError):
            connection.send(event)

    def send_updates() -> None:
        while True:
            answer(service.next_update)

    threading.Thread(target=send_updates, daemon=True).start()
    # It starts a thread only when all are busy: one for each lane.
    work = ThreadPoolExecutor(os.cpu_count())
    with suppress(EOFError, OSError):
        work.submit(answer, service.start, *connection.recv())
        while assignment := connection.recv():
            work.submit(answer, service.run, assignment)
    service.stop()
    # Without waiting for a thread that is waiting for its turn on the cores.
    os._exit(0)
