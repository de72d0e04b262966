"""Writes a case as a script, from the templates beside this file."""

import json
import math
import re
import zipfile
from pathlib import Path
from typing import Any

import jinja2

from benchfleet.model_zoo.folders import files_in, package_around
from benchfleet.scheduler.analysis.repro.case import NOT_DYNAMO, RedoneCase
from benchfleet.scheduler.child import protocol
from benchfleet.schemas.row import Row
from benchfleet.schemas.setting import option_value
from benchfleet.schemas.text import printable

# A script imports those of these that it uses.
_MODULES = (
    *(
        "collections.abc",
        "copy",
        "faulthandler",
        "fnmatch",
        "importlib.util",
        "inspect",
        "json",
        "math",
    ),
    *(
        "os",
        "random",
        "resource",
        "statistics",
        "subprocess",
        "sys",
        "tempfile",
        "threading",
        "time",
    ),
    *("unittest.mock", "zipfile"),
)
_WIDTH = 100
_TIMING_MS = 10_000
_ROUNDS, _FEWEST_ROUNDS, _WARMUP_ROUNDS = 30, 5, 5
_NUMBER = r"(\d+(?:\.\d+)?(?:e[+-]\d+)?)"


def script_for(case: RedoneCase) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters |= {"literal": _literal, "assigned": _assigned, "comment": printable}
    templates.filters["option"] = option_value
    template, values = templates.get_template("script.jinja"), _values(case)
    body = template.render(values, imports=[], notes=[])
    used = (name for name in _MODULES if re.search(rf"(?<![\w.]){name.split('.')[0]}\.\w", body))
    return template.render(values, imports=[f"import {name}" for name in used], notes=_notes(case))


def _values(case: RedoneCase) -> dict[str, Any]:
    row, spec = case.row, case.spec
    reason = row.headline

    def number_in_reason(pattern: str) -> float:
        """What a case ran into, such as a limit, is stored nowhere else."""
        found = re.search(pattern.format(_NUMBER), reason)
        return float(found[1]) if found else 0

    round_ms = (row.latency_ms or 0) + (row.eager_latency_ms or 0)
    rounds = max(_FEWEST_ROUNDS, min(_ROUNDS, int(_TIMING_MS / (round_ms or 1))))
    varies = "which has other input values" in reason
    return vars(case) | {
        "reason": reason,
        "offered": {name: getattr(spec, name) for name in protocol.OFFERED_TO_HOOKS},
        "package": _package(case),
        "uses_dynamo": spec.backend not in NOT_DYNAMO,
        "repeatable": spec.deterministic or spec.kind == "accuracy",
        "compiles_itself": spec.workload != "job" and _compiles_itself(case),
        "input_form": spec.input_file and _input_form(case.folder / spec.input_file),
        "checks": spec.kind == "accuracy" or row.status == "accuracy_failed",
        "in_float64": _in_float64(row),
        "own_batches": spec.parallel in ("ddp", "fsdp"),
        "without_dropout": any("dropout, which" in doubt for doubt in row.suspect or ()),
        "tolerance": f"{_tolerance(case):g}",
        "calls": 1 if spec.kind != "accuracy" else 3 + varies,
        "varies": varies,
        "below": number_in_reason("among values below {},"),
        "epochs": case.method.epochs,
        "warmup_rounds": _WARMUP_ROUNDS,
        "rounds": max(rounds, int(number_in_reason("^training diverged.* after {} steps"))),
        "timeout_s": number_in_reason("timed out after {} s"),
        "memory_limit_bytes": round(number_in_reason("past the memory limit of {} GB") * 1e9),
    }


def _package(case: RedoneCase) -> tuple[str, str] | None:
    """For a `path:` file that is part of one: the folder that it is imported from, and its name."""
    top = package_around(case.folder) if case.model.loader == "module_class" else None
    if top is None:
        return None
    parts = (
        (case.folder / case.model.metadata.builder).with_suffix("").relative_to(top.parent).parts
    )
    return str(top.parent), ".".join(parts).removesuffix(".__init__")


def _tolerance(case: RedoneCase) -> float:
    row, spec = case.row, case.spec
    own = case.tolerance if spec.kind == "accuracy" else None
    tolerance = own or protocol.TOLERANCES[spec.amp_dtype or spec.precision]
    if (row.reason or "").startswith("two eager runs differ"):
        return tolerance / 10
    return tolerance * (1 if _in_float64(row) else protocol.WITHOUT_REFERENCE)


def _in_float64(row: Row) -> bool:
    return (row.accuracy_reference or "").startswith("float64")


def _compiles_itself(case: RedoneCase) -> bool:
    own = [] if case.model.shared_folder else files_in(case.folder)
    files = (one for one in (case.folder / case.model.metadata.builder, *own) if one.is_file())
    texts = (file.read_bytes() for file in files if file.suffix == ".py")
    return any(re.search(rb"torch\.compile\b|(?<!\bre)\.compile\(", text) for text in texts)


def _input_form(file: Path) -> str:
    """A file that is missing or damaged is left for the script to fail on, as the case did."""
    if not zipfile.is_zipfile(file):
        return "bundle"
    with zipfile.ZipFile(file) as archive:
        return "bundle" if "inputs.json" in archive.namelist() else "torchscript"


def _notes(case: RedoneCase) -> list[str]:
    row = case.row
    outcome = row.headline
    if row.latency_ms:
        speedup = f", speedup {row.speedup:.3g}" if row.speedup else ""
        outcome = f"{row.latency_ms:.4g} ms{speedup}"
    software = f"torch {row.torch_version}, Python {row.python_version}, " * bool(row.torch_version)
    notes = [
        f"Case: {row.model}, {row.kind}, {row.mode}, {row.backend}, {row.precision}",
        f"On: {software}{row.device_name}",
        f"Result: {row.status}" + (outcome and f": {outcome}"),
    ]
    if row.parallel:
        notes.append(
            f"Ranks: {row.world_size}, by {row.parallel}. Under plain python it starts them here, "
            f"as `torchrun --nproc-per-node {row.world_size}` does"
        )
    if row.verdict:
        baseline = (
            f", which took {row.baseline_latency_ms:.4g} ms" if row.baseline_latency_ms else ""
        )
        notes.append(f"This is the candidate. Against the baseline{baseline}: {row.verdict}")
    if case.spec.python:
        notes.append(f"Interpreter: {case.spec.python}")
    if case.withheld:
        notes.append(f"Also set, to values that are left out: {', '.join(case.withheld)}")
    return notes


def _literal(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_literal(k)}: {_literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    is_plain_text = isinstance(value, str) and value.isprintable()
    return json.dumps(value, ensure_ascii=False) if is_plain_text else ascii(value)


def _assigned(values: dict[str, object], name: str) -> str:
    if len(line := f"{name} = {_literal(values)}") <= _WIDTH:
        return line
    items = "".join(f"    {_literal(key)}: {_literal(value)},\n" for key, value in values.items())
    return f"{name} = {{\n{items}}}"
