"""The JSON that pytest-benchmark saves."""

import json
import re
from collections import Counter
from functools import partial
from typing import Any

from benchfleet.scheduler.formats import foreign
from benchfleet.scheduler.formats.file_names import iso_date
from benchfleet.scheduler.formats.foreign import Columns, FileCases, ForeignFile, Revision
from benchfleet.scheduler.formats.text.csv_table import CsvRecord
from benchfleet.scheduler.formats.text.json_file import cell, member
from benchfleet.scheduler.formats.text.text_file import TextFile
from benchfleet.schemas.errors import UserError
from benchfleet.schemas.row import Row

# How TorchBench's test_bench.py names its tests.
_TORCHBENCH = re.compile(r"test_(train|eval)\[(.+)-(cpu|cuda|xpu|mps)(?:-(eager|jit))?\]")


def read_pytest_benchmark(file: TextFile, document: dict[str, Any]) -> ForeignFile:
    where = str(file.path)
    machine = member(document, "machine_info", dict, where)
    shared = {
        "kind": "performance",
        "harness": foreign.PYTEST,
        "node": cell(machine.get("node")) or None,
        "python_version": cell(machine.get("python_version")) or None,
        "torch_version": cell(machine.get("pytorch_version")) or None,
        "cpu_name": cell(member(machine, "cpu", dict, where).get("brand_raw")) or None,
    }
    entries = member(document, "benchmarks", list, where)
    places = [f"{where}, benchmark {number + 1}" for number in range(len(entries))]
    names = [member(e, "name", str, place) for e, place in zip(entries, places, strict=True)]
    uses, cases = Counter(names), FileCases()
    for index, (entry, name, place) in enumerate(zip(entries, names, places, strict=True)):
        # Tests in different modules may share a name.
        name = (uses[name] > 1 and member(entry, "fullname", str, place)) or name
        stats = member(entry, "stats", dict, place)
        if "median" not in stats:
            raise UserError(f"{place}: stats has no median")
        record = CsvRecord(file, place, range(index, index + 1), {"median": cell(stats["median"])})
        cases.add(shared | _case(cell(name)) | _figures(record, stats), record)
    revise = partial(_revise, file, document, cases)
    return ForeignFile(file, [cases], revise, iso_date(document.get("datetime")))


def _case(name: str) -> Columns:
    if not (match := _TORCHBENCH.fullmatch(name)):
        return {"model": name}
    mode = "training" if match[1] == "train" else "inference"
    return {"model": match[2], "mode": mode, "device": match[3], "backend": match[4]}


def _figures(record: CsvRecord, stats: dict[str, Any]) -> Columns:
    if not ((seconds := record.positive("median")) or record.is_error("median")):
        return {"status": "failed", "reason": "no result was recorded"}
    data = member(stats, "data", list, record.where)
    if not all(type(sample) in (int, float) and 0 <= sample < 1e300 for sample in data):
        raise record.error("stats.data should be a list of seconds")
    samples = [sample * 1000 for sample in data]
    return {"status": "ok", "latency_ms": seconds and seconds * 1000, "samples_ms": samples or None}


def _stats(row: Row) -> dict[str, Any]:
    """Returns all that `pytest-benchmark compare` expects to find."""
    import numpy as np

    data = np.array(row.samples_ms or [row.latency_ms or 0]) / 1000
    q1, q3 = np.percentile(data, [25, 75])
    mean, stddev = data.mean(), data.std(ddof=1) if len(data) > 1 else 0
    inliers = data[(data >= q1 - 1.5 * (q3 - q1)) & (data <= q3 + 1.5 * (q3 - q1))]
    far, outside = int((abs(data - mean) > stddev).sum()), len(data) - len(inliers)
    figures = {
        "min": data.min(),
        "max": data.max(),
        "mean": mean,
        "stddev": stddev,
        "median": (row.latency_ms or 0) / 1000,
        "q1": q1,
        "q3": q3,
        "iqr": q3 - q1,
        "ld15iqr": inliers.min(),
        "hd15iqr": inliers.max(),
        "ops": mean and 1 / mean,
        "total": data.sum(),
    }
    return {
        **{name: float(value) for name, value in figures.items()},
        "stddev_outliers": far,
        "iqr_outliers": outside,
        "outliers": f"{far};{outside}",
        "rounds": len(data),
        "iterations": 1,
        **({"data": data.tolist()} if row.samples_ms else {}),
    }


def _entry(row: Row) -> dict[str, Any]:
    name = row.model
    if row.mode and row.device:
        backend = f"-{row.backend}" if row.backend in ("eager", "jit") else ""
        test = "train" if row.mode == "training" else "eval"
        name = f"test_{test}[{row.model}-{row.device}{backend}]"
    blank: dict[str, Any] = {"group": None, "params": None, "param": None, "options": {}}
    return blank | {"name": name, "fullname": name, "extra_info": {}, "stats": _stats(row)}


def _revise(file: TextFile, document: dict[str, Any], cases: FileCases, revision: Revision) -> None:
    entries = []
    for case_id, places in cases.places.items():
        entry = document["benchmarks"][places[0].start]
        if row := revision.replaced.get(case_id):
            entry = entry | {"stats": _stats(row)}
        if case_id not in revision.removed:
            entries.append(entry)
    entries += map(_entry, revision.added)
    file.replace(json.dumps(document | {"benchmarks": entries}, indent=4) + "\n")
