"""The lines that scripts look for in the output of upstream's --compare-backed-unbacked."""

from collections.abc import Iterator

from benchfleet.schemas.row import Row
from benchfleet.schemas.text import printable

_RULE = "=" * 80


def lines_for(rows: list[Row]) -> Iterator[str]:
    table = []
    for row in sorted(rows, key=lambda row: row.model):
        name, old, new = printable(row.model), row.baseline_latency_ms, row.latency_ms
        yield f"--- {name} ---"
        if old and new and row.ratio:
            change = f"{row.ratio - 1:+.1%}"
            yield from (f"  backed... {old:.3f} ms", f"  unbacked... {new:.3f} ms")
            yield f"  => diff: {change} ({old:.3f} ms vs {new:.3f} ms)"
            table.append(_table_line(name, f"{old:.3f}", f"{new:.3f}", change))
            continue
        if row.verdict == "broken":
            yield f"  unbacked... {'TIMEOUT' if row.status == 'timeout' else 'FAILED'}"
        elif row.status == "ok":
            yield "  backed... FAILED"
        table.append(_table_line(name, "N/A", f"{new:.3f}" if new else "N/A", "N/A"))
    yield from (_RULE, "COMPARISON", _RULE)
    yield from (_table_line("model", "backed_ms", "unbacked_ms", "diff"), *table, _RULE)


def _table_line(name: str, backed: str, unbacked: str, change: str) -> str:
    return f"  {name:<40} {backed:>10} {unbacked:>11} {change:>8}"
