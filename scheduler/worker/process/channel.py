"""The worker's end of a socket to a child process. Every message is checked as it comes in."""

import json
import socket
from contextlib import suppress
from functools import cache
from multiprocessing.connection import wait
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from benchfleet.scheduler.worker import clock
from benchfleet.scheduler.worker.errors import CaseEnded, CaseRaised, Crowded
from benchfleet.schemas.failure import Failure

_LONGEST_MESSAGE = 64 << 20
_WISHES = {json.dumps({"alone": wish}).encode(): wish for wish in (True, False)}


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.closed = False
        self._received = bytearray()

    def fileno(self) -> int:
        return self.socket.fileno()

    def send(self, message: object, fds: list[int] | None = None) -> None:
        """A peer that has died is noticed when its reply is awaited, not here."""
        content = json.dumps(message, default=vars).encode() + b"\n"
        with suppress(ConnectionError):
            if fds:
                socket.send_fds(self.socket, [content], fds)
            else:
                self.socket.sendall(content)

    def fill(self) -> None:
        """Reads what has arrived, waiting if nothing has."""
        try:
            chunk = self.socket.recv(1 << 16)
        except ConnectionError:
            chunk = b""
        self.closed = not chunk
        self._received += chunk
        if len(self._received) > _LONGEST_MESSAGE:
            raise CaseEnded("failed", f"its reply is longer than {_LONGEST_MESSAGE >> 20} MiB")

    @property
    def has_message(self) -> bool:
        return b"\n" in self._received

    def take_wish_to_be_alone(self) -> bool | None:
        """If the next message is a reply, this returns None and takes nothing."""
        line, _, rest = self._received.partition(b"\n")
        if (wish := _WISHES.get(bytes(line[:20]))) is not None:
            self._received = rest
        return wish

    def take(self, reply_type: Any) -> Any:
        """Raises CaseEnded for a failure, or for a reply of another type."""
        line, _, self._received = self._received.partition(b"\n")
        try:
            if not line.startswith(b'{"failure"'):
                return _reader("reply", reply_type).validate_json(line, strict=True)["reply"]
            failure: Failure = _reader("failure", Failure).validate_json(line)["failure"]
        except ValidationError as invalid:
            error = invalid.errors()[0]
            where = ".".join(map(str, error["loc"])) or "reply"
            raise CaseEnded("failed", f"the case's {where} is unusable: {error['msg']}") from None
        if failure.code == "crowded":
            raise Crowded(
                "the card takes no further process, as in exclusive or prohibited compute mode: "
                + failure.message
            )
        raise CaseRaised.of(failure)

    def receive(self, reply_type: Any, timeout_s: float) -> Any:
        """Returns the next message, or None if the peer has gone. Raises TimeoutError."""
        deadline = clock.now() + timeout_s
        while not (self.has_message or self.closed):
            self._await_bytes(deadline)
            self.fill()
        return self.take(reply_type) if self.has_message else None

    def drain(self, timeout_s: float) -> None:
        """Waits for the peer to go. Raises TimeoutError."""
        deadline = clock.now() + timeout_s
        self._await_bytes(deadline)
        while self.socket.recv(1 << 16):
            self._await_bytes(deadline)

    def _await_bytes(self, deadline: float) -> None:
        if self.socket.fileno() < 0:
            raise OSError("the channel is closed")
        while not wait([self.socket], max(0, deadline - clock.now())):
            if clock.now() >= deadline:
                raise TimeoutError("timed out")


@cache
def _reader(key: str, kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(dict[Literal[key], kind])  # type: ignore[valid-type]
