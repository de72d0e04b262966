"""Which setting is best for a model: its timed cases, ranked by throughput."""

from collections import defaultdict
from dataclasses import dataclass

from benchfleet.scheduler.analysis import Record
from benchfleet.scheduler.analysis.gate.bands import MODEL_THRESHOLD
from benchfleet.schemas.row import Row
from benchfleet.schemas.variants import labels_of, switches_of, without

_SHOWN = (
    *("case_id", "model", "status", "suspect", "batch_size", "latency_ms", "ttft_ms"),
    *("throughput_per_s", "tokens_per_s", "peak_memory_bytes", "cold_start_s", "error_vs_float32"),
)
# These are other work, and no other way of doing the same.
_THE_WORK = ("model", "mode", "input_set", "scale", "params", "prompt_tokens", "new_tokens")
# These leave a case's eager side as it is.
_OF_THE_COMPILER = ("no_cudagraphs", "dynamic_shapes", "dynamic_batch", "freezing", "mode")


@dataclass(frozen=True)
class Ranking:
    title: str
    lines: list[Record]


def rankings(rows: list[Row]) -> list[Ranking]:
    """Returns one for each model that was timed under several settings."""
    groups: dict[tuple[object, ...], list[Row]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row.model, row.case_id)):
        if row.kind == "performance" and not (row.verdict or row.largest_batch_size):
            groups[tuple(getattr(row, column) for column in _THE_WORK)].append(row)
    several = (one for one in groups.values() if len(one) > 1 and any(map(_speed, one)))
    return [*map(_ranking, several)]


def _ranking(rows: list[Row]) -> Ranking:
    rows = sorted(rows, key=lambda row: -_speed(row))
    timed = [row for row in rows if _speed(row)]
    common = [word for word in _words(timed[0]) if all(word in _words(row) for row in timed)]
    names = [" ".join(w for w in _words(row) if w not in common) or "default" for row in rows]
    reference = min(timed, key=_departures)
    lines: list[Record] = []
    rank, leader = 0, None
    for place, (row, name) in enumerate(zip(rows, names, strict=True), 1):
        if not (leader and _speed(row) and _is_a_tie(leader, row)):
            rank, leader = place, row
        lines.append(
            {column: getattr(row, column) for column in _SHOWN}
            | {"rank": rank if _speed(row) else None, "variant": name}
            | {"ratio": _speed(row) / _speed(reference) or None}
            | {"relative_to": names[rows.index(reference)]}
        )
    for line in lines:
        line["tie"] = bool(line["rank"]) and sum(one["rank"] == line["rank"] for one in lines) > 1
    words = [rows[0].model, rows[0].input_set, rows[0].mode, *common]
    return Ranking(f"{' '.join(filter(None, words))}: fastest first", lines)


def _speed(row: Row) -> float:
    return (row.status == "ok" and (row.tokens_per_s or row.throughput_per_s)) or 0


def _words(row: Row) -> list[str]:
    switches = labels_of(without(switches_of(row), "threads", "python"))
    place = {"batch={}": row.batch_size, "threads={}": row.threads, "torch {}": row.torch_version}
    known = (form.format(value) for form, value in place.items() if value)
    python = (switches_of(row) or {}).get("python")
    return [*filter(None, [row.backend, row.precision, row.device, *switches, *known, python])]


def _departures(row: Row) -> tuple[object, ...]:
    """The plainest setting is the one that the others are set against."""
    switches = without(switches_of(row), "threads")
    is_lower = row.precision != "float32"
    return is_lower, len(switches), row.backend != "eager", row.batch_size, -(row.threads or 0)


def _is_a_tie(faster: Row, slower: Row) -> bool:
    """Each case has its own process and moment, which alone move a figure by a few percent."""
    doubt = MODEL_THRESHOLD + _half_width(faster) + _half_width(slower)
    if _speed(faster) / _speed(slower) < 1 + doubt:
        return True
    # Two with the same eager side show by that how much of the gap was the machine's.
    eager = {
        (
            row.precision,
            row.batch_size,
            row.threads,
            row.device,
            row.torch_version,
            *labels_of(without(switches_of(row), *_OF_THE_COMPILER)),
        )
        for row in (faster, slower)
    }
    return len(eager) == 1 and (faster.speedup_low or 1) <= (slower.speedup_high or 0)


def _half_width(row: Row) -> float:
    if not (row.latency_ms and row.latency_low_ms and row.latency_high_ms):
        return 0
    return (row.latency_high_ms - row.latency_low_ms) / 2 / row.latency_ms
