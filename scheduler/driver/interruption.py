"""Ctrl-C, SIGTERM and a closed terminal, which all mean the same: keep what there is, and stop."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# For workers and Ray to stop. CI systems kill a cancelled job some seconds after they signal it.
_GRACE_S = 5


class Interruption:
    """A signal is only noted, so that it cuts no write, unless `raises` is set."""

    def __init__(self, raises: bool) -> None:
        self._raises, self._happened_at = raises, 0.0
        self._before: dict[int, Any] = {number: signal.getsignal(number) for number in SIGNALS}
        # Whether work was left running, which only ending the process will stop.
        self.abandoned = False
        # While it is set, Ctrl-C calls it and does nothing else.
        self.on_ctrl_c: Callable[[], None] | None = None

    def __call__(self) -> bool:
        return self._happened_at > 0

    def __enter__(self) -> Self:
        for number in SIGNALS:
            under_nohup = number == signal.SIGHUP and self._before[number] == signal.SIG_IGN
            if not under_nohup:
                signal.signal(number, self._note)
        # They were held back while the program started.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            # A second signal must not change how a program that is ending ends.
            signal.signal(number, signal.SIG_IGN if self() else handler)

    @contextmanager
    def raising(self, raises: bool = True) -> Iterator[None]:
        before, self._raises = self._raises, raises
        try:
            yield
        finally:
            self._raises = before

    def wait_for(self, work: Callable[[], None]) -> None:
        """Runs it in a thread, so that no call of Ray's can keep us long past a signal."""
        errors: list[BaseException] = []

        def run() -> None:
            try:
                work()
            except BaseException as error:
                errors.append(error)

        (thread := threading.Thread(target=run, daemon=True)).start()
        while thread.is_alive() and not (
            self() and time.monotonic() > self._happened_at + _GRACE_S
        ):
            thread.join(0.2)
        self.abandoned = thread.is_alive()
        # After a signal, whatever went wrong is taken for its doing.
        if errors and not self():
            raise errors[0]

    def _note(self, number: int, _frame: object) -> None:
        if number == signal.SIGINT and (diverted := self.on_ctrl_c):
            diverted()
            return
        first, self._happened_at = not self(), self._happened_at or time.monotonic()
        if self._raises and first:
            raise KeyboardInterrupt
