"""Progress on stderr: a live display on a terminal, and plain lines anywhere else."""

import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TimeElapsedColumn
from rich.text import Text

from benchfleet.scheduler.worker.messages import Remark
from benchfleet.schemas.case import Case
from benchfleet.schemas.masking import mask
from benchfleet.schemas.row import Row
from benchfleet.schemas.setting import Setting
from benchfleet.schemas.text import without_controls

_WORKERS_SHOWN = 16
_LONGEST_SILENCE_S = 30.0
_SHOWN_IF_VARIED = {"batch_size": "batch={}", "device": "{}", "scale": "{}"}


class ProgressDisplay:
    def __init__(self, longest_silence_s: float = _LONGEST_SILENCE_S) -> None:
        self._longest_silence_s, self._ended = longest_silence_s, threading.Event()
        self._began_at = self._said_at = time.monotonic()
        self._last_said = "starting"
        self._warned: set[str] = set()
        self._activities: dict[str, str] = {}
        self._done = self._total = 0
        self._settings: dict[str, Setting] = {}
        self._varied: list[str] = []
        self._bar = Progress(
            SpinnerColumn(), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
        )
        self._task = self._bar.add_task("", total=None)
        # It redraws seldom, since it may share cores with the cases.
        self._live = Live(
            console=Console(stderr=True),
            get_renderable=self._render,
            refresh_per_second=2,
            transient=True,
        )

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            self._live.start()
        else:
            threading.Thread(target=self._break_silences, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._live.stop()

    def say(self, message: str) -> None:
        self._last_said = message
        self._print(message)

    def _break_silences(self) -> None:
        """A log has no live display, and a CI system may end a job that prints nothing."""
        while not self._ended.wait(self._said_at + self._longest_silence_s - time.monotonic()):
            if time.monotonic() - self._said_at >= self._longest_silence_s:
                start = f"after {time.monotonic() - self._began_at:.0f} s"
                start += f", {self._done} of {self._total} done" if self._total else ""
                self._print(f"{start}: {' | '.join(self._doing()) or self._last_said}")

    def _doing(self) -> list[str]:
        shown = sorted(self._activities.copy().items())[:_WORKERS_SHOWN]
        return [without_controls(mask(f"{who}  {what}".strip())) for who, what in shown]

    def _print(self, message: str) -> None:
        message, self._said_at = mask(message), time.monotonic()
        # A log on a full disk must not cost the rows that are still to come.
        with suppress(OSError):
            print(without_controls(message), file=sys.stderr, flush=True)

    def warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self.say(message if isinstance(message, Remark) else f"warning: {message}")

    def begin(self, cases: Sequence[Case]) -> None:
        self._total, self._settings = len(cases), {case.case_id: case.setting for case in cases}
        self._varied = [
            name for name in _SHOWN_IF_VARIED if len({getattr(c.setting, name) for c in cases}) > 1
        ]
        self._bar.update(self._task, total=len(cases))

    def working(self, worker: str, activity: str | None) -> None:
        if activity:
            self._activities[worker] = activity
        else:
            self._activities.pop(worker, None)

    def finished(self, row: Row, final: bool) -> None:
        self._done += final
        self._bar.update(self._task, completed=self._done)
        status = row.status if final else f"{row.status}, to be tried again"
        if row.flaky and row.status != "ok":
            status += " (known to be flaky)"
        detail = row.headline
        if row.largest_batch_size:
            detail = f"best at {row.batch_size}, fits {row.largest_batch_size}"
        elif row.speedup:
            detail = f"{row.speedup:.2f}x as fast as in eager, {row.latency_ms:.4g} ms"
            detail += f", cold start {row.cold_start_s:.3g} s" if row.cold_start_s else ""
        elif row.verdict and final:
            status, detail = row.verdict, row.verdict_reason or f"{(row.ratio or 1) - 1:+.1%}"
        elif row.total_s:
            detail = f"{row.total_s:.3g} s" + (f" on {row.dataset} data" if row.dataset else "")
        case = f"{row.model} {row.mode} {row.kind} {row.backend} {row.precision}"
        case += f" {row.input_set}" if row.input_set else ""
        case += f" {row.variant}" if row.variant not in (None, "default") else ""
        case += "".join(f" {word}" for word in self._telling(row))
        self.say(f"[{self._done}/{self._total}] {case}: {status}" + (detail and f": {detail}"))

    def _telling(self, row: Row) -> list[str]:
        setting = self._settings.get(row.case_id)
        values = (
            (name, getattr(setting, name, None) or getattr(row, name)) for name in self._varied
        )
        return [_SHOWN_IF_VARIED[name].format(value) for name, value in values if value]

    def _render(self) -> Group:
        return Group(self._bar, *(Text(f"  {line}", "dim") for line in self._doing()))
