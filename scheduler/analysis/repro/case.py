"""A stored row's case, put together again from the row and its run's plan."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from benchfleet.model_zoo.folders import folder_of
from benchfleet.model_zoo.source import text_digest
from benchfleet.scheduler.child.protocol import Code, Spec, StoredSpec
from benchfleet.scheduler.resolving import code_of, resolve
from benchfleet.scheduler.store.run import ImportedRun, RunFolder
from benchfleet.scheduler.worker.host.speed_variables import WITHHELD
from benchfleet.schemas.case import Model
from benchfleet.schemas.comparison import Arm
from benchfleet.schemas.device import NamedDevice
from benchfleet.schemas.errors import UserError, Warn
from benchfleet.schemas.evidence import CaseEvidence
from benchfleet.schemas.failure import Failure
from benchfleet.schemas.masking import MASK, mask_variable
from benchfleet.schemas.row import Row
from benchfleet.schemas.setting import Method, Setting


@dataclass(frozen=True)
class RedoneCase:
    row: Row
    model: Model
    folder: Path
    code: Code
    # Its `input_file` is from the model's folder.
    spec: Spec
    method: Method
    variables: dict[str, str]
    # The variables and parameters that were set to values that are not known or may be secret.
    withheld: list[str]
    tolerance: float | None


def case_to_redo(run: RunFolder, row: Row, zoo: Path | None, warn: Warn) -> RedoneCase:
    """For a comparison, this is the candidate. Raises UserError if the case never ran."""
    if isinstance(run, ImportedRun):
        raise _refusal(
            row,
            f"run {run.run_id} was copied from {run.origin.source}, and has no plan that says "
            "where the model's code is",
        )
    plan = run.plan
    arm = plan.comparison.candidate if plan.comparison else Arm()
    case = next(one for one in plan.cases if one.case_id == row.case_id)
    model = arm.model_from(plan.models[row.model]) or plan.models[row.model]
    setting, method = arm.setting_from(case.setting), arm.method_from(plan.method)
    if row.status in ("skipped", "not_run") or model.problem or not row.device:
        raise _refusal(row, f"it never ran ({row.status}: {row.headline})")
    folder = folder_of(model, zoo_holding(model, zoo, run)).resolve()
    if row.model_text not in (None, text_digest(model, folder)):
        warn(f"the code in {folder} has changed since run {run.run_id}")
    stored = run.evidence.value(row.spec_id, StoredSpec) or _resolved_again(
        run, row, model, setting, method
    )
    spec = replace(
        stored.spec,
        batch_size=row.batch_size or stored.spec.batch_size,
        python=setting.python or method.python,
        data_dir=method.data_dir and str(Path(method.data_dir).absolute()),
    )
    variables, withheld = _variables(run, row, spec)
    withheld += [name for name, value in spec.params.items() if MASK in json.dumps(value)]
    code = code_of(model, folder, spec.backend, Path.cwd())
    return RedoneCase(row, model, folder, code, spec, method, variables, withheld, stored.tolerance)


def _refusal(row: Row, cause: str) -> UserError:
    return UserError(f"no script can redo {row.case_id}: {cause}")


def _resolved_again(
    run: RunFolder, row: Row, model: Model, setting: Setting, method: Method
) -> StoredSpec:
    """A row has no spec if its case ended before the model was loaded, or if it was pruned."""
    aliases = run.plan.device_aliases
    device = NamedDevice.aliased(cast(Any, row.device), row.device_name or "", aliases)
    resolved = resolve(model, setting, method, device, no_skip=True)
    if isinstance(resolved, Failure):
        raise _refusal(row, resolved.message)
    return StoredSpec(replace(resolved.spec, threads=row.threads or 1), resolved.tolerance)


def zoo_holding(model: Model, zoo: Path | None, run: RunFolder) -> Path:
    """A plan has a zoo's path as it was typed, usually from a folder that holds the results."""
    above = Path(run.folder.path).parents if run.folder.is_local else ()
    zoos = [zoo] if zoo else [start / (model.zoo or "") for start in (Path.cwd(), *above)]
    code = {"torchbench": "__init__.py", "command": "."}.get(model.loader, model.metadata.builder)
    folders = {one: folder_of(model, one).resolve() for one in zoos}
    # A lone model's folder counts as a zoo, and so may be another model's.
    named = (one for one in zoos if model.shared_folder or folders[one].name == model.name)
    if found := next((one for one in [*named, zoos[0]] if (folders[one] / code).exists()), None):
        return found.absolute()
    first = folders[zoos[0]]
    raise UserError(f"{model.name} has no {code} in {first}: say where it is with --zoo DIR")


def _variables(run: RunFolder, row: Row, spec: Spec) -> tuple[dict[str, str], list[str]]:
    found = (run.evidence.value(row.evidence_id, CaseEvidence) or CaseEvidence()).variables
    found = found | dict(text.split("=", 1) for text in row.speed_variables or ()) | spec.env
    if path := found.get("PYTHONPATH"):
        found["PYTHONPATH"] = ":".join(str(Path(entry).absolute()) for entry in path.split(":"))
    withheld = [n for n, v in found.items() if v == WITHHELD or MASK in mask_variable(n, v)]
    return {name: found[name] for name in sorted(found) if name not in withheld}, withheld
