"""Which rank a failure is put down to. The others only fail, or wait, because of it."""

import re
import signal
from collections.abc import Mapping

from benchfleet.scheduler.child.protocol import RankPosition
from benchfleet.scheduler.worker.errors import CaseEnded
from benchfleet.scheduler.worker.links import Trouble

# What a collective raises when another rank has gone.
_ECHO = re.compile(
    r"(gloo|Dist\w+Error|NCCL).*(closed|reset|Broken pipe|[Rr]ead error|remote|[Ff]ailed to recv)"
)
_GRAVEST_FIRST = ("oom", "crashed", "failed", "skipped")


def is_echo(trouble: Trouble) -> bool:
    """Says whether this trouble may only follow from another rank's."""
    if not isinstance(trouble, CaseEnded):
        return False
    # A collective's own threads abort the process when a peer has gone.
    aborted = trouble.failure.numbers.get("signal") == signal.SIGABRT
    return aborted or bool(_ECHO.search(str(trouble)))


def first_cause(troubles: Mapping[int, Trouble], size: int) -> tuple[int, str]:
    """Returns the rank to blame, and the reason. `troubles` are in order of arrival."""

    def gravity(rank: int) -> tuple[bool, int]:
        trouble = troubles[rank]
        status = trouble.status if isinstance(trouble, CaseEnded) else None
        return is_echo(trouble), _GRAVEST_FIRST.index(status) if status in _GRAVEST_FIRST else -1

    trouble = troubles[rank := min(troubles, key=gravity)]
    if isinstance(trouble, CaseEnded) and trouble.status == "skipped":
        return rank, str(trouble)
    alike = [one for one, other in troubles.items() if str(other) == str(trouble)]
    return min(alike), f"{_named(alike, size)}: {trouble}"


def hanging(
    before: Mapping[int, RankPosition | None], now: Mapping[int, RankPosition | None], size: int
) -> tuple[int, str]:
    """Returns the rank, and what it was doing. The positions are of those that have not replied."""
    known = {rank: position for rank, position in now.items() if position}
    if silent := [*now.keys() - known.keys()]:
        return min(silent), f"{_named(silent, size)} hung, and could not say where"
    suspects = {rank: one for rank, one in known.items() if not one.at_barrier} or known

    def progress(rank: int) -> tuple[int, bool]:
        # One that waits in a backward pass is in no line of the model's.
        return suspects[rank].collectives_begun, suspects[rank].model_line is None

    last = [rank for rank in suspects if progress(rank) == min(map(progress, suspects))]
    position = suspects[min(last)]
    line = position.model_line or position.innermost_line
    if any(
        (old := before[k]) and old.collectives_begun != known[k].collectives_begun for k in known
    ):
        return min(last), "the ranks were still at work"
    others = ", while the others waited for it" if len(last) < size else ""
    state = "hung" if before[min(last)] == position else "was still at work"
    return min(last), f"{_named(last, size)} {state} at {line}{others}"


def _named(ranks: list[int], size: int) -> str:
    if len(ranks) == size > 1:
        return "every rank"
    return " and ".join(f"rank {rank}" for rank in sorted(ranks))
