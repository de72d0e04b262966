"""A model's `metadata.yaml`."""

import platform
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, StrictBool, field_validator, model_validator

from benchfleet.schemas.base import Count, Name, Positive, Schema, Share, Text
from benchfleet.schemas.device import NamedDevice, canonical_name
from benchfleet.schemas.setting import AmpDtype, Kind, Mode, Parallel, Precision, Scale, Setting

# TorchBench's words for its tests, and ours. Its `example` test is the accuracy check.
_TESTS = {"train": "training", "eval": "inference", "example": "accuracy"}
_SECTIONS = ("devices", "not_implemented", "adjustments", "requires", "params", "input_sets")

# Costs are added up, and must stay finite.
MAX_COST_S = 10**9
Cost = Annotated[Positive, Field(le=MAX_COST_S)]


class DeviceSizes(Schema):
    train_batch_size: Count | None = None
    eval_batch_size: Count | None = None

    def for_mode(self, mode: Mode) -> int | None:
        return self.train_batch_size if mode == "training" else self.eval_batch_size


class Conditions(Schema):
    """A case meets them if it matches every one that is stated."""

    test: (
        Literal["train", "eval", "example", "training", "inference", "accuracy", "performance"]
        | None
    ) = None
    backend: Text | None = None
    device: Text | None = None
    # The processor's architecture, such as aarch64.
    machine: Text | None = None
    kind: Kind | None = None
    precision: Precision | None = None
    scale: Scale | None = None
    dynamic: Literal["shapes", "batch"] | None = None
    freezing: StrictBool | None = None
    cudagraphs: StrictBool | None = None
    parallel: Parallel | Literal["none"] | None = None

    def matches(self, setting: Setting, device: NamedDevice) -> bool:
        """Call it on the worker, since conditions may speak of its machine."""
        same = ("backend", "kind", "precision", "scale", "dynamic", "freezing", "cudagraphs")
        return (
            (not self.test or _TESTS.get(self.test, self.test) in (setting.mode, setting.kind))
            and (not self.device or canonical_name(self.device) in device.keys)
            and self.machine in (None, platform.machine())
            and self.parallel in (None, setting.parallel or "none")
            and all(getattr(self, name) in (None, getattr(setting, name)) for name in same)
        )


class NotImplementedRule(Conditions):
    """Skips the cases that meet its conditions."""

    reason: Text | None = None

    @model_validator(mode="after")
    def _has_a_condition(self) -> Self:
        if not self.stated().keys() - {"reason"}:
            raise ValueError("a rule needs at least one of test, backend and device")
        return self

    def quote(self) -> str:
        conditions = ", ".join(f"{key}: {value}" for key, value in self.stated().items())
        return f"not_implemented: {{{conditions}}}"


class Adjustment(Schema):
    """What a model needs in the cases that meet `when`. Of two that differ, the later counts."""

    when: Conditions = Field(default_factory=Conditions)

    # In place of what was asked for.
    precision: Precision | None = None
    amp_dtype: AmpDtype | None = None
    cudagraphs: Literal[False] | None = None
    dynamic: Literal[False] | None = None
    eval_mode: StrictBool | None = None
    # Beneath what was asked for.
    inductor_config: Text | None = None

    tolerance: Positive | None = None
    # Boolean tensors need only overlap by this share of their union.
    mask_iou: Share | None = None
    # Few values say little of eager's own error, so that it gets a larger multiple.
    noisy_small_tensors: StrictBool | None = None
    # Whether it is a doubt, and no failure, that dynamo finds no graph in it.
    may_run_eager: StrictBool | None = None


class BatchSizeRules(Schema):
    """What a model says of its batch size, in metadata or in code. None means unstated."""

    default_train_bsize: Count | None = None
    default_eval_bsize: Count | None = None
    allow_customize_bsize: StrictBool | None = None
    # As if not customisable, but a device's entry still counts.
    fixed_for_each_device: StrictBool | None = None
    accuracy_bsize: Count | None = None
    max_accuracy_bsize: Count | None = None
    devices: dict[Text, DeviceSizes] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _accept_other_spellings(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        # A section whose entries are all commented out reads as null.
        data = {k: v for k, v in data.items() if v is not None or k not in _SECTIONS}
        for key in ("default_train_bsize", "default_eval_bsize", "allow_customize_bsize"):
            if key.upper() in data:
                if key in data:
                    raise ValueError(f"{key} is given twice, once as {key.upper()}")
                data[key] = data.pop(key.upper())
        return data

    @field_validator("devices")
    @classmethod
    def _names_differ(cls, devices: dict[str, DeviceSizes]) -> dict[str, DeviceSizes]:
        seen: dict[str, str] = {}
        for name in devices:
            first = seen.setdefault(canonical_name(name), name)
            if first != name:
                raise ValueError(f"'{first}' and '{name}' name the same device")
        return devices


class InputSet(Schema):
    """Its inputs come from a file if it has one, else from `example_inputs(input_set=...)`."""

    file: Name | None = None
    # Which of the inputs that are bundled into a TorchScript file.
    index: Annotated[int, Field(strict=True, ge=0)] = 0
    # For a file whose first tensor does not have the batch first.
    batch_size: Count | None = None
    detections: Annotated[int, Field(strict=True, ge=0)] | None = None


class Metadata(BatchSizeRules):
    description: str | None = None
    # The file with its code, from its own folder. A family of models shares one.
    builder: Name = "model.py"
    # Both are from its own folder too: where its relative paths start, and what it can import.
    working_folder: Name = "."
    import_path: tuple[Name, ...] = ()
    workload: Literal["step", "operator", "job"] = "step"
    # The function in its code that is a whole training step.
    step: Name | None = None
    input_sets: dict[Name, InputSet] = Field(default_factory=dict)
    not_implemented: tuple[NotImplementedRule, ...] = ()
    adjustments: tuple[Adjustment, ...] = ()
    requires: tuple[Text, ...] = ()
    params: dict[str, JsonValue] = Field(default_factory=dict)
    cost_s: Cost | dict[Scale, Cost] | None = None
    tolerance: Positive | dict[Precision, Positive] | None = None
    flaky: Text | None = None

    # TorchBench's switches for autograd and cuDNN.
    eval_nograd: StrictBool = True
    eval_benchmark: StrictBool = False
    train_benchmark: StrictBool = False
    eval_deterministic: StrictBool = False
    train_deterministic: StrictBool = False
    skip_cuda_memory_leak: StrictBool = False

    @field_validator("input_sets", mode="before")
    @classmethod
    def _a_name_is_enough(cls, sets: Any) -> Any:
        if not isinstance(sets, dict):
            return sets
        return {name: {} if entry is None else entry for name, entry in sets.items()}

    @field_validator("import_path", mode="before")
    @classmethod
    def _one_folder_is_enough(cls, folders: Any) -> Any:
        return [folders] if isinstance(folders, str) else folders or ()

    @field_validator("builder")
    @classmethod
    def _is_relative(cls, builder: str) -> str:
        if builder.startswith("/") or not builder.endswith(".py"):
            raise ValueError("should be a .py file's path from the model's folder")
        return builder

    def rule_against(self, setting: Setting, device: NamedDevice) -> NotImplementedRule | None:
        return next((rule for rule in self.not_implemented if rule.matches(setting, device)), None)

    def tolerance_for(self, precision: Precision) -> float | None:
        return self.tolerance.get(precision) if isinstance(self.tolerance, dict) else self.tolerance

    def cost_for(self, scale: Scale) -> float | None:
        return self.cost_s.get(scale) if isinstance(self.cost_s, dict) else self.cost_s
