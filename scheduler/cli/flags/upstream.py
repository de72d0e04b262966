"""What upstream's command lines mean here, where a flag alone does not say."""

from collections.abc import Mapping, Sequence
from typing import Any

from benchfleet.schemas.errors import UserError, Warn
from benchfleet.schemas.setting import Method, Setting

ONLY_MODELS = "TORCHBENCH_ONLY_MODELS"
# For each flag, the field that it sets and what a case must be for it to keep that.
_NEEDS = {
    "inductor_config": ("inductor_config", "--inductor or --export-aot-inductor"),
    "batch_invariant": ("batch_invariant", "--accuracy"),
    "use_eval_mode": ("eval_mode", "--training"),
}


def only_models(environment: Mapping[str, str]) -> tuple[str, ...]:
    """Upstream's jobs narrow a suite by this variable."""
    return tuple(filter(None, map(str.strip, environment.get(ONLY_MODELS, "").split(","))))


def suite_from(flags: Mapping[str, Any]) -> str | None:
    given = [name for name in ("suite", "huggingface", "timm", "torchbench") if flags[name]]
    if len(given) > 1:
        raise UserError(f"--{given[0]} and --{given[1]} both choose a suite: give one")
    if flags["torchbench"] and not flags["zoo"]:
        raise UserError("--torchbench needs a checkout: give --zoo CHECKOUT/torchbenchmark/models")
    return f"upstream-{given[0]}" if flags["huggingface"] or flags["timm"] else flags["suite"]


def check_effect(
    flags: Mapping[str, Any], settings: Sequence[Setting], method: Method, warn: Warn
) -> None:
    """Refuses a flag that no case would heed, and says where a figure is not upstream's."""
    for flag, (field, needed) in _NEEDS.items():
        if flags[flag] and not any(getattr(setting, field) for setting in settings):
            raise UserError(f"--{flag.replace('_', '-')} needs {needed}")
    for flag in ("batch_size_file", "compare_backed_unbacked", "profiler_trace_name"):
        if flags[flag] and flags.get("batch_search"):
            raise UserError(f"--{flag.replace('_', '-')} is for `run`; a search has no use for it")
    timed = [setting for setting in settings if setting.kind == "performance"]
    if flags["profiler_trace_name"] and not timed:
        raise UserError("--profiler-trace-name needs --performance: only a timed case has a trace")
    # Its --ci trains some more models with SGD, to save memory on its own cards.
    has_adam = (s.mode == "training" and s.device != "cpu" and not s.optimizer for s in timed)
    if flags["ci"] and method.upstream and any(has_adam):
        warn("--ci does not change the optimizer here, as it may upstream: --optimizer sgd does")
    if flags["quantization"] and len({one.quantization for one in timed}) == 1:
        warn(
            "the speedup is over the quantised model in eager. To rank it beside float32, give "
            f"--quantization none,{flags['quantization'][0]}"
        )
