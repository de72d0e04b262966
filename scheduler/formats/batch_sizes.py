"""Upstream's lists of models, as `--batch-size-file` reads them: a name and a size on each line."""

import re
from pathlib import Path

from benchfleet.scheduler.formats.text.csv_table import MAX_LINE_LENGTH
from benchfleet.scheduler.formats.text.text_file import read_text
from benchfleet.schemas.errors import UserError, Warn
from benchfleet.schemas.text import from_cell, without_colours

# Its timm list has spaces where the others have commas.
_CELL = re.compile(r"[^\s,;|\"]+")
_SIZE = re.compile(r"(?=0*[1-9])(\d{1,9})(\.0{1,2})?", re.ASCII)
_FIGURE = re.compile(r"[-+]?[\d.]+")


def read_batch_sizes(path: Path, warn: Warn) -> dict[str, int]:
    file = read_text(path)
    sizes: dict[str, int] = {}
    for number, line in enumerate(file.text.splitlines(), 1):
        where = f"{path}, line {number}"
        if len(line) > MAX_LINE_LENGTH:
            raise UserError(f"{where}: longer than the limit of {MAX_LINE_LENGTH:,} characters")
        line = without_colours(line).partition("#")[0]
        cells = _CELL.findall(line)
        if not cells:
            continue
        if not (sizes or (len(cells) <= 3 and any(map(_FIGURE.fullmatch, cells[1:2])))):
            file.note("lines", f"{where}: taken for a heading: {line.strip()[:60]}")
            continue
        if len(cells) != 2 or not (size := _SIZE.fullmatch(cells[1])):
            wanted = "a model's name, then a whole number above 0"
            raise UserError(f"{where}: '{line.strip()[:60]}' should be {wanted}")
        if sizes.setdefault(name := from_cell(cells[0]), int(size[1])) != int(size[1]):
            raise UserError(f"{where}: {name} already has the size {sizes[name]}")
    if not sizes:
        raise UserError(f"{path}: no line has a model's name and then its batch size")
    for warning in file.warnings():
        warn(warning)
    return sizes
