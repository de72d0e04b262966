"""The processes of all the ranks, which a scenario commands as if they were one."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn, Self, cast

from benchfleet.scheduler.child.protocol import (
    Mergeable,
    RankPosition,
    RankProtocol,
    Rendezvous,
    WatchedRank,
)
from benchfleet.scheduler.worker import clock
from benchfleet.scheduler.worker.links import RankAnswer, RankLinks, Trouble, blamed_on
from benchfleet.scheduler.worker.messages import LOOPBACK
from benchfleet.scheduler.worker.process.case_process import Remote, Supervision
from benchfleet.scheduler.worker.process.log import Log
from benchfleet.scheduler.worker.process.warm_parent import EXIT_TIMEOUT_S
from benchfleet.scheduler.worker.ranks import blame
from benchfleet.scheduler.worker.setup import Setup
from benchfleet.schemas.case import Model
from benchfleet.schemas.setting import DeviceType, Method, Setting

# How long the others get to fail in the same way, and a rank that has gone to be found.
_FOR_THE_OTHERS_S = 0.5
_FOR_THE_CAUSE_S = 5.0
_BETWEEN_POSITIONS_S = 0.5
_LONGEST_LINE = 1 << 16
# They run no model, and every rank would say the same.
_FOR_RANK_0_ALONE = ("listen", "environment", "fixed_batch_size", "imports", "compiled", "probe")


class RankProcesses:
    """It has the interface of a `CaseProcess`, whose `parent` and `tmp` are rank 0's."""

    def __init__(self, setup: Setup, links: RankLinks, model: Model, supervision: Supervision):
        self._setup, self._links, self._supervision = setup, links, supervision
        self._model, self._number = model, links.new_number()
        self._ranks = range(len(links.places))
        self._logs = [Log() for _ in self._ranks]
        self._begun_lines: dict[int, bytes] = {}
        self._blamed = 0
        self.commands = cast(RankProtocol, Remote(self._call))
        links.readers[self._number] = self._take_output

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # What they print as the others go would bury the cause.
        self._links.readers.pop(self._number)
        for rank in [*self._begun_lines]:
            self._take_output(rank, b"\n")
        closing = {rank: self._links.send(rank, "close", self._number) for rank in self._ranks}
        for _answer in self._links.answers(closing, EXIT_TIMEOUT_S):
            pass

    def start(self, setting: Setting, method: Method, replica: int, cache: Path | None) -> None:
        # Warming a parent is the worker's cost.
        with self._supervision.paused():
            opening = self._number, self._model, setting, method, replica, cache
            self.tmp: Path = self._links.ask_each(self._ranks, "open", *opening)[0]
        parents = self._setup.parents
        self.parent = parents.start(parents.runtimes.of(setting, method, replica))

    def join(self, device: DeviceType) -> None:
        places = self._links.places
        if len({place.network for place in places}) == 1:
            # gloo has no authentication, so it listens where others can reach it only if it must.
            places = [replace(one, address=LOOPBACK, interface=one.loopback) for one in places]
        # Containers on one machine may each have a disk of their own.
        one_disk = len({place.machine for place in places}) == 1 and all(
            self._links.ask_each(self._ranks, "sees", self.tmp)
        )
        port = None if one_disk else self.commands.listen(places[0].address)
        file = str(self.tmp / "rendezvous") if one_disk else None

        def request(rank: int) -> int:
            place = places[rank]
            local = [k for k in self._ranks if places[k].node == place.node]
            variables = {"GLOO_SOCKET_IFNAME": place.interface}
            if "NCCL_SOCKET_IFNAME" not in self.parent.launch.environment:
                variables["NCCL_SOCKET_IFNAME"] = f"={place.interface}"
            if place.card:
                # Each sees them all, as under torchrun, so that the cards can reach each other.
                cards = (card[1] for k in local if (card := places[k].card))
                variables[place.card[0]] = ",".join(cards)
            sizes = rank, len(places), local.index(rank), len(local)
            rendezvous = Rendezvous(*sizes, device, places[0].address, port, file, variables)
            return self._send(rank, "join", {"rendezvous": rendezvous})

        self._await({rank: request(rank) for rank in self._ranks})

    def sample_memory(self) -> None:
        self._do("sample_memory")

    def freeze(self) -> None:
        self._do("freeze")

    def thaw(self) -> None:
        self._do("thaw")

    def note_descendants(self) -> None:
        self._do("note_descendants")

    def _do(self, action: str) -> None:
        self._await({k: self._links.send(k, "do", self._number, action) for k in self._ranks})

    def _call(self, command: str, arguments: dict[str, Any], _reply_type: Any) -> Any:
        ranks = [0] if command in _FOR_RANK_0_ALONE else [*self._ranks]
        ranks = [self._blamed] if command == "post_mortem" else ranks
        # Its own last, since that rank then takes this very core.
        requests = {rank: self._send(rank, command, arguments) for rank in reversed(ranks)}
        return _merged(self._await(requests))

    def _send(self, rank: int, command: str, arguments: dict[str, Any]) -> int:
        folder = self._setup.folder_of(self._model)
        return self._links.send(rank, "command", self._number, command, arguments, folder)

    def _await(self, requests: dict[int, int]) -> list[Any]:
        supervision, values = self._supervision, {}
        left_s = supervision.timeout_s - supervision.elapsed_s
        for rank, answer in self._links.answers(requests, left_s):
            self._note_memory(answer)
            requests.pop(rank, None)
            if answer.trouble:
                self._fail(rank, answer.trouble, requests)
            values[rank] = answer.value
        if requests:
            self._time_out([*requests])
        return [values[rank] for rank in sorted(values)]

    def _fail(self, first: int, trouble: Trouble, requests: dict[int, int]) -> NoReturn:
        troubles, started = {first: trouble}, clock.now()
        # One that has replied may have died since.
        replied = set(self._ranks) - {first, *requests}
        requests |= {rank: self._send(rank, "ping", {}) for rank in replied}
        while requests and clock.now() - started < _FOR_THE_CAUSE_S:
            for rank, answer in self._links.answers(requests, _FOR_THE_OTHERS_S):
                self._note_memory(answer)
                requests.pop(rank, None)
                troubles |= {rank: answer.trouble} if answer.trouble else {}
            if not all(map(blame.is_echo, troubles.values())):
                break
        rank, reason = blame.first_cause(troubles, len(self._ranks))
        self._put_down_to(rank)
        raise blamed_on(rank, troubles[rank], reason)

    def _time_out(self, ranks: list[int]) -> NoReturn:
        before = self._positions(ranks)
        time.sleep(_BETWEEN_POSITIONS_S)
        now = self._positions(ranks)
        rank, what = blame.hanging(before, now, len(self._ranks))
        for one, position in now.items():
            if position:
                self._take_output(one, f"Stack at the timeout:\n{position.stack}".encode())
        self._put_down_to(rank)
        raise self._supervision.timed_out(f": {what}")

    def _positions(self, ranks: list[int]) -> dict[int, RankPosition | None]:
        requests = {rank: self._links.send(rank, "position", self._number) for rank in ranks}
        found = dict(self._links.answers(requests, _FOR_THE_CAUSE_S))
        return {rank: found[rank].value if rank in found else None for rank in ranks}

    def _put_down_to(self, rank: int) -> None:
        self._blamed, self._supervision.last_words = rank, self._logs[rank].tail()

    def _note_memory(self, answer: RankAnswer) -> None:
        memory, (rss, pss) = self._supervision.memory, answer.peak_bytes
        memory.peak_rss = max(filter(None, (memory.peak_rss, rss)), default=None)
        memory.peak_pss = max(filter(None, (memory.peak_pss, pss)), default=None)

    def _take_output(self, rank: int, chunk: bytes) -> None:
        self._logs[rank].add(chunk)
        *lines, rest = (self._begun_lines.pop(rank, b"") + chunk).split(b"\n")
        if len(rest) > _LONGEST_LINE:
            lines.append(rest)
        elif rest:
            self._begun_lines[rank] = rest
        self._supervision.log.add(b"".join(b"[rank %d] %s\n" % (rank, line) for line in lines))
        self._supervision.on_output()


def _merged(replies: list[Any]) -> Any:
    """Numbers, such as bytes, give their largest. Others give the first that is not empty."""
    match first := replies[0]:
        case Mergeable():
            return first.merged(replies)
        case [WatchedRank()]:
            return [watched for one in replies for watched in one]
        case int():
            return max(replies)
    return next(filter(None, replies), first)
