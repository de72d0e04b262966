"""The script's file. Only one that `reduce` wrote, and that nobody has edited, is replaced."""

import os
from pathlib import Path

from benchfleet.scheduler.formats.text.text_file import is_stream, read_bytes, write_text
from benchfleet.schemas.base import digest
from benchfleet.schemas.errors import UserError


def check(output: Path) -> None:
    """Call it before the search too, so that a mistake costs no time."""
    if is_stream(output):
        return
    if output.is_dir():
        raise UserError(f"--output {output} is a folder; it names a file")
    folder = next(one for one in output.resolve().parents if one.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UserError(f"--output {output}: no file can be made in {folder}")
    text = read_bytes(output).decode(errors="replace") if output.exists() else ""
    if text and text != _sealed(text.removesuffix("\n").rpartition("\n")[0] + "\n"):
        raise UserError(
            f"--output {output} was edited, or is not from `reduce`: remove it, or name another"
        )


def write(output: Path, script: str) -> int:
    """Returns how many lines the file has."""
    check(output)
    write_text(output, text := _sealed(script))
    return len(text.splitlines())


def _sealed(script: str) -> str:
    return f"{script}# checksum {digest(script, 8)}\n"
