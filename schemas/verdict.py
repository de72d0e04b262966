"""What `gate` and `compare` say of a case."""

from typing import Literal, get_args

# Gravest first.
Verdict = Literal[
    "broken", "regressed", "missing", "incomparable", "inconclusive", "improved", "new", "pass"
]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
