"""Which caches each process of a comparison compiles on: empty ones, or those of its arm."""

from collections.abc import Callable, Sequence
from pathlib import Path

from benchfleet.scheduler.scenarios.compare.pair import ArmProcess


class ArmCaches:
    """An arm reuses a cache only once two fresh compiles, in either arm, have given its code.

    Otherwise one compile's luck would be taken for the arm's own speed. The tuning that is kept
    beside the code is never reused: each process forgets it before its first call.
    """

    def __init__(self, new_folder: Callable[[], Path], judges_cold_start: bool) -> None:
        self._new_folder, self._judges_cold_start = new_folder, judges_cold_start
        self._first: dict[int, Path] = {}
        self._hashes: dict[int, list[str | None]] = {0: [], 1: []}
        self._pending: dict[int, Path] = {}

    def for_next(self, side: int) -> Path | None:
        """None stands for empty caches that nothing will use again."""
        if self._judges_cold_start:
            return None
        if side not in self._first:
            self._pending[side] = self._new_folder()
            return self._pending[side]
        own, other = self._hashes[side], self._hashes[1 - side]
        is_repeatable = own[0] and len({*own}) == 1 and (own + other).count(own[0]) > 1
        return self._first[side] if is_repeatable else None

    def filled(self, side: int) -> Path | None:
        """Returns the arm's own cache, for a process that is not timed."""
        return self._first.get(side)

    def note(self, arms: Sequence[ArmProcess]) -> None:
        """Call it for each pair that ran to its end."""
        self._first = self._pending | self._first
        for arm in arms:
            if arm.attempt.row.cold_start_s is not None or not self._hashes[arm.side]:
                self._hashes[arm.side].append(arm.attempt.row.code_hash)
