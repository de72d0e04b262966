"""Writes a case as a short script, and beside it a copy of the code that a case process runs."""

import json
import math
import os
import shutil
from collections.abc import Iterator
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any

from benchfleet import model_zoo, schemas
from benchfleet.model_zoo.folders import files_in
from benchfleet.scheduler.analysis.repro.case import RedoneCase
from benchfleet.scheduler.child import protocol
from benchfleet.scheduler.formats.text.text_file import is_stream, write_text
from benchfleet.schemas.errors import IncompleteError, UserError
from benchfleet.schemas.text import printable

_CHILD, _SCHEMAS, _ZOO = (Path(str(one.__file__)).parent for one in (protocol, schemas, model_zoo))
_SCHEMAS_OF_THE_CHILD = (
    "doubts",
    "evidence",
    "failure",
    "reduction",
    "setting",
    "status",
    "text",
    "variants",
)
_WIDTH = 100
_TIMING_MS = 10_000
_FEWEST_STEPS, _MOST_STEPS = 5, 30

_SCRIPT = '''\
"""Redoes one benchmark case, with only torch and the model's own code. Exits 1 if it fails."""

{notes}

import sys
from pathlib import Path
from types import ModuleType

# This folder holds a copy of the code that ran the case. Send it with the script.
HARNESS = Path(__file__).parent / {harness}
FOLDER = {folder}
{values}

if __name__ == "__main__":
    if not HARNESS.is_dir():
        sys.exit(f"this script needs the folder {{HARNESS}}, which was written beside it")
    sys.modules["_benchfleet"] = ModuleType("_benchfleet")
    sys.modules["_benchfleet"].__path__ = [str(HARNESS.absolute())]
    from _benchfleet.scheduler.child.redo import redo

    redo(FOLDER, VARIABLES, CODE, SPEC, PROCEDURE)
'''


def write_script(case: RedoneCase, output: Path) -> Path:
    """Returns the folder that holds the copied code. For a stream, that is in the current one."""
    target = Path("repro").absolute() if is_stream(output) else output.resolve()
    harness = target.with_name(f"{target.stem}_code")
    if harness.exists() and not (harness / "scheduler/child/redo.py").is_file():
        raise UserError(f"{harness} is in the way of the script's code: name another --output")
    try:
        for source, copy in _files_for(case):
            (harness / copy).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, harness / copy)
    except OSError as error:
        raise IncompleteError(f"cannot write {harness}: {error.strerror}") from error
    is_beside = not is_stream(output) and not output.is_symlink()
    write_text(output, _script(case, harness.name if is_beside else str(harness)))
    return harness


def _files_for(case: RedoneCase) -> Iterator[tuple[Path, Path]]:
    """Yields each file with its path in the copy. A built-in model is copied too."""
    for file in files_in(_CHILD):
        yield file, Path("scheduler/child", file.relative_to(_CHILD))
    for name in _SCHEMAS_OF_THE_CHILD:
        yield _SCHEMAS / f"{name}.py", Path("schemas", f"{name}.py")
    if case.model.zoo is None:
        builder = (case.folder / case.model.metadata.builder).resolve()
        for file in {*files_in(case.folder), *files_in(builder.parent)}:
            # These list the models, and import benchfleet.
            if file.name != "__init__.py":
                yield file, _in_the_copy(file)


def _in_the_copy(built_in: Path) -> Path:
    return Path("model_zoo", os.path.relpath(built_in, _ZOO.resolve()))


def _script(case: RedoneCase, harness: str) -> str:
    folder = _literal(str(case.folder))
    if case.model.zoo is None:
        folder = f"HARNESS / {_literal(str(_in_the_copy(case.folder)))}"
    values = {
        "VARIABLES": case.variables,
        "CODE": _not_usual(case.code, leaving_out=("folder",)),
        "SPEC": _not_usual(case.spec, leaving_out=("env", "python")),
        "PROCEDURE": {name: value for name, value in _procedure(case).items() if value},
    }
    return _SCRIPT.format(
        notes="\n".join(f"# {printable(note)}" for note in _notes(case)),
        harness=_literal(harness),
        folder=folder,
        values="\n".join(map(_assigned, values, values.values())),
    )


def _not_usual(values: Any, leaving_out: tuple[str, ...]) -> dict[str, Any]:
    """Keeps the fields that differ from their defaults, and those that readers look for."""
    shown = ("mode", "kind", "device", "backend", "precision", "batch_size", "threads")
    usual: dict[str, Any] = {
        one.name: {} if one.default is MISSING else one.default for one in fields(values)
    }
    return {
        name: value
        for name, value in vars(values).items()
        if name in shown or (value not in (usual[name], []) and name not in leaving_out)
    }


def _procedure(case: RedoneCase) -> dict[str, Any]:
    """Returns the fields of the child's `Procedure`."""
    row, numbers = case.row, case.row.failure_numbers or {}
    round_ms = (row.latency_ms or 0) + (row.eager_latency_ms or 0)
    steps = max(_FEWEST_STEPS, min(_MOST_STEPS, int(_TIMING_MS / (round_ms or 1))))
    if case.spec.workload == "job":
        steps = 1 if case.model.loader == "command" else case.method.epochs
    is_check = case.spec.kind == "accuracy"
    return {
        "steps": not is_check and max(steps, int(numbers.get("steps", 0))),
        "tolerance": is_check and case.tolerance,
        "warm_start": case.method.warm_start,
        "in_a_child": row.status in ("crashed", "oom"),
        "timeout_s": numbers.get("limit_s"),
        "memory_limit_bytes": numbers.get("limit_bytes"),
    }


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


def _assigned(name: str, values: dict[str, Any]) -> str:
    if len(line := f"{name} = {_literal(values)}") <= _WIDTH:
        return line
    items = "".join(f"    {_literal(key)}: {_literal(value)},\n" for key, value in values.items())
    return f"{name} = {{\n{items}}}"
