"""How a case can end, and what `gate` and `compare` can say of it."""

from typing import Literal, get_args

Status = Literal[
    "ok", "skipped", "failed", "crashed", "timeout", "oom", "accuracy_failed", "not_run"
]
FAILURES: frozenset[Status] = frozenset({"failed", "crashed", "timeout", "oom", "accuracy_failed"})

# Gravest first.
Verdict = Literal[
    "broken",
    "differs",
    "regressed",
    "missing",
    "incomparable",
    "inconclusive",
    "improved",
    "new",
    "pass",
]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
