"""What a case opens to: its causes, where its time went, and the command that redoes it."""

import re
import shlex
from collections.abc import Sequence

from benchfleet.scheduler.analysis import Record
from benchfleet.scheduler.analysis.report.cells import table
from benchfleet.scheduler.analysis.tables import CAUSES, cause_records
from benchfleet.schemas.evidence import Cause
from benchfleet.schemas.row import Row

DIFF_CHARACTERS = 20_000


def opened(causes: Sequence[Cause], command: str | None, slower: bool = False) -> Record | None:
    """`slower` marks a case whose extra time `compare --explain` could account for."""
    timed = [vars(cause) | {"detail": None} for cause in causes if cause.share is not None]
    if not (causes or command):
        return None
    return {
        "causes": table(CAUSES, cause_records(causes)),
        "timed": timed,
        "note": "`compare --explain` measures where the time went." * (slower and not timed),
        "diffs": [
            {"where": cause.where, "text": _shortened(diff)}
            for cause in causes
            if (diff := (cause.detail or "").partition("\n")[2])
        ],
        "command": command,
    }


def repro_command(results: str, run_id: str, row: Row) -> str:
    """It names the run, since the folder will have later ones by the time that it is pasted."""
    file = "repro_" + re.sub(r"\W", "_", row.model, flags=re.ASCII)[:80] + ".py"
    names, flags = [results, row.case_id], ["--run-id", run_id, "--output", file]
    like_a_flag = any(name.startswith("-") for name in names)
    words = [*flags, "--", *names] if like_a_flag else [*names, *flags]
    return shlex.join(["benchfleet", "repro", *words])


def _shortened(diff: str) -> str:
    if len(diff) <= DIFF_CHARACTERS:
        return diff
    return f"{diff[:DIFF_CHARACTERS]}\n[`explain --format json` has the rest]"
