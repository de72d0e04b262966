"""A stored row's case, put together again from the row and its run's plan."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from benchfleet.model_zoo.folders import folder_of
from benchfleet.model_zoo.source import text_digest
from benchfleet.scheduler.child import protocol
from benchfleet.scheduler.store.run import ImportedRun, RunFolder
from benchfleet.scheduler.worker.host.speed_variables import WITHHELD
from benchfleet.schemas.adjustment import Adjusted, adjust
from benchfleet.schemas.case import Model
from benchfleet.schemas.comparison import Arm
from benchfleet.schemas.device import NamedDevice
from benchfleet.schemas.errors import UserError, Warn
from benchfleet.schemas.evidence import CaseEvidence
from benchfleet.schemas.masking import MASK, mask_variable
from benchfleet.schemas.metadata import InputSet
from benchfleet.schemas.params import with_changes
from benchfleet.schemas.row import Row
from benchfleet.schemas.setting import Method, Setting, stated

# What the templates obey. A script that left out a newer switch or backend would mislead.
_SWITCHES = {
    *("mode", "kind", "device", "backend", "precision", "batch_size", "input_set", "scale"),
    *("cudagraphs", "dynamic", "freezing", "compile_mode", "channels_last", "deterministic"),
    *("pretrained", "python", "amp_dtype", "tf32", "optimizer", "env", "params", "batch_search"),
    *("inductor_config", "eval_mode", "parallel", "world_size"),
}
NOT_DYNAMO = ("eager", "jit", "export", "aot_inductor")
_OWN_BACKENDS = (*NOT_DYNAMO, "inductor", "dynamo_eager")


@dataclass(frozen=True)
class RedoneCase:
    row: Row
    model: Model
    folder: Path
    # Its `input_file` is from the model's folder.
    spec: protocol.Spec
    method: Method
    variables: dict[str, str]
    # Variables that were set, to values that are not known or may be secret.
    withheld: list[str]
    tolerance: float | None
    loss_takes_more: bool


def case_to_redo(run: RunFolder, row: Row, zoo: Path | None, warn: Warn) -> RedoneCase:
    """For a comparison, the candidate. Raises UserError if no script can redo it."""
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
    if cause := _why_not(row, model, setting, method):
        raise _refusal(row, cause)
    folder = _find_folder(model, zoo, run)
    has_more = _loss_takes_more(model, setting, folder)
    if has_more and (setting.kind == "accuracy" or setting.parallel):
        raise _refusal(row, "only a timed script on one device gives a loss inputs or targets")
    if row.model_text not in (None, text_digest(model, folder)):
        warn(f"the code in {folder} has changed since run {run.run_id}")
    device = NamedDevice.aliased(cast(Any, row.device), row.device_name or "", plan.device_aliases)
    adjusted = adjust(model.metadata, setting, device)
    spec = _spec(row, model, setting, method, adjusted)
    variables = _variables(run, row, spec)
    return RedoneCase(row, model, folder, spec, method, *variables, adjusted.tolerance, has_more)


def _refusal(row: Row, cause: str) -> UserError:
    return UserError(f"no script can redo {row.case_id}: {cause}")


def _why_not(row: Row, model: Model, setting: Setting, method: Method) -> str | None:
    headline = row.headline
    own_backends = Path(protocol.__file__).with_name("compiler").glob("backends/*.py")
    if row.status in ("skipped", "not_run") or model.problem or not row.device:
        return f"it never ran ({row.status}: {headline})"
    if model.loader == "command":
        return "it is a shell command, which runs as it is"
    if model.metadata.step and setting.mode == "training":
        return "scripts do not have a model's own step"
    if method.upstream and (setting.mode, setting.kind) == ("training", "performance"):
        return "it has upstream's training step. Run it without --upstream-method"
    if headline.startswith(("nothing was compared", "amp was not active")):
        return f"the check could not be made ({headline})"
    if "against the first rank's copy" in headline:
        return "scripts do not compare the ranks' copies of a parameter"
    if unknown := sorted(stated(setting).keys() - _SWITCHES):
        return f"scripts do not have the switch {unknown[0]}"
    if setting.backend in {file.stem for file in own_backends}.difference(_OWN_BACKENDS):
        return f"scripts do not have the backend {setting.backend}"
    return None


def _loss_takes_more(model: Model, setting: Setting, folder: Path) -> bool:
    if (model.loader, setting.mode) != ("hooks", "training"):
        return False
    source = (folder / model.metadata.builder).read_bytes()
    return bool(re.search(rb"(?m)^def loss\([^)]*,\s*(inputs|targets)\b", source))


def _find_folder(model: Model, zoo: Path | None, run: RunFolder) -> Path:
    """A plan has a zoo's path as it was typed, usually from a folder that holds the results."""
    above = Path(run.folder.path).parents if run.folder.is_local else ()
    zoos = [zoo] if zoo else [start / (model.zoo or "") for start in (Path.cwd(), *above)]
    code = "__init__.py" if model.loader == "torchbench" else model.metadata.builder
    folders = [folder_of(model, one).resolve() for one in zoos]
    # A lone model's folder counts as a zoo, and so may be another model's.
    named = (one for one in folders if model.shared_folder or one.name == model.name)
    if found := next((one for one in [*named, folders[0]] if (one / code).is_file()), None):
        return found
    raise UserError(f"{model.name} has no {code} in {folders[0]}: say where it is with --zoo DIR")


def _spec(
    row: Row, model: Model, setting: Setting, method: Method, adjusted: Adjusted
) -> protocol.Spec:
    metadata, prefix = model.metadata, "train" if setting.mode == "training" else "eval"
    inputs = metadata.input_sets.get(setting.input_set or "", InputSet())
    decided: dict[str, Any] = {
        "device": row.device,
        "amp_dtype": row.amp_dtype,
        "batch_size": row.batch_size or setting.batch_size or 1,
        "params": with_changes(metadata.params, setting.params),
        "python": setting.python or method.python,
    }
    return protocol.Spec(
        **vars(setting) | decided | adjusted.spec,
        upstream=method.upstream,
        threads=row.threads or 1,
        workload=metadata.workload,
        data_dir=method.data_dir and str(Path(method.data_dir).absolute()),
        input_file=inputs.file,
        input_index=inputs.index,
        detections=inputs.detections,
        eval_nograd=metadata.eval_nograd,
        cudnn_benchmark=getattr(metadata, f"{prefix}_benchmark"),
        cudnn_deterministic=getattr(metadata, f"{prefix}_deterministic"),
    )


def _variables(run: RunFolder, row: Row, spec: protocol.Spec) -> tuple[dict[str, str], list[str]]:
    found = (run.evidence.value(row.evidence_id, CaseEvidence) or CaseEvidence()).variables
    found = found | dict(text.split("=", 1) for text in row.speed_variables or ()) | spec.env
    if path := found.get("PYTHONPATH"):
        found["PYTHONPATH"] = ":".join(str(Path(entry).absolute()) for entry in path.split(":"))
    if spec.device == "cuda" and (spec.deterministic or spec.kind == "accuracy"):
        found.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    withheld = [n for n, v in found.items() if v == WITHHELD or MASK in mask_variable(n, v)]
    return {name: found[name] for name in sorted(found) if name not in withheld}, withheld
