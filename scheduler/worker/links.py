"""The lead's connections to the workers of a case's ranks, and what passes on them."""

import math
import os
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations, count
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge, wait
from typing import Any

from benchfleet.scheduler.worker import clock
from benchfleet.scheduler.worker.errors import CaseEnded, InfrastructureFault
from benchfleet.scheduler.worker.messages import Address
from benchfleet.schemas.doubts import Doubt

_CONNECT_TIMEOUT_S = 15
# The kernel probes a quiet link, so that a cut one is noticed and no timed core is woken for it.
_TCP_OPTIONS = {
    "TCP_NODELAY": 1,
    "TCP_KEEPIDLE": 3,
    "TCP_KEEPINTVL": 2,
    "TCP_USER_TIMEOUT": 15_000,
}
Trouble = CaseEnded | InfrastructureFault


@dataclass(frozen=True)
class RankRequest:
    """A call of one of `RankHost`'s methods."""

    number: int
    method: str
    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class RankAnswer:
    number: int
    value: Any = None
    trouble: Trouble | None = None
    # So far, of the process that was asked: resident and proportional.
    peak_bytes: tuple[int | None, int | None] = (None, None)


@dataclass(frozen=True)
class RankOutput:
    process: int
    chunk: bytes


@dataclass(frozen=True)
class RankPlace:
    node: str
    address: str
    interface: str
    cores: list[int]
    # The same for two workers only if a core's number means the same core to both.
    machine: str
    physical_cores: list[int]
    # What its turn is locked by, and which workers share those locks.
    resources: list[str]
    lock_folder: str
    # The variable that shows it its card, and that card's id.
    card: tuple[str, str] | None
    # The same for two workers only if they reach each other on loopback, and that interface.
    network: str
    loopback: str


def doubts_of_sharing(places: list[RankPlace]) -> list[Doubt]:
    """It names the first two ranks that do not have their cores to themselves."""
    for (a, one), (b, other) in combinations(enumerate(places), 2):
        if one.machine == other.machine and {*one.physical_cores} & {*other.physical_cores}:
            kind = "core" if {*one.cores} & {*other.cores} else "physical core"
            return [Doubt("shared_core", f"ranks {a} and {b} share a {kind}, and slow each other")]
    return []


def blamed_on(rank: int, trouble: Trouble, message: str) -> Trouble:
    trouble.args = (message,)
    if isinstance(trouble, InfrastructureFault):
        trouble.rank = rank
    return trouble


class LinkListener:
    """Where a worker waits for leads. It serves only those who know `key`, which is the run's."""

    def __init__(self, address: str, key: bytes, serve: Callable[[Connection], None]) -> None:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._socket = socket.create_server((address, 0), family=family)
        self._key, self._serve = key, serve
        self.address: Address = address, self._socket.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                accepted = _as_connection(self._socket.accept()[0])
                threading.Thread(target=self._greet, args=[accepted], daemon=True).start()

    def _greet(self, connection: Connection) -> None:
        with connection, suppress(AuthenticationError, EOFError, OSError):
            _shake_hands(connection, self._key, deliver_challenge, answer_challenge)
            self._serve(connection)


def connect(rank: int, address: Address, key: bytes) -> Connection:
    try:
        connection = _as_connection(socket.create_connection(address, _CONNECT_TIMEOUT_S))
        _shake_hands(connection, key, answer_challenge, deliver_challenge)
    except (AuthenticationError, EOFError, OSError) as error:
        reason = f"rank {rank}: cannot reach its worker at {address[0]}:{address[1]}: {error}"
        raise blamed_on(rank, InfrastructureFault(), reason) from None
    return connection


def _shake_hands(
    connection: Connection, key: bytes, *steps: Callable[[Connection, bytes], None]
) -> None:
    """A peer that falls silent, or sends a byte now and then, is cut off at the deadline."""
    with socket.socket(fileno=os.dup(connection.fileno())) as same:

        def cut_off() -> None:
            with suppress(OSError):
                same.shutdown(socket.SHUT_RDWR)

        (timer := threading.Timer(_CONNECT_TIMEOUT_S, cut_off)).start()
        try:
            for step in steps:
                step(connection, key)
        except (EOFError, AssertionError):
            raise TimeoutError("it does not answer as a worker does") from None
        finally:
            timer.cancel()


def _as_connection(connected: socket.socket) -> Connection:
    connected.settimeout(None)
    connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _TCP_OPTIONS.items():
        if hasattr(socket, name):
            connected.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return Connection(connected.detach())


class RankLinks:
    """`connections` are in the order of their ranks."""

    def __init__(self, connections: list[Connection]) -> None:
        self._connections, self._numbers = connections, count()
        self._lost: set[int] = set()
        # By the number of a process: who takes its output, with the rank.
        self.readers: dict[int, Callable[[int, bytes], None]] = {}
        self.places: list[RankPlace] = self.ask_each(range(len(connections)), "place")

    def new_number(self) -> int:
        return next(self._numbers)

    def take_turns(self) -> None:
        """One worker takes all of a machine's locks, and machines go in one order: no deadlock."""
        by_folder: dict[str, list[int]] = {}
        for rank, place in enumerate(self.places):
            by_folder.setdefault(place.lock_folder, []).append(rank)
        for _, ranks in sorted(by_folder.items()):
            resources = {name for rank in ranks for name in self.places[rank].resources}
            self.ask_each(ranks[:1], "take_turn", [*resources])
        self.ask_each(range(len(self.places)), "begin")

    def send(self, rank: int, method: str, *arguments: Any) -> int:
        """A link that is lost is noticed when its answer is awaited."""
        with suppress(OSError):
            self._connections[rank].send(
                RankRequest(number := self.new_number(), method, arguments)
            )
        return number

    def ask_each(self, ranks: range | list[int], method: str, *arguments: Any) -> list[Any]:
        """This is for requests that need no other rank, and so cannot hang."""
        answers = {}
        for rank, answer in self.answers({k: self.send(k, method, *arguments) for k in ranks}):
            if answer.trouble:
                raise blamed_on(rank, answer.trouble, f"rank {rank}: {answer.trouble}")
            answers[rank] = answer.value
        return [answers[rank] for rank in ranks]

    def answers(
        self, awaited: Mapping[int, int], within_s: float = math.inf
    ) -> Iterator[tuple[int, RankAnswer]]:
        """Yields the answers by rank as they come. A lost link answers too, even unasked."""
        waiting, deadline = dict(awaited), clock.now() + within_s
        unreported = set(self._lost)
        while waiting and (left_s := deadline - clock.now()) > 0:
            if unreported:
                waiting.pop(rank := unreported.pop(), None)
                yield rank, RankAnswer(-1, trouble=InfrastructureFault("its worker was lost"))
                continue
            live = {one: k for k, one in enumerate(self._connections) if k not in self._lost}
            for rank in map(live.__getitem__, wait([*live], min(left_s, 3600))):  # type: ignore[arg-type]
                try:
                    message = self._connections[rank].recv()
                except (EOFError, OSError):
                    self._lost.add(rank)
                    unreported.add(rank)
                    continue
                if isinstance(message, RankOutput):
                    self.readers.get(message.process, lambda *_: None)(rank, message.chunk)
                elif waiting.get(rank) == message.number:
                    del waiting[rank]
                    yield rank, message
