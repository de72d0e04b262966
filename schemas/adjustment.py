"""What a model's `adjustments` make of one case."""

from dataclasses import dataclass, replace
from typing import Any

from benchfleet.schemas.device import NamedDevice
from benchfleet.schemas.doubts import Doubt, DoubtCode
from benchfleet.schemas.metadata import Metadata
from benchfleet.schemas.setting import Setting

_FOR_THE_CHECK = ("mask_iou", "noisy_small_tensors", "may_run_eager")


@dataclass(frozen=True)
class Adjusted:
    """The row keeps the setting that was asked for, and so its place beside other rows."""

    # The fields that the case process is given in place of the setting's, or beside them.
    spec: dict[str, Any]
    tolerance: float | None
    # Where the row's labels are no longer the whole truth.
    doubts: list[Doubt]


def adjust(metadata: Metadata, asked: Setting, device: NamedDevice) -> Adjusted:
    needed: dict[str, Any] = {}
    for one in metadata.adjustments:
        if one.when.matches(asked, device):
            needed |= one.stated()
    setting = _in_effect(asked, needed)
    spec = {name: value for name, value in vars(setting).items() if value != getattr(asked, name)}
    spec["amp_dtype"] = setting.amp_dtype_on(device.type)
    spec |= {name: needed[name] for name in _FOR_THE_CHECK if name in needed}
    return Adjusted(
        spec,
        needed.get("tolerance") or metadata.tolerance_for(setting.precision),
        _doubts(asked, setting, device),
    )


def _in_effect(asked: Setting, needed: dict[str, Any]) -> Setting:
    changes = {name: needed[name] for name in needed.keys() & {"precision", "eval_mode"}}
    changes["amp_dtype"] = asked.amp_dtype or needed.get("amp_dtype")
    if "cudagraphs" in needed:
        changes["cudagraphs"] = False
    if "dynamic" in needed:
        changes |= {"dynamic": None, "unbacked": False}
    options = filter(None, [needed.get("inductor_config"), asked.inductor_config])
    return replace(asked, inductor_config=",".join(options) or None, **changes)


def _doubts(asked: Setting, setting: Setting, device: NamedDevice) -> list[Doubt]:
    dtypes = setting.amp_dtype_on(device.type), asked.amp_dtype_on(device.type)
    has_cudagraphs = (device.type, asked.backend) == ("cuda", "inductor") and asked.cudagraphs
    differences: list[tuple[DoubtCode, object, str]] = [
        (
            "rule_precision",
            setting.precision != asked.precision,
            f"in {setting.precision}, not {asked.precision}",
        ),
        (
            "rule_amp_dtype",
            all(dtypes) and dtypes[0] != dtypes[1],
            f"with amp in {dtypes[0]}, not {dtypes[1]}",
        ),
        ("rule_cudagraphs", has_cudagraphs and not setting.cudagraphs, "without cudagraphs"),
        ("rule_shapes", asked.dynamic != setting.dynamic, "with static shapes"),
        ("rule_train_mode", asked.eval_mode and not setting.eval_mode, "in train(), not eval()"),
    ]
    return [
        Doubt(code, f"the model's rules run it {how}")
        for code, differs, how in differences
        if differs
    ]
