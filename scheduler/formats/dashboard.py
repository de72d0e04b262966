"""PyTorch's dashboard JSON, version 3: a record for each metric of each case."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from statistics import median
from typing import Any

from benchfleet.scheduler.formats import foreign
from benchfleet.scheduler.formats.file_names import iso_date, setting_in, variant_of
from benchfleet.scheduler.formats.foreign import Columns, FileCases, ForeignFile, Revision
from benchfleet.scheduler.formats.text.csv_table import CsvRecord, column_name
from benchfleet.scheduler.formats.text.json_file import cell, member
from benchfleet.scheduler.formats.text.text_file import TextFile
from benchfleet.scheduler.formats.upstream import lines as upstream_lines
from benchfleet.scheduler.formats.upstream import records as upstream_records
from benchfleet.scheduler.store.upgrade import switches_in
from benchfleet.schemas.errors import UserError
from benchfleet.schemas.identity import IDENTITY_COLUMNS
from benchfleet.schemas.row import Row, Whole
from benchfleet.schemas.variants import labels_of

_OPERATOR_TYPE = "micro-benchmark"
_MS_PER_UNIT = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "s": 1e3}
# A record has places of its own for these. The rest of a case's identity goes in `extra_info`.
_PLACED = ("kind", "mode", "backend", "precision", "device", "batch_size")
_EXTRA = [*(name for name in IDENTITY_COLUMNS if name not in _PLACED), "torch_version", "operator"]
_COUNTS = [name for name in _EXTRA if Row.model_fields[name].annotation == Whole | None]
_SWITCHES = {
    "disable_cudagraphs": "no_cudagraphs",
    "dynamic_batch_only": "dynamic_batch",
    "batch_invariant": "batch_invariant",
    "freezing": "freezing",
    "channels_last": "channels_last",
    "deterministic": "deterministic",
}


@dataclass
class _CaseRecords:
    """The records of one case, gathered into the line that its CSV would have."""

    line: CsvRecord
    setting: Columns
    is_operator: bool
    indexes: list[int] = field(default_factory=list)


def records_for(row: Row) -> list[dict[str, Any]]:
    line = (upstream_lines.accuracy if row.kind == "accuracy" else upstream_lines.performance)(row)
    about = {"device": row.device, "batch_size": row.batch_size, "kind": row.kind}
    about |= {name: getattr(row, name) for name in _EXTRA}
    shared: dict[str, Any] = {
        "benchmark": {
            "name": "benchfleet",
            "mode": row.mode,
            "dtype": row.precision,
            "extra_info": {key: value for key, value in about.items() if value is not None},
        },
        "model": {
            "name": upstream_lines.name_of(row),
            "type": _OPERATOR_TYPE if row.operator else "OSS model",
            "backend": row.backend,
            "origins": [row.suite] if row.suite else [],
        },
    }
    if row.finished_at:
        shared["timestamp"] = int(row.finished_at.timestamp())
    # The dashboard's values are numbers, so it takes a word in `extra_info` instead.
    return [
        shared | {"metric": {"name": name} | ({"extra_info": v} if isinstance(value, str) else v)}
        for name, value in line.items()
        if name not in ("dev", "name", "batch_size") and value not in (None, "")
        for v in [{"benchmark_values": [value]}]
    ]


def dashboard_text(records: list[Any], as_array: bool) -> str:
    lines = [json.dumps(record) for record in records]
    return "[\n" + ",\n".join(lines) + "\n]\n" if as_array else "".join(f"{k}\n" for k in lines)


def read_dashboard(file: TextFile, values: list[tuple[int, Any]]) -> ForeignFile:
    located = (
        (f"{file.path}, line {line}" + (f", record {k}" if isinstance(value, list) else ""), record)
        for line, value in values
        for k, record in enumerate(_records_in(value), 1)
    )
    gathered = _gather(file, located)
    cases = FileCases(lambda: (case.line for case in gathered))
    cause = "has none of the metrics accuracy, speedup, abs_latency and latency"
    for case in gathered:
        if not (rows := _rows(case)):
            file.note("unread cases", f"{case.line.where}: {case.line.text('name')} {cause}")
        for columns in rows:
            cases.add(columns, case.line)
    if gathered and not cases.rows:
        raise gathered[0].line.error(f"{gathered[0].line.text('name')} {cause}")
    indexes = {case.line.place: case.indexes for case in gathered}
    records = [record for _, value in values for record in _records_in(value)]
    revise = partial(_revise, file, records, cases, indexes)
    return ForeignFile(file, [cases], revise, _time_of(records[0]) if records else None)


def _records_in(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _gather(file: TextFile, located: Iterable[tuple[str, Any]]) -> list[_CaseRecords]:
    from_name = setting_in(file.path.stem)
    gathered: list[_CaseRecords] = []
    open_cases: dict[object, _CaseRecords] = {}
    for index, (where, record) in enumerate(located):
        benchmark, model, metric = (
            member(record, key, dict, where) for key in ("benchmark", "model", "metric")
        )
        if not (model and metric):
            raise UserError(f"{where}: not a dashboard v3 record, which has a model and a metric")
        extra = member(benchmark, "extra_info", dict, where)
        cells = {"name": cell(member(model, "name", str, where)), "dev": cell(extra.get("device"))}
        cells["batch_size"] = cell(extra.get("batch_size"))
        line = CsvRecord(file, where, range(index, index + 1), cells)
        setting = from_name | _setting(benchmark, model, line, from_name.get("variant", ""))
        key = (*cells.values(), *setting.items(), cell(extra.get("kind") or extra.get("accuracy")))
        name, value = _metric(metric, line)
        if key not in open_cases or name in open_cases[key].line.cells:
            open_cases[key] = _CaseRecords(line, setting, model.get("type") == _OPERATOR_TYPE)
            gathered.append(open_cases[key])
        open_cases[key].line.cells[name] = value
        open_cases[key].indexes.append(index)
    return gathered


def _setting(
    benchmark: dict[str, Any], model: dict[str, Any], line: CsvRecord, named_variant: str
) -> Columns:
    where, extra = line.where, benchmark.get("extra_info") or {}
    stated = replace(line, cells={name: cell(extra.get(name)) for name in _EXTRA})
    dtype = member(benchmark, "dtype", str, where).removeprefix("torch.")
    setting: Columns = {
        "mode": setting_in(member(benchmark, "mode", str, where)).get("mode"),
        "precision": setting_in(dtype).get("precision", dtype),
        "backend": member(model, "backend", str, where),
        "suite": cell(next(iter(member(model, "origins", list, where)), None)),
        **stated.cells,
        **{name: stated.count(name) for name in _COUNTS},
    }
    setting["device_name"] = setting["device_name"] or cell(extra.get("arch"))
    setting["amp_dtype"] = setting["amp_dtype"] or setting_in(dtype).get("amp_dtype")
    labels = [label for flag, label in _SWITCHES.items() if extra.get(flag) is True]
    compile_mode = cell(extra.get("inductor_compile_mode"))
    labels += [compile_mode and f"mode={compile_mode}", cell(extra.get("quantization"))]
    if any(labels):
        setting["variant"] = variant_of([*labels_of(switches_in(named_variant)), *labels])
    return {name: value for name, value in setting.items() if value}


def _metric(metric: dict[str, Any], line: CsvRecord) -> tuple[str, str]:
    name = column_name(member(metric, "name", str, line.where))
    if not name:
        raise line.error("the metric has no name")
    extra = member(metric, "extra_info", dict, line.where)
    values = member(metric, "benchmark_values", list, line.where) or member(
        extra, "benchmark_values", list, line.where
    )
    if not values or not all(type(v) in (int, float) and abs(v) < 1e300 for v in values):
        return name, cell(next(iter(values), None))
    if name != "latency":
        return name, cell(median(values))
    unit = cell(metric.get("unit") or extra.get("unit"))
    if unit not in _MS_PER_UNIT:
        raise line.error(f"latency needs a unit, one of {', '.join(_MS_PER_UNIT)}")
    return "abs_latency", cell(median(values) * _MS_PER_UNIT[unit])


def _rows(case: _CaseRecords) -> list[Columns]:
    line, rows = case.line, []
    if "accuracy" in line.cells:
        rows.append(upstream_records.accuracy(line, case.setting))
    if line.cells.keys() & {"speedup", "abs_latency"} or (not rows and "status" in line.cells):
        rows.append(upstream_records.performance(line, case.setting))
    if case.is_operator:
        for columns in rows:
            columns.setdefault("operator", columns["model"])
            columns["harness"] = columns["harness"] and foreign.OPERATORS
    return rows


def _time_of(record: dict[str, Any]) -> datetime | None:
    stamp = record.get("timestamp")
    if not isinstance(stamp, int | float):
        return iso_date(stamp)
    # Uploaders write seconds or milliseconds.
    seconds = stamp // 1000 if stamp > 1e11 else stamp
    return datetime.fromtimestamp(seconds, UTC) if 0 < seconds < 1e11 else None


def _revise(
    file: TextFile,
    records: list[Any],
    cases: FileCases,
    indexes: dict[range, list[int]],
    revision: Revision,
) -> None:
    slots = [[record] for record in records]
    for case_id in [*revision.removed, *revision.replaced]:
        for place in cases.places[case_id]:
            for index in indexes[place]:
                slots[index] = []
    for case_id, row in revision.replaced.items():
        slots[cases.places[case_id][0].start] += records_for(row)
    slots += map(records_for, revision.added)
    as_array = file.text.lstrip().startswith("[")
    file.replace(dashboard_text([record for slot in slots for record in slot], as_array))
