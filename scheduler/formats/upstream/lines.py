"""Turns a row into a line of one of upstream's tables."""

from benchfleet.scheduler.formats.file_names import CPP_WRAPPER
from benchfleet.scheduler.formats.upstream.records import TARGET_COLUMN, word_for
from benchfleet.schemas.row import Row
from benchfleet.schemas.variants import labels_of, switches_of

Line = dict[str, object]


def line_for(row: Row) -> Line:
    if row.kind == "accuracy":
        return accuracy(row)
    return operator(row) if row.operator else performance(row)


def name_of(row: Row) -> str:
    """Old rows may have a line break in a name, which a reader takes for a quote left open."""
    return row.model.replace("\n", "?").replace("\r", "?")


def performance(row: Row) -> Line:
    eager, backend = row.eager_peak_memory_bytes, row.peak_memory_bytes
    figures: Line = {
        # Upstream's checkers know a failure by a speedup of 0.
        "speedup": row.speedup if row.status in ("ok", "skipped") else 0,
        "abs_latency": row.latency_ms,
        "compilation_latency": row.compile_s,
        "compression_ratio": eager / backend if eager and backend else None,
        "eager_peak_mem": eager and eager / 1e9,
        "dynamo_peak_mem": backend and backend / 1e9,
    }
    return _line(row, figures)


def accuracy(row: Row) -> Line:
    line = _line(row, {"accuracy": word_for(row.status, row.reason, row.harness)})
    # Upstream's graph-break checker cannot take an empty cell.
    return line | {"graph_breaks": row.graph_breaks or 0}


def operator(row: Row) -> Line:
    return {
        "Benchmarking Framework": "PyTorch",
        "Benchmarking Module Name": row.operator,
        "Case Name": name_of(row),
        "tag": None,
        "run_backward": row.mode and row.mode == "training",
        # Rounded, to undo the trace that the trip through milliseconds leaves. A failure's is
        # empty, which upstream's checker fails; it would divide by a 0.
        "Execution Time": float(f"{row.latency_ms * 1000:.14g}") if row.latency_ms else None,
        "Peak Memory (KB)": row.peak_memory_bytes and row.peak_memory_bytes / 1024,
    }


def target(row: Row) -> Line:
    labels = labels_of(switches_of(row) or {})
    return {
        "name": name_of(row),
        "backend": row.backend,
        "data_type": row.precision,
        "shape": "dynamic" if {"dynamic_batch", "dynamic_shapes"} & {*labels} else "static",
        "wrapper": "cpp" if CPP_WRAPPER in labels else "default",
        TARGET_COLUMN: row.speedup,
    }


def _line(row: Row, figures: Line) -> Line:
    return {
        "dev": row.device,
        "name": name_of(row),
        "batch_size": row.batch_size,
        **figures,
        "calls_captured": row.calls_captured,
        "unique_graphs": row.unique_graphs,
        "graph_breaks": row.graph_breaks,
        "cudagraph_skips": row.cudagraph_skips,
        "status": row.status,
        "reason": row.headline,
    }
