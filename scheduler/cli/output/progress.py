"""Progress on stderr: a live display on a terminal, and plain lines anywhere else."""

import sys
from contextlib import suppress
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TimeElapsedColumn
from rich.text import Text

from benchfleet.schemas.masking import mask
from benchfleet.schemas.row import Row
from benchfleet.schemas.text import without_controls

_WORKERS_SHOWN = 16


class ProgressDisplay:
    def __init__(self) -> None:
        self._warned: set[str] = set()
        self._activities: dict[str, str] = {}
        self._done = self._total = 0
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
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def say(self, message: str) -> None:
        message = mask(message)
        # A log on a full disk must not cost the rows that are still to come.
        with suppress(OSError):
            print(without_controls(message), file=sys.stderr, flush=True)

    def warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self.say(f"warning: {message}")

    def begin(self, cases: int) -> None:
        self._total = cases
        self._bar.update(self._task, total=cases)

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
            detail = f"{row.speedup:.2f}x, {row.latency_ms:.4g} ms"
            detail += f", cold start {row.cold_start_s:.3g} s" if row.cold_start_s else ""
        elif row.verdict and final:
            status, detail = row.verdict, row.verdict_reason or f"{(row.ratio or 1) - 1:+.1%}"
        elif row.total_s:
            detail = f"{row.total_s:.3g} s" + (f" on {row.dataset} data" if row.dataset else "")
        case = f"{row.model} {row.mode} {row.kind} {row.backend} {row.precision}"
        case += f" {row.input_set}" if row.input_set else ""
        case += f" {row.variant}" if row.params or row.new_tokens or row.world_size else ""
        self.say(f"[{self._done}/{self._total}] {case}: {status}" + (detail and f": {detail}"))

    def _render(self) -> Group:
        shown = sorted(self._activities.copy().items())[:_WORKERS_SHOWN]
        return Group(
            self._bar, *(Text(without_controls(f"  {w}  {doing}"), "dim") for w, doing in shown)
        )
