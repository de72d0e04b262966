"""A run's profiler traces, under the names that upstream gives them."""

import gzip
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from benchfleet.scheduler.formats.text.text_file import write_text
from benchfleet.scheduler.store.run import RunFolder
from benchfleet.schemas.row import Row


def write_traces(run: RunFolder, rows: Sequence[Row], prefix: str) -> list[Path]:
    """Each is PREFIX_MODEL.json, or has the case's id if its model has several cases."""
    traced = [(row, row.trace_path) for row in rows if row.trace_path]
    counts, files = Counter(row.model for row, _ in traced), []
    for row, stored in traced:
        name = row.model if counts[row.model] == 1 else row.case_id
        files.append(Path(f"{prefix}_{name.replace('/', '_')}.json"))
        write_text(files[-1], gzip.decompress(run.folder.read(stored)).decode(errors="replace"))
    return files
