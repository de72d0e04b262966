"""The one rule that decides a case's batch size."""

from dataclasses import dataclass
from typing import Literal

from benchfleet.schemas.device import NamedDevice, canonical_name
from benchfleet.schemas.metadata import BatchSizeRules
from benchfleet.schemas.setting import Setting

ZOO_DEFAULT = 8
ACCURACY_CAP = 4
# A check of batch invariance halves the batch until one sample is left.
_LEAST_TO_HALVE = 8

BatchSizeSource = Literal["user", "device", "model", "default", "accuracy_cap"]


@dataclass(frozen=True)
class BatchSize:
    size: int
    source: BatchSizeSource


@dataclass(frozen=True)
class BatchSizeRefused:
    reason: str


def resolve_batch_size(
    rules: BatchSizeRules, setting: Setting, device: NamedDevice
) -> BatchSize | BatchSizeRefused:
    stated = rules.default_train_bsize if setting.mode == "training" else rules.default_eval_bsize
    default = BatchSize(stated, "model") if stated else BatchSize(ZOO_DEFAULT, "default")
    sizes = {
        canonical_name(name): entry.for_mode(setting.mode) for name, entry in rules.devices.items()
    }
    on_device = next((size for key in device.keys if (size := sizes.get(key))), None)
    chosen = BatchSize(on_device, "device") if on_device else default

    if rules.allow_customize_bsize is False:
        return _fixed(default, setting, "allow_customize_bsize: false")
    if rules.fixed_for_each_device:
        return _fixed(chosen, setting, "fixed_for_each_device: true")
    if setting.batch_size is not None:
        return BatchSize(setting.batch_size, "user")
    return _for_accuracy(chosen, rules, setting) if setting.kind == "accuracy" else chosen


def _fixed(fixed: BatchSize, setting: Setting, rule: str) -> BatchSize | BatchSizeRefused:
    if setting.batch_size in (None, fixed.size):
        return fixed
    return BatchSizeRefused(
        f"batch size {setting.batch_size} was asked for, but the model's is fixed at "
        f"{fixed.size} ({rule})"
    )


def _for_accuracy(usual: BatchSize, rules: BatchSizeRules, setting: Setting) -> BatchSize:
    size = rules.accuracy_bsize or min(usual.size, ACCURACY_CAP)
    if setting.batch_invariant:
        size = max(2 * size, _LEAST_TO_HALVE)
    size = min(size, rules.max_accuracy_bsize or size)
    if size == usual.size:
        return usual
    return BatchSize(size, "accuracy_cap" if size < usual.size else "model")
