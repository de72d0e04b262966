"""Reads a text file in whichever encoding an editor left it, within limits, and writes one."""

import os
import stat
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from benchfleet.scheduler.store.folder import write_atomically
from benchfleet.schemas.errors import IncompleteError, UserError
from benchfleet.schemas.text import as_utf8

MAX_BYTES = 64 << 20
MAX_CASES = 200_000
_MAX_LINKS = 40
_ON_DISK = (stat.S_IFREG, stat.S_IFDIR)

_ENCODINGS = [
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("cp1252", "shift_jis_2004"),
]
# A plain file may later be given any letter, and Windows writes its own form of Shift-JIS. A file
# that is full of colour codes gets no name.
_CODECS = {"ascii": "utf-8", None: "utf-8", "shift_jis_2004": "cp932"}
_CODE_PAGES = {"cp1252": "Windows-1252", "cp932": "Shift-JIS"}
_NOTES_OF_A_KIND = 5
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or a workbook: unpack it, or save the sheet as CSV",
    b"\x1f\x8b": "compressed: unpack it first",
    b"PAR1": "one Parquet file: give the results folder that holds it",
}


@dataclass(frozen=True)
class TextFile:
    path: Path
    text: str
    encoding: str = "utf-8"
    _notes: list[str] = field(default_factory=list)
    _counts: Counter[str] = field(default_factory=Counter)

    def note(self, about: str, message: str) -> None:
        """Keeps the first few warnings about each thing, such as `cells`, and counts the rest."""
        if message not in self._notes:
            self._counts[about] += 1
            if self._counts[about] <= _NOTES_OF_A_KIND:
                self._notes.append(message)

    def warnings(self) -> list[str]:
        more = {about: count - _NOTES_OF_A_KIND for about, count in self._counts.items()}
        return self._notes + [f"and {n} more {about}" for about, n in more.items() if n > 0]

    def replace(self, text: str) -> None:
        """The file keeps its encoding."""
        write_text(self.path, text, self.encoding)


def write_text(path: Path, text: str, encoding: str = "utf-8") -> None:
    """Replaces a file atomically, and writes into a pipe or a device."""
    try:
        content = as_utf8(text).encode(encoding)
        if not is_stream(path):
            write_atomically(Path(os.path.realpath(path)), content)
            return
        # To open a descriptor's name anew would empty the log that it appends to.
        number = _descriptor(path)
        descriptor = os.open(path, os.O_WRONLY) if number is None else os.dup(number)
        with suppress(BrokenPipeError), os.fdopen(descriptor, "wb") as stream:
            if number == 1:
                sys.stdout.flush()
            stream.write(content)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise IncompleteError(f"cannot write {path}: {cause}") from error


def is_stream(path: Path) -> bool:
    """Says whether it can only be written into: not replaced, read back, or given a neighbour."""
    with suppress(OSError):
        return _descriptor(path) is not None or stat.S_IFMT(path.stat().st_mode) not in _ON_DISK
    return False


def _descriptor(path: Path) -> int | None:
    """Finds the open file that a name such as /dev/stdout or /dev/fd/63 stands for."""
    for _ in range(_MAX_LINKS):
        if path.name.isdecimal() and os.path.realpath(path.parent) == os.path.realpath("/dev/fd"):
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from error
    if len(content) > MAX_BYTES:
        raise UserError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MiB")
    return content


def decode(path: Path, content: bytes) -> TextFile:
    # Imported late: it takes as long as a short command, and writing does not need it.
    import chardet

    for start, what in _NOT_TEXT.items():
        if content.startswith(start):
            raise UserError(f"{path}: not text, but {what}")
    found = chardet.detect(
        content, max_bytes=MAX_BYTES, include_encodings=_ENCODINGS, compat_names=False
    )
    encoding = _CODECS.get(found["encoding"], found["encoding"]) or ""
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := content.decode(encoding)):
            file = TextFile(path, text, encoding)
            if name := _CODE_PAGES.get(encoding):
                # A letter or two cannot tell one code page from another for certain.
                file.note("files", f"{path} is read as {name}; if that is wrong, save it as UTF-8")
            return file
    raise UserError(f"{path}: not text in UTF-8, UTF-16, Windows-1252 or Shift-JIS")


def read_text(path: Path) -> TextFile:
    return decode(path, read_bytes(path))
