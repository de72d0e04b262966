"""The figures that `gate` judges and `history` follows, and which of them a doubt touches."""

import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple


class Metric(NamedTuple):
    """`columns` has more than one where upstream's files hold only a near relative of ours."""

    columns: tuple[str, ...]
    higher_is_better: bool = False
    is_timed: bool = True


METRICS = {
    "latency": Metric(("latency_ms",)),
    "ttft": Metric(("ttft_ms",)),
    "tpot": Metric(("tpot_ms",)),
    "tokens_per_s": Metric(("tokens_per_s",), higher_is_better=True),
    "speedup": Metric(("speedup",), higher_is_better=True),
    "cold_start": Metric(("cold_start_s", "compile_s")),
    "memory": Metric(("peak_memory_bytes",), is_timed=False),
    "compile_calls": Metric(("compile_calls",), is_timed=False),
}
# Judged wherever both sides have them. A slower first token would be lost in a generation's time.
ALWAYS_JUDGED = ("latency", "ttft", "tpot")

# Stands beside the columns for an accuracy case's pass.
ACCURACY = "accuracy"
_STEP = ("latency_ms", "speedup", "ttft_ms", "tpot_ms", "tokens_per_s")
STARTS = ("cold_start_s", "compile_s")
_TIMED = (*_STEP, *STARTS)
_ALL = (*_TIMED, "peak_memory_bytes", ACCURACY)


class _Doubt(NamedTuple):
    """One that is `lasting` comes from the model, and is the same in every run of it."""

    pattern: str
    figures: tuple[str, ...]
    lasting: bool = False


# The first that matches a sentence of `suspect` counts.
_DOUBTS = (
    _Doubt("^(no float64 reference|not checked)", (ACCURACY,), lasting=True),
    _Doubt("^the warm start", ()),
    _Doubt("^the model's rules", _ALL, lasting=True),
    _Doubt("^the eager side is not", ("speedup",), lasting=True),
    _Doubt(
        "^what ran could not be observed|without cudagraphs|^the step is not", _ALL, lasting=True
    ),
    _Doubt("^(the inputs do not have|cannot tell which|the batch is not)", _ALL, lasting=True),
    _Doubt("never settled|^the interval|^float16 overflow", _STEP),
    _Doubt(r"precision|\bamp\b|layout|not finite|input", _ALL),
    # Contention, thread counts, the card's state, and whatever a later release may write.
    _Doubt("", (*_TIMED, ACCURACY)),
)


def doubts_on(figure: str, suspect: Iterable[str] | None) -> list[str]:
    return [sentence for sentence in suspect or () if figure in _doubt(sentence).figures]


def passing_doubts_on(figure: str, suspect: Iterable[str] | None) -> list[str]:
    """Those that another run may be free of."""
    return [sentence for sentence in doubts_on(figure, suspect) if not is_lasting(sentence)]


def is_lasting(sentence: str) -> bool:
    return _doubt(sentence).lasting


@cache
def _doubt(sentence: str) -> _Doubt:
    return next(doubt for doubt in _DOUBTS if re.search(doubt.pattern, sentence))
