"""Writes rows as the performance, accuracy and operator CSVs of upstream's harnesses."""

import csv
import io
from collections import defaultdict
from pathlib import Path

from benchfleet.scheduler.formats.text.csv_table import column_name
from benchfleet.scheduler.formats.text.text_file import TextFile, is_stream, read_text, write_text
from benchfleet.scheduler.formats.upstream.lines import Line, line_for
from benchfleet.scheduler.formats.upstream.tables import table_with
from benchfleet.scheduler.store.updating import updating_file
from benchfleet.schemas.errors import UserError
from benchfleet.schemas.identity import CONDITIONS, SETTING_COLUMNS
from benchfleet.schemas.row import Row
from benchfleet.schemas.setting import Kind
from benchfleet.schemas.text import as_cell

# What gives rows a file of their own, in the order of the words that are added to its name.
_NAMED = ("backend", "variant", "scale", "precision", "mode", "device", "kind")
_SETTING = [*dict.fromkeys([*_NAMED, *SETTING_COLUMNS])]
# These do so only where a name would otherwise be in a file twice.
_PREFIXES = {"input_set": "", "batch_size": "bs"}
_SWEPT = _PREFIXES | {name: name for name in CONDITIONS if name not in (*_SETTING, *_PREFIXES)}


def write_csv(rows: list[Row], path: Path, keep_other_models: bool = False) -> list[Path]:
    """Writes one file for each setting, since upstream's columns cannot tell settings apart."""
    paths, texts = [], csv_texts(rows)
    if is_stream(path):
        titled = (f"# {as_cell(suffix[1:])}\n{text}" for suffix, text in texts.items())
        write_text(path, "".join(titled if len(texts) > 1 else texts.values()))
        return [path]
    for suffix, text in texts.items():
        file = path.with_stem(path.stem + suffix.replace("/", "-"))
        if keep_other_models and not is_stream(file):
            with updating_file(file):
                write_text(
                    file, _with_other_models(text, read_text(file)) if file.exists() else text
                )
        else:
            write_text(file, text)
        paths.append(file)
    return paths


def write_empty_csv(path: Path, kind: Kind) -> None:
    """An empty partition gets a header, since the CI step that collects files expects one."""
    blank = Row(run_id="", case_id="", model="", status="ok", kind=kind)
    write_text(path, _text(list(line_for(blank)), []))


def csv_texts(rows: list[Row]) -> dict[str, str]:
    """Returns each file's text, by what is added to its name."""
    varying = [name for name in _SETTING if len({getattr(row, name) for row in rows} - {None}) > 1]
    if any(row.operator for row in rows):
        # An operator's name tells forward from backward.
        varying = [name for name in varying if name != "mode"]
    files: dict[str, list[Row]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row.model, row.batch_size or 0)):
        files["".join(f"_{getattr(row, name)}" for name in varying)].append(row)
    for column in _SWEPT:
        files = _split_repeated_names(files, column)

    partition = _single_partition(rows)
    texts = {}
    for suffix, members in files.items():
        # Upstream has no line for a model that it skips, and its checker fails on an empty one.
        written = [row for row in members if row.status != "skipped" or row.kind == "accuracy"]
        lines = [line_for(row) | partition for row in written]
        texts[suffix] = _text(list(line_for(members[0]) | partition), lines)
    return texts


def _split_repeated_names(files: dict[str, list[Row]], column: str) -> dict[str, list[Row]]:
    """Upstream's checkers look a model up by its name, and give up if it is there twice."""
    split: dict[str, list[Row]] = defaultdict(list)
    for suffix, rows in files.items():
        repeats = len({row.model for row in rows}) < len(rows)
        # Only the first two are named even where every row has the same.
        tells = column in _PREFIXES or len({getattr(row, column) for row in rows} - {None}) > 1
        for row in rows:
            value = getattr(row, column) if repeats and tells else None
            split[suffix + (f"_{_SWEPT[column]}{value}" if value else "")].append(row)
    return split


def _single_partition(rows: list[Row]) -> Line:
    """Tells `gate` that the other partitions' models are not missing."""
    partitions = {(row.partition_id, row.total_partitions) for row in rows}
    if len(partitions) == 1 and (rows[0].total_partitions or 1) > 1:
        return {"partition": f"{rows[0].partition_id} of {rows[0].total_partitions}"}
    return {}


def _text(header: list[str], lines: list[Line]) -> str:
    safe = [{k: as_cell(v) if isinstance(v, str) else v for k, v in one.items()} for one in lines]
    return _csv(header, safe)


def _csv(header: list[str], lines: list[Line]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, header, lineterminator="\n", extrasaction="ignore")
    writer.writeheader()
    writer.writerows(lines)
    return text.getvalue()


def _with_other_models(new: str, file: TextFile) -> str:
    ours, theirs = (csv.DictReader(io.StringIO(text, newline="")) for text in (new, file.text))
    header, old_header = list(ours.fieldnames or ()), list(theirs.fieldnames or ())
    kind, old_kind = (table_with([*map(column_name, names)]) for names in (header, old_header))
    key = "name" if "name" in header else "Case Name"
    if file.text.strip() and (kind is not old_kind or key not in old_header):
        raise UserError(
            f"{file.path} holds another kind of table, and is left as it was: "
            "`export --output` writes this run to a file of its own"
        )
    lines: list[Line] = list(ours)
    names = {line[key] for line in lines}
    kept: list[Line] = [line for line in theirs if line.get(key) not in names]
    return _csv([*dict.fromkeys(header + old_header)], kept + lines)
