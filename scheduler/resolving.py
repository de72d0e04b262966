"""Turns a model and a setting into what a case process is given, or into why that cannot be.

The planner, the worker and `repro` all ask here, so they cannot disagree. A switch is obeyed or
refused, never ignored. Only what takes the model's code to know is left to the case process.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import get_args

from benchfleet.model_zoo.upstream_optimizers import upstreams_optimizer
from benchfleet.scheduler.child.protocol import Code, Spec
from benchfleet.schemas.adjustment import adjust
from benchfleet.schemas.case import Model
from benchfleet.schemas.device import NamedDevice
from benchfleet.schemas.doubts import Doubt
from benchfleet.schemas.failure import Failure
from benchfleet.schemas.metadata import InputSet
from benchfleet.schemas.params import with_changes
from benchfleet.schemas.setting import (
    BACKENDS_OF_INDUCTOR,
    DeviceType,
    Method,
    Setting,
    declaration_of,
    is_outside_backend,
    stated,
)

# These capture one call of the module as a program of their own.
_CAPTURING_BACKENDS = ("jit", "export", "aot_inductor")
_INFERENCE_BACKENDS = ("export", "aot_inductor")


@dataclass(frozen=True)
class WorkloadRules:
    """Each thing that a case asks is a field of `Setting`, or one of the words in `_asked`."""

    name: str
    # For each thing that it cannot do, why not.
    refuses: dict[str, str]
    # If it is given, everything else is refused too, even a switch that is added later.
    obeys_only: tuple[str, ...] | None = None


_ONE_DEVICE = "it runs on one device only, without --parallel"
_OF_TRAINING = {
    "freezing": "freezing makes the weights constants, so it runs inference only",
    "quantization": "quantised weights have no gradient, so they run inference only",
    "inference_backend": "that backend runs inference only",
}
_OF_A_PROGRAM = {
    "capturing_backend": "it needs eager or a backend of dynamo, and that one captures one call",
    "dynamic_batch": "the batch cannot be followed through it: use --dynamic-shapes",
}
_OF_ANY_JOB = (
    *("training", "device", "python", "env", "params", "scale", "input_set", "cudagraphs"),
    *("upstream", "threads"),
)
_OF_AN_OPERATOR = {
    "parallel": _ONE_DEVICE,
    **dict.fromkeys(("generate", "compile_step", "forward_only"), "that is not for an operator"),
    **dict.fromkeys(("batch_size", "batch_search"), "it has no batch size"),
}
WORKLOADS = {
    "inference": WorkloadRules("inference", {}),
    "training": WorkloadRules("training", _OF_TRAINING),
    "training_forward": WorkloadRules(
        "a forward pass",
        _OF_TRAINING
        | dict.fromkeys(("optimizer", "compile_step", "upstream"), "it has no optimizer step")
        | {"parallel": "ranks would wait for its backward pass"},
    ),
    "own_step": WorkloadRules(
        "a model's own step",
        _OF_TRAINING
        | _OF_A_PROGRAM
        | {
            # It may call the model's parts, past the wrapper that would share their gradients.
            "parallel": _ONE_DEVICE,
            "upstream": "that has a training step of its own",
            "no_optimizer": "it needs its optimizer",
            "forward_only": "it cannot be stopped at its loss",
        },
    ),
    "generation": WorkloadRules(
        "generation",
        _OF_A_PROGRAM | {"training": "generation is inference: choosing a token has no gradient"},
    ),
    "forward": WorkloadRules("an operator", _OF_AN_OPERATOR),
    "backward": WorkloadRules(
        "an operator",
        _OF_AN_OPERATOR | _OF_TRAINING | {"optimizer": "its backward pass has no optimizer"},
    ),
    # The first two are set in the case's own process, and so would miss a command's.
    "job": WorkloadRules(
        "a whole job", {}, ("deterministic", "tf32", "pretrained", "batch_size", *_OF_ANY_JOB)
    ),
    "command": WorkloadRules("a command", {}, _OF_ANY_JOB),
}
_OF_A_SCRIPT = WorkloadRules(
    "a script",
    dict.fromkeys(
        ("batch_size", "batch_search", "pretrained", "generate", "parallel"),
        "it decides that itself, so give it among the script's own arguments",
    ),
)
_AS_WRITTEN = "it is timed as it is written: training, in eager and float32, on one device"
# What no workload can do together.
_CONFLICTS = {
    **{
        ("parallel", one): _ONE_DEVICE
        for one in ("quantization", "batch_invariant", "batch_search")
    },
    ("parallel", "capturing_backend"): "it captures a program of its own, which cannot be spread",
    ("compile_step", "capturing_backend"): _OF_A_PROGRAM["capturing_backend"],
    ("checked_step", "parallel"): "its optimizer is checked on one device only",
    ("checked_step", "batch_invariant"): "that compares the samples of one pass, with no update",
    ("compile_step", "upstream"): "that decides itself how much of a step is compiled",
    ("unbacked", "capturing_backend"): "only dynamo has unbacked sizes",
    ("nopython", "capturing_backend"): "only dynamo has graph breaks",
    # Eager takes the compiler's switches, since it is what a backend with them is set against.
    ("freezing", "other_compiler"): "only inductor has that",
    ("compile_mode", "other_compiler"): "only inductor has that",
    ("dynamic", "outside_backend"): "that backend is not told of it",
    ("dynamic", "jit"): "TorchScript has no such choice",
}


@dataclass(frozen=True)
class Resolved:
    """The worker has yet to fill in the spec's batch size, threads and paths."""

    spec: Spec
    tolerance: float | None
    doubts: list[Doubt]


def resolve(
    model: Model, setting: Setting, method: Method, device: NamedDevice, no_skip: bool = False
) -> Resolved | Failure:
    metadata = model.metadata
    if model.problem:
        return Failure("failed", f"unusable metadata: {model.problem}")
    if not no_skip and (rule := metadata.rule_against(setting, device)):
        return Failure("skipped", rule.quote())
    for rules in [*[_OF_A_SCRIPT] * (model.loader == "script"), _workload_of(model, setting)]:
        if refusal := next(_refusals(rules, _asked(setting, method)), None):
            return refusal

    adjusted = adjust(metadata, setting, device)
    prefix = "train" if setting.mode == "training" else "eval"
    inputs = metadata.input_sets.get(setting.input_set or "", InputSet())
    decided = {
        "device": device.type,
        "batch_size": setting.batch_size or 1,
        "threads": setting.threads or 1,
        "params": with_changes(metadata.params, setting.params),
    }
    spec = Spec(
        **vars(setting) | decided | adjusted.spec,
        upstreams_optimizer=upstreams_optimizer(model.name),
        upstream=method.upstream,
        has_lanes=method.lanes > 1,
        changes_params=bool(setting.params),
        workload=metadata.workload,
        data_dir=method.data_dir,
        input_file=inputs.file,
        input_index=inputs.index,
        detections=inputs.detections,
        eval_nograd=metadata.eval_nograd,
        cudnn_benchmark=getattr(metadata, f"{prefix}_benchmark"),
        cudnn_deterministic=getattr(metadata, f"{prefix}_deterministic"),
    )
    return Resolved(spec, adjusted.tolerance, adjusted.doubts)


def code_of(model: Model, folder: Path, backend: str, users_folder: Path) -> Code:
    metadata = model.metadata
    return Code(
        str(folder),
        metadata.builder,
        model.loader,
        metadata.params,
        metadata.workload == "job",
        metadata.step,
        metadata.working_folder,
        [*metadata.import_path],
        str(users_folder) if is_outside_backend(backend) else None,
    )


def why_never(model: Model, setting: Setting, method: Method, no_skip: bool) -> Failure | None:
    """A planner knows no hardware, so this is None if the case may run on some device."""
    types = [setting.device] if setting.device else get_args(DeviceType)
    found = []
    for device_type in types:
        one = resolve(model, setting, method, NamedDevice.aliased(device_type, "", {}), no_skip)
        if isinstance(one, Resolved):
            return None
        found.append(one)
    return found[0]


def _workload_of(model: Model, setting: Setting) -> WorkloadRules:
    trains = setting.mode == "training"
    if model.metadata.workload == "job":
        return WORKLOADS["command" if model.loader == "command" else "job"]
    if model.metadata.workload == "operator":
        return WORKLOADS["backward" if trains else "forward"]
    if setting.generate:
        return WORKLOADS["generation"]
    takes_its_step = model.loader == "script" and not setting.params.get("module")
    if trains and (model.metadata.step or takes_its_step):
        return WORKLOADS["own_step"]
    return WORKLOADS["training_forward" if setting.forward_only else setting.mode]


def _asked(setting: Setting, method: Method) -> dict[str, str]:
    """Returns each thing that the case asks, and the flag that asks it."""
    given = stated(setting)
    asked = {
        one.name: _flag_for(one.name, given[one.name])
        for one in fields(setting)
        if one.name in given
    }
    for name in ("mode", "backend"):
        asked.pop(name, None)
    backend = f"--backend {setting.backend}"
    captures = setting.backend in _CAPTURING_BACKENDS or is_outside_backend(setting.backend)
    words = {
        setting.mode: f"--{setting.mode}",
        "backend": setting.backend != "eager" and backend,
        "capturing_backend": captures and backend,
        "inference_backend": setting.backend in _INFERENCE_BACKENDS and backend,
        "other_compiler": setting.backend not in ("eager", *BACKENDS_OF_INDUCTOR) and backend,
        "jit": setting.backend == "jit" and backend,
        "outside_backend": is_outside_backend(setting.backend) and backend,
        "dynamic_batch": setting.dynamic == "batch" and "--dynamic-batch-only",
        "no_optimizer": setting.optimizer == "none" and "--optimizer none",
        "checked_step": setting.compile_step and setting.kind == "accuracy" and "--compile-step",
        "upstream": method.upstream and "--upstream-method",
    }
    return asked | {word: flag for word, flag in words.items() if flag}


def _flag_for(name: str, value: object) -> str:
    flags = declaration_of(Setting.__dataclass_fields__[name]).flags
    fitting = (flag.names.split()[-1] for flag in flags if flag.sets in (value, None))
    return next(fitting, name.replace("_", " ")).replace("_", "-")


def _refusals(workload: WorkloadRules, asked: dict[str, str]) -> Iterator[Failure]:
    def refusal(thing: str, who: str, why: str) -> Failure:
        return Failure("skipped", f"{who} cannot take {asked[thing]}: {why}", subject=thing)

    for thing in asked:
        if thing in workload.refuses:
            yield refusal(thing, workload.name, workload.refuses[thing])
        elif workload.obeys_only and thing not in workload.obeys_only:
            yield refusal(thing, workload.name, _AS_WRITTEN)
    for (one, other), why in _CONFLICTS.items():
        if one in asked and other in asked:
            yield refusal(one, f"a case with {asked[other]}", why)
