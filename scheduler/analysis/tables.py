"""The tables that people read. The command line and the report both show these, cell for cell."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

from benchfleet.scheduler.analysis import Record
from benchfleet.schemas.evidence import Cause


@dataclass(frozen=True)
class Column:
    """It sorts by its `key`. `show` is given the record, and only where that has a value.

    A terminal has less room than a page, so it gets the column only if some record is `printed`.
    """

    title: str
    key: str
    show: Callable[[Record], Any] | None = None
    printed: Callable[[Record], Any] = lambda _: True
    # It may hold a status or a verdict, which a page colours.
    is_outcome: bool = False

    def shown(self, record: Record) -> Any:
        value = record.get(self.key)
        return self.show(record) if self.show and value is not None else value

    def order(self, record: Record) -> Any:
        value = record.get(self.key)
        if isinstance(value, list):
            return median(value) if value and not isinstance(value[0], str) else "; ".join(value)
        return value


def filled(columns: Sequence[Column], records: Sequence[Record]) -> list[Column]:
    return [one for one in columns if any(one.shown(record) is not None for record in records)]


def printed_lines(columns: Sequence[Column], records: Sequence[Record]) -> list[Record]:
    columns = [one for one in filled(columns, records) if any(map(one.printed, records))]
    return [{one.title: one.shown(record) for one in columns} for record in records]


def marked(text: str, record: Record) -> str:
    return f"{text} (suspect)" if record.get("suspect") else text


def cause_records(ranked: Sequence[Cause]) -> list[Record]:
    return [{"rank": rank, **cause.shown} for rank, cause in enumerate(ranked, 1)]


def _plain(*keys: str) -> list[Column]:
    return [Column(key, key) for key in keys]


def _outcome(key: str) -> Column:
    return Column(key, key, lambda record: marked(record[key], record), is_outcome=True)


def _never(_: Record) -> bool:
    return False


def _percent(title: str, key: str, form: str = "+.1%") -> Column:
    return Column(title, key, lambda record: format(record[key], form))


def _megabytes(title: str, key: str, printed: Callable[[Record], Any] = bool) -> Column:
    return Column(title, key, lambda record: record[key] / 1e6, printed)


def _is_job(record: Record) -> bool:
    return record["total_s"] is not None


def _pass_rate(record: Record) -> str:
    return f"{record['pass_rate']:.0%} ({record['passed']}/{record['cases'] - record['skipped']})"


def _count(title: str, key: str, printed: Callable[[Record], Any] | None = None) -> Column:
    return Column(title, key, printed=printed or (lambda record: record[key]))


def _speedup(record: Record) -> str:
    speedup, low, high = (record[f"speedup{end}"] for end in ("", "_low", "_high"))
    interval = f" ±{(high - low) / 2 / speedup:.1%}" if speedup and low and high else ""
    return f"{speedup:.2f}x{interval}"


def _speed(record: Record) -> str:
    ratio = record["ratio"]
    if record["variant"] == record["relative_to"]:
        return "the reference"
    return f"{ratio:.2f}x faster" if ratio >= 1 else f"{1 / ratio:.2f}x slower"


def _where_it_decided(column: Column) -> Column:
    def show(record: Record) -> Any:
        return column.shown(record) if column.title in (record["reason"] or "") else None

    return replace(column, show=show)


def _ratio(title: str, key: str) -> Column:
    def show(record: Record) -> str:
        low, high, level = (record[f"{key}_{end}"] for end in ("low", "high", "confidence"))
        change = f"{record[key] - 1:+.1%}"
        if not low or low == high:
            return change
        interval = f"{change} [{low - 1:+.1%}, {min(high - 1, 99):+.1%}]"
        return f"{interval} at {_level(level)}" if level else interval

    return Column(title, key, show)


def _answer_error(record: Record) -> str:
    return f"{record['answer_error']:.2g}" + " (differs)" * bool(record["answer_difference"])


def _unless_it_is_the_reason(record: Record) -> Any:
    why = record["answer_unchecked"]
    return None if why in (record["reason"] or "") else why


def _share(record: Record) -> str:
    share, low, high = (record[f"share{end}"] for end in ("", "_low", "_high"))
    return f"{share:.0%}" + ("" if None in (low, high) else f" ({low:.0%} to {high:.0%})")


def _first_line(key: str) -> Column:
    return Column(key, key, lambda record: record[key].partition("\n")[0])


def _level(confidence: float) -> str:
    """It shows enough digits that a level never reads as 100%."""
    return f"{100 - float(f'{100 * (1 - confidence):.2g}'):.12g}%"


_INPUTS, _BATCH = Column("inputs", "input_set"), Column("batch", "batch_size")
_ERROR = Column("error_vs_float32", "error_vs_float32", lambda r: f"{r['error_vs_float32']:.2g}")

SETTINGS = (
    Column("setting", "setting"),
    Column("pass rate", "pass_rate", _pass_rate),
    _count("failed", "failed", _never),
    _count("skipped", "skipped", _never),
    _count("not run", "not_run"),
    _count("suspect", "suspect_cases"),
    Column(
        "geomean speedup",
        "geomean_speedup",
        lambda record: f"{record['geomean_speedup']:.2f}x ({record['speedup_models']} models)",
    ),
    Column("median cold start s", "median_cold_start_s"),
    _megabytes("max memory MB", "max_peak_memory_bytes"),
)
CASES = (
    Column("model", "model"),
    Column("setting", "setting", printed=_never),
    _INPUTS,
    _outcome("status"),
    _BATCH,
    Column("detections", "detections"),
    Column("total s", "total_s"),
    Column("epoch s", "epoch_s"),
    Column("loss", "final_loss"),
    Column("data", "dataset"),
    Column("speedup", "speedup", _speedup),
    Column("step ms", "latency_ms", lambda r: None if _is_job(r) else r["latency_ms"]),
    Column("eager ms", "eager_latency_ms"),
    Column("first token ms", "ttft_ms"),
    Column("later token ms", "tpot_ms"),
    Column("tokens/s", "tokens_per_s"),
    _percent("of peak", "share_of_peak", ".1%"),
    Column("cold s", "cold_start_s"),
    Column("compile s", "compile_s", printed=lambda r: r["compile_s"] and not r["cold_start_s"]),
    Column("warm s", "warm_start_s"),
    _megabytes("memory MB", "peak_memory_bytes"),
    Column("RSS MB", "peak_rss_bytes", lambda r: r["peak_rss_bytes"] / 1e6 if _is_job(r) else None),
    _ERROR,
    Column("graph breaks", "graph_breaks", printed=_never),
    Column("accuracy margin", "accuracy_margin", printed=_never),
)
RANKING = (
    Column("rank", "rank", lambda record: f"{record['rank']}{' (tie)' * record['tie']}"),
    Column("setting", "variant", lambda record: marked(record["variant"], record)),
    Column("samples/s", "throughput_per_s"),
    Column("tokens/s", "tokens_per_s"),
    Column("speed", "ratio", _speed),
    Column("step ms", "latency_ms"),
    Column("first token ms", "ttft_ms"),
    _megabytes("memory MB", "peak_memory_bytes"),
    Column("cold s", "cold_start_s"),
    _ERROR,
    Column("status", "status", printed=lambda record: record["status"] != "ok", is_outcome=True),
)
SUSPECT = (*_plain("model", "setting"), _INPUTS, Column("suspect", "suspect"))
FAILURES = (
    *_plain("model", "setting"),
    _INPUTS,
    Column("status", "status"),
    # The rest of a reason is the log's tail, which the row and the log file keep.
    _first_line("reason"),
)
VERDICTS = (
    *_plain("name", "setting"),
    Column("batch", "batch_size", printed=lambda record: record["has_namesake"]),
    _outcome("verdict"),
    _ratio("step", "ratio"),
    _where_it_decided(_ratio("mean step", "mean_ratio")),
    _ratio("first token", "ttft_ratio"),
    _ratio("later token", "tpot_ratio"),
    Column("pairs", "pairs"),
    # A slow step that is rarer than this may have gone unseen.
    Column(
        "steps seen", "longest_period", printed=lambda one: (one["longest_period"] or 200) < 200
    ),
    Column("baseline ms", "baseline_latency_ms"),
    Column("candidate ms", "latency_ms", printed=_never),
    _ratio("cold start", "cold_start_ratio"),
    _ratio("memory", "memory_ratio"),
    Column("answer_error", "answer_error", _answer_error),
    Column("answers not compared", "answer_unchecked", _unless_it_is_the_reason),
    *_plain("reason", "cause"),
)
CHANGES = (
    Column("name", "name"),
    Column("verdict", "verdict", is_outcome=True),
    Column("setting", "setting"),
    _BATCH,
    _INPUTS,
    *_plain("metric", "expected", "actual"),
    _percent("change", "change"),
    _percent("band", "band", ".1%"),
    Column(
        "when",
        "since",
        lambda record: f"ongoing since {record['since']}" if record["ongoing"] else None,
    ),
    *_plain("reason", "cause"),
)
CAUSES = (
    *_plain("name", "rank", "cause", "where", "baseline", "candidate"),
    Column("share", "share", _share),
    _first_line("detail"),
)
TRIALS = (
    _BATCH,
    _outcome("outcome"),
    Column("step ms", "latency_ms"),
    Column("samples/s", "throughput_per_s"),
    Column("curve", "curve"),
    Column("memory MB", "memory_bytes", lambda record: record["memory_bytes"] / 1e6),
    _percent("of memory", "memory_share", ".0%"),
    *_plain("found", "reason"),
)
LEVELS = (
    *_plain("scope", "name", "setting"),
    Column("metric", "metric", printed=_never),
    Column("verdict", "verdict", is_outcome=True),
    _percent("change", "change"),
    *_plain("then", "now"),
    Column("since", "run_then", lambda record: record["date_then"] or record["run_then"]),
)
SHIFTS = (
    *_plain("scope", "name", "setting"),
    Column("metric", "metric", printed=_never),
    Column("verdict", "verdict", is_outcome=True),
    _percent("change", "change"),
    *_plain("before", "after", "date"),
    Column("run", "run", lambda record: None if record["date"] else record["run"]),
    *_plain("run_before", "run_after"),
    Column("undone in", "undone"),
    *_plain("torch_before", "torch_after", "note"),
)
