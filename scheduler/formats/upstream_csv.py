"""Writes rows as the performance and accuracy CSVs of upstream's dynamo harness."""

import csv
import io
from collections import defaultdict
from pathlib import Path

from scheduler.store.folder import write_atomically
from schemas.base import Kind
from schemas.errors import IncompleteError
from schemas.row import Row

_ACCURACY_WORDS = {
    "ok": "pass",
    "skipped": "pass_due_to_skip",
    "accuracy_failed": "fail_accuracy",
    "failed": "fail_to_run",
    "crashed": "fail_to_run",
    "oom": "OOM",
    "timeout": "timeout",
    "not_run": "infra_error",
}
_SETTING = ("backend", "variant", "scale", "precision", "mode", "device", "kind")


def write_csv(rows: list[Row], path: Path, keep_other_models: bool = False) -> list[Path]:
    """Writes one file for each setting, since upstream's columns cannot tell settings apart."""
    files: dict[Path, list[Row]] = defaultdict(list)
    varying = [name for name in _SETTING if len({getattr(row, name) for row in rows} - {None}) > 1]
    for row in sorted(rows, key=lambda row: (row.model, row.batch_size or 0)):
        suffix = "".join(f"_{getattr(row, name)}".replace("/", "-") for name in varying)
        files[path.with_stem(path.stem + suffix)].append(row)
    for file, file_rows in files.items():
        lines = [_line(row) for row in file_rows]
        _write(file, list(lines[0]), lines, keep_other_models)
    return list(files)


def write_empty_csv(path: Path, kind: Kind) -> None:
    """A header alone, for an empty partition: the CI step that collects the file expects one."""
    blank = Row(run_id="", case_id="", model="", status="ok", kind=kind)
    _write(path, list(_line(blank)), [], keep_other_models=False)


def _write(
    path: Path, header: list[str], lines: list[dict[str, object]], keep_other_models: bool
) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, header, lineterminator="\n", extrasaction="ignore")
    writer.writeheader()
    try:
        if keep_other_models and path.exists():
            names = {line["name"] for line in lines}
            with path.open(newline="", encoding="utf-8-sig") as file:
                writer.writerows(
                    old for old in csv.DictReader(file) if old.get("name") not in names
                )
        writer.writerows(lines)
        write_atomically(path, text.getvalue().encode())
    except (OSError, UnicodeError) as error:
        raise IncompleteError(f"cannot write {path}: {error}") from error


def _line(row: Row) -> dict[str, object]:
    figures = (
        {"accuracy": _ACCURACY_WORDS[row.status]} if row.kind == "accuracy" else _performance(row)
    )
    return {
        "dev": row.device,
        "name": _as_text(row.model),
        "batch_size": row.batch_size,
        **figures,
        "calls_captured": row.calls_captured,
        "unique_graphs": row.unique_graphs,
        "graph_breaks": row.graph_breaks,
        "cudagraph_skips": row.cudagraph_skips,
        "status": row.status,
        "reason": _as_text((row.reason or "").partition("\n")[0]),
    }


def _performance(row: Row) -> dict[str, object]:
    eager, backend = row.eager_peak_memory_bytes, row.peak_memory_bytes
    return {
        # Upstream's checkers know a failure by a speedup of 0; an empty cell would pass them.
        "speedup": row.speedup if row.status in ("ok", "skipped") else 0,
        "abs_latency": row.latency_ms,
        "compilation_latency": row.compile_s,
        "compression_ratio": eager / backend if eager and backend else None,
        "eager_peak_mem": eager and eager / 1e9,
        "dynamo_peak_mem": backend and backend / 1e9,
    }


def _as_text(text: str) -> str:
    """Keeps a spreadsheet from reading the cell as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
