"""A table of expected accuracy that has a column for each precision, as torch-xpu-ops keeps."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from benchfleet.scheduler.formats.file_names import setting_in, unknown_words
from benchfleet.scheduler.formats.foreign import Columns, FileCases, ForeignFile, Revision
from benchfleet.scheduler.formats.text.csv_revision import revise_csv
from benchfleet.scheduler.formats.text.csv_table import CsvFile
from benchfleet.scheduler.formats.upstream import records as upstream_records
from benchfleet.schemas.row import Row


def is_header(header: Sequence[str]) -> bool:
    return "name" in header and bool(_precisions(header))


def _precisions(header: Sequence[str]) -> dict[str, Columns]:
    settings = {heading: setting_in(heading) for heading in header if not unknown_words(heading)}
    return {heading: one for heading, one in settings.items() if "precision" in one}


def read_precisions(csv_file: CsvFile) -> ForeignFile:
    cases, from_name = FileCases(), setting_in(csv_file.file.path.stem) | {"amp_dtype": None}
    headings: dict[str, str] = {}
    for record in csv_file.records():
        for heading, setting in _precisions(record.header).items():
            if word := record.cells.get(heading):
                line = replace(record, cells=record.cells | {"accuracy": word})
                cases.add(upstream_records.accuracy(line, from_name | setting), record)
                headings.setdefault(cases.rows[-1]["case_id"], heading)
    return ForeignFile(csv_file.file, [cases], partial(_revise, csv_file, cases, headings))


def _revise(
    csv_file: CsvFile, cases: FileCases, headings: dict[str, str], revision: Revision
) -> None:
    places = {record.text("name"): record.place for record in csv_file.records()}
    changed: dict[range, dict[str, str]] = defaultdict(dict)
    added: dict[str, dict[str, str]] = {}
    for case_id in [*revision.removed, *revision.replaced]:
        row = revision.replaced.get(case_id)
        changed[cases.places[case_id][0]][headings[case_id]] = _word(row) if row else ""
    for row in revision.added:
        for heading, setting in _precisions(csv_file.header).items():
            if row.kind == "accuracy" and all(getattr(row, k) == v for k, v in setting.items()):
                if row.model in places:
                    changed[places[row.model]][heading] = _word(row)
                else:
                    added.setdefault(row.model, {"name": row.model})[heading] = _word(row)
    revise_csv(csv_file, changed, [], added.values())


def _word(row: Row) -> str:
    return upstream_records.word_for(row.status, row.reason, row.harness)
