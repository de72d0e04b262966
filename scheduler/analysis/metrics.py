"""The figures that `gate` judges and `history` follows."""

from typing import NamedTuple


class Metric(NamedTuple):
    """`columns` has more than one where upstream's files hold only a near relative of ours."""

    columns: tuple[str, ...]
    higher_is_better: bool = False
    is_timed: bool = True


METRICS = {
    "latency": Metric(("latency_ms",)),
    "mean": Metric(("mean_latency_ms",)),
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
