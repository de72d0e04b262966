"""A doubt is a reason not to trust some of a row's figures.

Verdicts go by its code alone, so its sentence can be reworded freely. A case process imports this
too, so it needs no package.
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

# It stands beside the columns, for an accuracy case's pass.
ACCURACY = "accuracy"
STARTS = ("cold_start_s", "compile_s")
_STEP = ("latency_ms", "mean_latency_ms", "speedup", "ttft_ms", "tpot_ms", "tokens_per_s")
_TIMED = (*_STEP, *STARTS)
_ALL = (*_TIMED, "peak_memory_bytes", ACCURACY)

# fmt: off
DoubtCode = Literal[
    "busy_machine", "frozen", "throttled", "shared_card", "shared_core", "arms_apart",
    "doubtful_sizes", "unsettled", "wide_interval", "skipped_updates", "lagging_rank",
    "empty_cache", "doubtful_scaling", "slow_machine",
    "own_threads", "eager_not_eager", "no_collective", "unshared_gradients",
    "other_precision", "idle_amp", "idle_tf32", "other_layout", "not_finite", "diverged",
    "other_batch_size", "unknown_batch", "static_batch", "other_detections",
    "without_cudagraphs", "partly_compiled", "unobserved", "carried_state",
    "rule_precision", "rule_amp_dtype", "rule_cudagraphs", "rule_shapes", "rule_train_mode",
    "rule_eager",
    "no_float64", "unchecked_object", "unchecked_call", "unchecked_varying", "unchecked_state",
    "unchecked_tie", "unchecked_outputs", "unchecked_all_reduce", "unchecked_dropout",
    "unknown",
]
# fmt: on


class Reach(NamedTuple):
    """A lasting doubt comes from the model, so two runs that both have it are still comparable."""

    figures: tuple[str, ...]
    lasting: bool


# fmt: off
_CODES_BY_REACH: dict[Reach, tuple[DoubtCode, ...]] = {
    Reach(_TIMED, lasting=False): (
        "busy_machine", "frozen", "throttled", "shared_card", "shared_core", "arms_apart",
        "doubtful_sizes", "lagging_rank", "slow_machine",
    ),
    Reach(_STEP, lasting=False): ("unsettled", "wide_interval", "skipped_updates"),
    # These speak of figures that no verdict rests on.
    Reach((), lasting=False): ("empty_cache", "doubtful_scaling"),
    Reach(("speedup",), lasting=True): ("eager_not_eager",),
    Reach(_TIMED, lasting=True): (
        "own_threads", "no_collective", "unshared_gradients", "carried_state",
    ),
    Reach(_ALL, lasting=True): (
        "other_precision", "idle_amp", "idle_tf32", "other_layout", "not_finite", "diverged",
        "other_batch_size", "unknown_batch", "static_batch", "other_detections",
        "without_cudagraphs", "partly_compiled", "unobserved",
        "rule_precision", "rule_amp_dtype", "rule_cudagraphs", "rule_shapes", "rule_train_mode",
        "rule_eager",
    ),
    Reach((ACCURACY,), lasting=True): (
        "no_float64", "unchecked_object", "unchecked_call", "unchecked_varying", "unchecked_state",
        "unchecked_tie", "unchecked_outputs", "unchecked_all_reduce", "unchecked_dropout",
    ),
    Reach((*_TIMED, ACCURACY), lasting=False): ("unknown",),
}
# fmt: on
REACHES: dict[str, Reach] = {
    code: reach for reach, codes in _CODES_BY_REACH.items() for code in codes
}


@dataclass(frozen=True)
class Doubt:
    code: DoubtCode
    text: str

    @property
    def reach(self) -> Reach:
        """A later release may have codes that this one lacks."""
        return REACHES.get(self.code, REACHES["unknown"])


def doubts_of(row: Any) -> list[Doubt]:
    """A row keeps their codes in `doubts`, and their sentences in `suspect`."""
    return [*map(Doubt, row.doubts or (), row.suspect or ())]


def doubts_on(figure: str, row: Any, lasting_too: bool = True) -> list[Doubt]:
    touching = (doubt for doubt in doubts_of(row) if figure in doubt.reach.figures)
    return [doubt for doubt in touching if lasting_too or not doubt.reach.lasting]


def sentences(doubts: list[Doubt]) -> str:
    return "; ".join(doubt.text for doubt in doubts)
