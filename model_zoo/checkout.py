"""What upstream's dynamo harness makes of a checkout's models, as amendments to their metadata.

Most of it is in the checkout's `torchbench.yaml`. The rest is in the harness's code, and so here.
"""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from benchfleet.model_zoo.folders import CANARIES, CHECKOUT_PACKAGE, is_model_folder
from benchfleet.model_zoo.skips import Skips
from benchfleet.schemas.batch_size import ACCURACY_CAP
from benchfleet.schemas.errors import UserError, Warn
from benchfleet.schemas.metadata import Metadata
from benchfleet.schemas.yaml_file import YamlError, read_yaml

Entries = list[dict[str, Any]]

_FILE = "torchbench.yaml"
_PLACES = ("userbenchmark/dynamo/dynamobench", ".")

_BOTH_MODES: Entries = [{"test": "inference"}, {"test": "training"}]
_SKIPS: dict[str, Entries] = {
    "skip.all": _BOTH_MODES,
    **{f"skip.device.{device}": [{"device": device}] for device in ("cpu", "cuda", "xpu")},
    "skip.device.cpu_aarch64": [{"device": "cpu", "machine": "aarch64"}],
    "skip.test.training": [{"test": "training"}],
    **{f"skip.freezing.{on}": [{"device": on, "freezing": True}] for on in ("cpu", "cuda")},
    "skip.control_flow": [{"backend": "aot_inductor"}],
    "skip.export_not_supported": [{"backend": "aot_inductor"}],
    "accuracy.skip.large_models": [{"test": "accuracy"}],
    "accuracy.skip.eager_not_deterministic": [{"test": "training", "kind": "accuracy"}],
}
_SKIPS_IN_CODE: dict[str, dict[str, Any]] = {
    "dlrm": {"parallel": "ddp", "reason": "its embeddings would have to be sharded apart"},
    **{
        name: {"test": "accuracy", "device": "cuda", "cudagraphs": True}
        | {"reason": "upstream checks it under --disable-cudagraphs only"}
        for name in ("llama", "cm3leon_generate", "modded_nanogpt")
    },
}

_TOLERANCES = {
    "tolerance.higher": {"float32": 1e-3},
    "tolerance.even_higher": dict.fromkeys(("float32", "amp", "float16"), 8e-2),
    "tolerance.higher_fp16": dict.fromkeys(("amp", "float16"), 1e-2),
    "tolerance.higher_bf16": {"bfloat16": 1e-2},
}
_TRAINING_ON_A_GPU: Entries = [
    {"when": {"test": "training", "device": device, "precision": "float32"}, "tolerance": 1e-3}
    for device in ("cuda", "xpu")
]


def _for_each(precisions: str, change: dict[str, Any], **when: Any) -> Entries:
    return [{"when": when | {"precision": one}, **change} for one in precisions.split()]


# Of two for one case, the later counts.
_ADJUSTMENTS: dict[str, Entries] = {
    "tolerance.higher_bf16_xpu": _for_each("bfloat16", {"tolerance": 8e-2}, device="xpu"),
    "tolerance.freezing.even_higher": _for_each("amp float16", {"tolerance": 8e-2}, freezing=True),
    "tolerance.freezing.higher_fp16": _for_each("amp float16", {"tolerance": 1e-2}, freezing=True),
    "require_larger_multiplier_for_smaller_tensor": [{"noisy_small_tensors": True}],
    "disable_cudagraph": [{"cudagraphs": False}],
    "dtype.force_fp16_for_bf16_models": _for_each("bfloat16", {"precision": "float16"}),
    "dtype.force_amp_for_fp16_bf16_models": _for_each("float16 bfloat16", {"precision": "amp"}),
    "dtype.amp_dtype_bfloat16": [{"amp_dtype": "bfloat16"}],
    "only_training": [{"eval_mode": False}],
}
_USUAL_IOU = 0.99
_ADJUSTMENTS_IN_CODE: dict[str, dict[str, Any]] = {
    "sam_fast": {"precision": "amp"},
    # Its inputs have no targets, which train() would ask for.
    "vision_maskrcnn": {"eval_mode": True},
    # Dynamo gives up at the first `tolist()`, which is what it is there to show.
    "microbench_unbacked_tolist_sum": {"may_run_eager": True},
    **{
        pattern: {"when": {"dynamic": "batch"}, "dynamic": False}
        for pattern in (
            *("sam", "dlrm", "llama", "doctr_det_predictor", "pyhpc_*"),
            *("detectron2_fcos_*", "detectron2_fasterrcnn_*"),
        )
    },
}
# The case process applies these. They change the work, and so belong in `params`, which is
# part of a model's identity.
_PARAMS: dict[str, dict[str, Any]] = {
    "hf*": {"use_cache": False},
    "yolov3": {"image_shape": [3, 384, 512]},
    "torchrec_dlrm": {"input_fields": ["dense_features", "sparse_features", "labels"]},
    "vision_maskrcnn": {"training_arguments": {"model_kwargs": {"box_detections_per_img": 4}}},
}
# Its forward pass takes gradients. Every other model's inference has none.
_WITH_AUTOGRAD = "maml"


class Checkout:
    def __init__(self, root: Path, warn: Warn) -> None:
        self._root, self._warn = root, warn
        files = (root / place / _FILE for place in _PLACES)
        self._path = next(filter(Path.is_file, files), None)
        try:
            self._content = read_yaml(self._path)[0] if self._path else {}
        except YamlError as error:
            raise UserError(f"{self._path}: {error}") from error

    def canaries(self) -> dict[Path, bool]:
        """Says, for each canary model of the checkout, whether it runs without being named."""
        folders = sorted((self._root / CHECKOUT_PACKAGE / CANARIES).glob("[!._]*/"))
        return {
            folder: self._lists("canary_models", folder.name)
            for folder in filter(is_model_folder, folders)
        }

    def amend(self, name: str, metadata: Metadata, skips: Skips) -> Metadata:
        fields = metadata.stated()
        self._amend_sizes(name, fields)
        if not skips.as_pytest:
            fields["not_implemented"] = [*self._skips(name, skips)]
            self._amend_checks(name, fields)
            fields["params"] = fields.get("params", {}) | _for_model(_PARAMS, name)
            fields["eval_nograd"] = name != _WITH_AUTOGRAD
        try:
            return Metadata(**fields)
        except ValidationError as error:
            first = error.errors()[0]
            what = "IoU threshold" if "mask_iou" in first["loc"] else "batch size"
            cause = first["msg"].removeprefix("Input ")
            raise UserError(f"{self._path}: the {what} of {name} {cause}") from error

    def _skips(self, name: str, skips: Skips) -> Iterator[dict[str, Any]]:
        if self._lists("skip.multiprocess", name):
            reason = f"skip.multiprocess in {_FILE}: it runs under --multiprocess only"
            yield {"parallel": "none", "reason": reason}
        if not skips.listed:
            return
        for key, rules in (_SKIPS | ({"slow": _BOTH_MODES} if skips.slow else {})).items():
            if self._lists(key, name):
                yield from (rule | {"reason": f"{key} in {_FILE}"} for rule in rules)
        if name in _SKIPS_IN_CODE:
            yield _SKIPS_IN_CODE[name]

    def _amend_sizes(self, name: str, fields: dict[str, Any]) -> None:
        for mode, prefix in (("training", "train"), ("inference", "eval")):
            if (size := self._at(f"batch_size.{mode}", name)) is not None:
                fields[f"default_{prefix}_bsize"] = size
                # Upstream passes this size in, so that it goes before any device's.
                for entry in fields.get("devices", {}).values():
                    entry.pop(f"{prefix}_batch_size", None)
        if self._lists("dont_change_batch_size", name):
            fields["fixed_for_each_device"] = True
        if (cap := self._at("accuracy.max_batch_size", name)) is not None:
            fields["max_accuracy_bsize"] = cap

    def _amend_checks(self, name: str, fields: dict[str, Any]) -> None:
        # Upstream raises a smaller size to it, too.
        fields.setdefault("accuracy_bsize", ACCURACY_CAP)
        if "tolerance" not in fields:
            listed = (ones for key, ones in _TOLERANCES.items() if self._lists(key, name))
            fields["tolerance"] = dict(pair for ones in listed for pair in ones.items()) or None
        adjustments = [] if fields["tolerance"] else [*_TRAINING_ON_A_GPU]
        for key, entries in _ADJUSTMENTS.items():
            adjustments += entries if self._lists(key, name) else []
        if self._lists("tolerance.use_iou_for_bool_masks", name):
            own = self._at("tolerance.iou_thresholds", name)
            adjustments.append({"mask_iou": _USUAL_IOU if own is None else own})
        if in_code := _for_model(_ADJUSTMENTS_IN_CODE, name):
            adjustments.append(in_code)
        fields["adjustments"] = adjustments + fields.get("adjustments", [])

        # Upstream turns such a model's failure into a pass. We say that it is known.
        if self._lists("non_deterministic", name):
            fields.setdefault("flaky", f"non_deterministic in {_FILE}")
        if self._at("tolerance.accuracy_check_runs", name):
            fields.setdefault("flaky", f"tolerance.accuracy_check_runs in {_FILE}")
        if self._lists("tolerance.cosine", name):
            self._warn(f"{name} is judged by its error, and not by tolerance.cosine in {_FILE}")

    def _at(self, dotted_key: str, *more_keys: str) -> Any:
        value, keys = self._content, [*dotted_key.split("."), *more_keys]
        for depth, key in enumerate(keys):
            if value and not isinstance(value, dict):
                where = ".".join(keys[:depth]) or "the file"
                raise UserError(f"{self._path}: {where} should be a mapping of keys to values")
            value = value.get(key) if value else None
        return value

    def _lists(self, dotted_key: str, name: str) -> bool:
        return _holds(self._at(dotted_key), name)


def _for_model(by_pattern: dict[str, dict[str, Any]], name: str) -> dict[str, Any]:
    return next((one for pattern, one in by_pattern.items() if fnmatchcase(name, pattern)), {})


def _holds(names: Any, name: str) -> bool:
    """Upstream nests one list in another, through an alias."""
    return any(_holds(n, name) for n in names) if isinstance(names, list) else bool(names == name)
