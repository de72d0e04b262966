"""How the files that the two arms imported differ."""

import difflib
import shlex
from pathlib import Path

from benchfleet.scheduler.worker.attempt import Attempt

_MOST_LINES = 400
_LARGEST_FILE = 1 << 20
_CONFIGS = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".py", ".gin")


def diffs_between(old: Attempt, new: Attempt) -> dict[str, str]:
    """It also covers any configuration file that a script's arguments name."""
    before, after = (one.code_files | _named_in_arguments(one) for one in (old, new))
    found = {}
    for name in sorted({*before, *after}):
        sides = _lines(before.get(name)), _lines(after.get(name))
        if lines := [*difflib.unified_diff(*sides, lineterm="")][2:]:
            more = [f"... and {len(lines) - _MOST_LINES} more lines"] * (len(lines) > _MOST_LINES)
            found[name] = "\n".join(lines[:_MOST_LINES] + more)
    return found


def _named_in_arguments(arm: Attempt) -> dict[str, Path]:
    if arm.model.loader != "script":
        return {}
    words = shlex.split(str(arm.model.metadata.params["arguments"]))
    names = (word.rpartition("=")[2] for word in words if word.endswith(_CONFIGS))
    return {name: arm.setup.folder_of(arm.model) / name for name in names}


def _lines(file: Path | None) -> list[str]:
    is_text = file and file.suffix in _CONFIGS and file.is_file()
    if not (file and is_text and file.stat().st_size <= _LARGEST_FILE):
        return []
    return file.read_text(errors="replace").splitlines()
