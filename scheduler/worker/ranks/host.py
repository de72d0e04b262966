"""A worker's part in a case on several devices: it runs one rank's processes, as the lead asks."""

import math
import os
import select
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil
from pydantic import TypeAdapter

from benchfleet.scheduler.child.protocol import POSITION_PIPE, RankPosition, TreePlace
from benchfleet.scheduler.worker.errors import CaseEnded, InfrastructureFault
from benchfleet.scheduler.worker.host import locks, visibility
from benchfleet.scheduler.worker.host.gpu_monitor import Reading
from benchfleet.scheduler.worker.links import RankAnswer, RankOutput, RankPlace, RankRequest
from benchfleet.scheduler.worker.messages import LOOPBACK
from benchfleet.scheduler.worker.process.case_process import CaseProcess, Supervision
from benchfleet.scheduler.worker.process.log import Log
from benchfleet.scheduler.worker.process.tree_memory import TreeMemory
from benchfleet.scheduler.worker.setup import Setup
from benchfleet.schemas.case import Model
from benchfleet.schemas.setting import Method, Setting

_POSITION_WITHIN_S = 2


@dataclass
class _Hosted:
    process: CaseProcess
    supervision: Supervision
    folder: Path
    tree: TreePlace | None
    held: ExitStack


class _Forwarded(Log):
    def __init__(self, send: Callable[[bytes], None]) -> None:
        super().__init__()
        self._send = send

    def add(self, chunk: bytes) -> None:
        self._send(chunk)


class RankHost:
    """Its public methods are the requests. The first argument of most is a process's number.

    The lead keeps the time. When its link closes, however that happens, every process is killed.
    """

    def __init__(
        self,
        setup: Setup,
        connection: Connection,
        turn: Callable[[list[str]], AbstractContextManager[None]],
        busy: AbstractContextManager[object],
        is_lead: bool,
    ) -> None:
        self._is_lead = is_lead
        self._setup, self._connection, self._turn, self._busy = setup, connection, turn, busy
        self._held, self._sending = ExitStack(), threading.Lock()
        self._hosted: dict[int, _Hosted] = {}
        # Its own, for each of the lead's. No two ranks share one.
        self._caches: dict[Path, Path] = {}

    def serve(self) -> None:
        with ThreadPoolExecutor(1) as in_order:
            with suppress(EOFError, OSError):
                while request := self._connection.recv():
                    # These two cannot wait for a command that hangs.
                    if request.method == "close":
                        self._kill(*request.arguments)
                    if request.method == "position":
                        self._answer(request)
                    else:
                        in_order.submit(self._answer, request)
            for number in [*self._hosted]:
                self._kill(number)
            in_order.submit(self._end)

    def place(self) -> RankPlace:
        setup, cores = self._setup, self._setup.cores
        shown = visibility.visibility_in(os.environ) if setup.placement.gpu else {}
        cards = (one for one in shown.items() if one[1] == visibility.given_id(shown))
        siblings = (core for socket in setup.topology for core in socket)
        return RankPlace(
            setup.placement.node,
            setup.placement.address,
            _interface_of(setup.placement.address),
            cores,
            locks.machine_id(),
            [core[0] for core in siblings if not set(core).isdisjoint(cores)],
            setup.resources(),
            locks.folder_id(),
            next(cards, None),
            _network_id(setup.placement.address),
            _interface_of(LOOPBACK),
        )

    def sees(self, folder: Path) -> bool:
        return os.access(folder, os.W_OK)

    def take_turn(self, resources: list[str]) -> None:
        self._held.enter_context(self._turn(resources))

    def begin(self) -> None:
        self._held.enter_context(self._busy)

    def open(
        self,
        number: int,
        model: Model,
        setting: Setting,
        method: Method,
        replica: int,
        cache: Path | None,
    ) -> Path:
        """Returns its temporary folder."""
        setup, parents = self._setup, self._setup.parents
        if cache and cache not in self._caches:
            # Rank 0 fills the scenario's own, which tells by that whether a start is cold.
            own = nullcontext(cache) if self._is_lead else parents.empty_folder()
            self._caches[cache] = self._held.enter_context(own)
        log = _Forwarded(lambda chunk: self._send(RankOutput(number, chunk)))
        supervision = Supervision(math.inf, TreeMemory(setup.config.memory_limit_bytes), log)
        runtime, held = parents.runtimes.of(setting, method, replica), ExitStack()
        own_cache = cache and self._caches[cache]
        process = held.enter_context(parents.process(runtime, supervision, own_cache, is_rank=True))
        self._hosted[number] = _Hosted(
            process, supervision, setup.folder_of(model), setup.tree_of(model), held
        )
        return process.tmp

    def command(self, number: int, name: str, arguments: dict[str, Any], folder: Path) -> Any:
        """`folder` is the model's on the lead's machine, where the paths in `arguments` are."""
        hosted = self._hosted[number]
        if name == "import_model":
            arguments = {"code": replace(arguments["code"], folder=str(hosted.folder))}
        elif name == "enter_tree":
            arguments = {"tree": hosted.tree, "zoo": str(hosted.folder.parent)}
        elif name == "load" and (file := arguments["spec"].input_file):
            own = hosted.folder / os.path.relpath(file, folder)
            arguments = {"spec": replace(arguments["spec"], input_file=str(own))}
        elif name == "trace":
            arguments = {"path": str(hosted.process.tmp / Path(arguments["path"]).name)}
        try:
            return getattr(hosted.process.commands, name)(**arguments)
        finally:
            hosted.process.read_output()

    def do(self, number: int, action: str) -> None:
        """Calls one of `CaseProcess`'s methods that take and give nothing."""
        getattr(self._hosted[number].process, action)()

    def read_card(self, own_processes: int) -> Reading | None:
        return self._setup.monitor.read(own_processes) if self._setup.monitor else None

    def position(self, number: int) -> RankPosition | None:
        """It is None if the rank cannot say, as when it is stopped or holds Python's lock."""
        with suppress(KeyError, OSError, ValueError):
            pipe = os.open(self._hosted[number].process.tmp / POSITION_PIPE, os.O_NONBLOCK)
            with os.fdopen(pipe, "rb") as file:
                if select.select([file], [], [], _POSITION_WITHIN_S)[0]:
                    return TypeAdapter(RankPosition).validate_json(file.readline())
        return None

    def close(self, number: int) -> None:
        if hosted := self._hosted.pop(number, None):
            hosted.held.close()
        if not self._hosted:
            self._setup.parents.make_room()

    def _kill(self, number: int) -> None:
        if hosted := self._hosted.get(number):
            hosted.process.kill()

    def _end(self) -> None:
        with self._held:
            for number in [*self._hosted]:
                self.close(number)
            self._setup.outbox.expect(math.inf)

    def _answer(self, request: RankRequest) -> None:
        try:
            answer = RankAnswer(request.number, getattr(self, request.method)(*request.arguments))
        except (CaseEnded, InfrastructureFault) as trouble:
            answer = RankAnswer(request.number, trouble=trouble)
        except Exception as error:
            answer = RankAnswer(
                request.number, trouble=InfrastructureFault(str(error) or repr(error))
            )
        if request.method in ("command", "do") and (one := self._hosted.get(request.arguments[0])):
            memory = one.supervision.memory
            answer = replace(answer, peak_bytes=(memory.peak_rss, memory.peak_pss))
        # It is now the lead that we wait for, which may take any time.
        self._setup.outbox.expect(math.inf)
        self._send(answer)

    def _send(self, message: RankAnswer | RankOutput) -> None:
        with self._sending, suppress(OSError):
            self._connection.send(message)


def _network_id(address: str) -> str:
    """Containers on one machine may each have a loopback of their own."""
    with suppress(OSError):
        address = str(Path("/proc/self/ns/net").readlink())
    return f"{locks.machine_id()} {address}"


def _interface_of(address: str) -> str:
    for name, addresses in psutil.net_if_addrs().items():
        if any(one.address == address for one in addresses):
            return name
    raise InfrastructureFault(f"no network interface has its address, {address}")
