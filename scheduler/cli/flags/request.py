"""Turns the flags of `run`, `plan` and `compare` into a source of plans, and options."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ByteSize, TypeAdapter, ValidationError

from benchfleet.model_zoo.skips import Skips
from benchfleet.scheduler.cli.flags import upstream
from benchfleet.scheduler.cli.flags.settings import both_ways, given_for
from benchfleet.scheduler.cli.output.messages import warn
from benchfleet.scheduler.driver.plan_source import FromFile, FromRequest, PlanSource
from benchfleet.scheduler.plan.request import ComparisonRequest, Request
from benchfleet.scheduler.plan.selection import Filters
from benchfleet.schemas.base import MAX_NAME_LENGTH
from benchfleet.schemas.comparison import Arm
from benchfleet.schemas.errors import UserError
from benchfleet.schemas.masking import hidden
from benchfleet.schemas.run import check_run_id
from benchfleet.schemas.setting import Method, Setting, variants_in
from benchfleet.schemas.suite import Grid
from benchfleet.schemas.text import printable

if TYPE_CHECKING:
    from benchfleet.scheduler.driver.options import RunOptions

Flags = dict[str, Any]

_SMALLEST_MEMORY_LIMIT = 1 << 20


def plan_source(flags: Flags, comparison: ComparisonRequest | None = None) -> PlanSource:
    if flags["compare_backed_unbacked"]:
        comparison = _backed_and_unbacked(flags, comparison)
    if flags["plan"]:
        if comparison:
            raise UserError("--plan is run as it is, by `run`; give compare the plan's own flags")
        # It only says where the traces go, if the plan has any.
        request = _request(flags | {"profiler_trace_name": None}, {})
        if request != Request(partition_id=flags["partition_id"]) or flags["history"]:
            raise UserError("--plan is run as it is: drop the flags that select, set or split")
        source = FromFile(flags["plan"], flags["total_partitions"])
        if flags["profiler_trace_name"] and not source.method.profiler_trace:
            raise UserError("--profiler-trace-name needs a plan made with --export-profiler-trace")
        for name, value in hidden(variants_in(os.environ)).items():
            if any(setting.env.get(name) != value for setting in source.settings):
                warn(f"{name}={value} is ignored, since --plan is run as it is: set it for `plan`")
        return source
    request = replace(_request(flags, variants_in(os.environ)), comparison=comparison)
    if (only := upstream.only_models(os.environ)) and not request.only:
        warn(f"{upstream.ONLY_MODELS} is set, so only these run: {', '.join(only)}")
        request = replace(request, filters=replace(request.filters, keep_exact=only))
    planned = FromRequest(request, flags["total_partitions"], flags["history"], warn)
    upstream.check_effect(flags, planned.settings, planned.method, warn)
    return planned


def _backed_and_unbacked(flags: Flags, comparison: ComparisonRequest | None) -> ComparisonRequest:
    if comparison:
        raise UserError(
            "--compare-backed-unbacked is for `run`. Here, give --baseline-args "
            "--dynamic-batch-only --candidate-args --unbacked-batch-only"
        )
    if flags["unbacked_batch_only"]:
        raise UserError("--compare-backed-unbacked times both, so drop --unbacked-batch-only")
    refuse_what_compare_lacks(flags)
    return ComparisonRequest(
        Arm(label="--dynamic-batch-only", setting={"dynamic": "batch"}),
        Arm(label="--unbacked-batch-only", setting={"unbacked": True}),
    )


def run_options(flags: Flags) -> "RunOptions":
    from benchfleet.scheduler.driver.dispatcher import Policy
    from benchfleet.scheduler.driver.options import RunOptions
    from benchfleet.scheduler.executors.ray.launcher import lasting

    if flags["output"] and os.path.isdir(flags["output"]):  # noqa: PTH112
        raise UserError(f"--output {flags['output']} is a folder; it names a CSV file")
    if flags["executor"] == "local" and flags["address"] not in (None, "local"):
        raise UserError("--address names a Ray cluster, and --executor local uses no Ray: give one")
    return RunOptions(
        partition_id=flags["partition_id"],
        executor=flags["executor"] or RunOptions.executor,
        address=flags["address"],
        workers=flags["workers"],
        device_indexes=flags["device_index"],
        device_name=flags["device_name"],
        wait_for_workers_s=flags["wait_for_workers"],
        timeout_s=flags["timeout"] or RunOptions.timeout_s,
        memory_limit_bytes=_size(flags["memory_limit"]) if flags["memory_limit"] else None,
        budget_s=flags.get("budget"),
        allowed=flags.get("allow", ()),
        policy=Policy(steal=not flags["no_steal"], model_retries=flags["retries"]),
        results=lasting(flags["results"]),
        output=flags["output"] and lasting(flags["output"]),
        run_id=None if flags["run_id"] is None else check_run_id(flags["run_id"]),
        resume=flags["resume"],
        only=bool(flags["only"]),
        pdb_output_fd=flags.get("pdb_output_fd"),
    )


def _request(flags: Flags, variants: dict[str, str]) -> Request:
    if flags["only"] and flags["models"]:
        raise UserError("--only and --models both select models: give one")
    axes, method = asked_in(flags)
    if flags.get("batch_search"):
        axes |= {"batch_search": [True], "kind": ["performance"], "batch_size": [None]}
        method |= {"max_batch_size": flags["max_batch_size"]} if flags["max_batch_size"] else {}
        method |= {"confirm_gain": True} if flags["write"] else {}
    operators = {"tag": flags["tag_filter"], "names": flags["operators"]}
    return Request(
        suite=upstream.suite_from(flags),
        zoos=flags["zoo"],
        models=flags["models"],
        only=flags["only"],
        filters=Filters(flags["filter"], flags["exclude"], flags["exclude_exact"]),
        torch_only=flags["torch_only"],
        no_skip=flags["no_skip"],
        # As upstream, the model that --only names runs even if its checkout would skip it.
        checkout_skips=Skips(listed=not flags["only"], slow=flags["fast"]),
        batch_sizes=_batch_sizes(flags["batch_size_file"]),
        operators={name: value for name, value in operators.items() if value},
        grid=Grid.model_validate(axes | {"env": variants, "params": _params(flags["param"])}),
        method=method,
        strategy=flags["strategy"] or Request.strategy,
        partition_id=flags["partition_id"],
    )


def _batch_sizes(file: str | None) -> dict[str, int]:
    if file is None:
        return {}
    from benchfleet.scheduler.formats.batch_sizes import read_batch_sizes

    return read_batch_sizes(Path(file), warn)


def _params(given: tuple[str, ...]) -> dict[str, list[str]]:
    params: dict[str, list[str]] = {}
    for text in given:
        name, _, listed = (part.strip() for part in text.partition("="))
        values = [value.strip() for value in listed.split(",") if value.strip()]
        if not (name and values and text.isprintable() and len(name) <= MAX_NAME_LENGTH):
            raise UserError(f"--param {printable(text)}: give it as NAME=VALUE,VALUE")
        params.setdefault(name, []).extend(values)
    return params


def asked_in(flags: Flags) -> tuple[dict[str, list[Any]], dict[str, Any]]:
    """Returns the values of each setting that was given, and the method."""
    axes, method = _axes(flags), _method(flags)
    for name in ("python", "threads"):
        if len(axes.get(name, ())) == 1:
            (method[name],) = axes.pop(name)
    return axes, method


def _axes(flags: Flags) -> dict[str, list[Any]]:
    axes = given_for(Setting, flags) | both_ways(flags["with_and_without"])
    if flags["export"] or flags["export_aot_inductor"]:
        # Upstream's jobs pass --inductor beside an export flag, which then takes its place.
        axes["backend"] = [name for name in axes["backend"] if name != "inductor"]
    if flags["multiprocess"]:
        # Likewise --multiprocess, which they pass beside --ddp or --fsdp.
        axes["parallel"] = [one for one in axes["parallel"] if one != "own"] or ["own"]
    return axes


def _method(flags: Flags) -> dict[str, Any]:
    method = {name: value for name, (value,) in given_for(Method, flags).items()}
    return method | ({"profiler_trace": True} if flags["profiler_trace_name"] else {})


def _size(text: str) -> int:
    try:
        size = int(TypeAdapter(ByteSize).validate_python(text))
    except ValidationError:
        size = 0
    if size < _SMALLEST_MEMORY_LIMIT:
        raise UserError(f"--memory-limit {text}: give a size with its unit, such as 8GB or 512MiB")
    return size


def refuse_what_compare_lacks(flags: Flags) -> None:
    traces = ("export_profiler_trace", "profiler_trace_name")
    for flag in ("warm_start_latency", *traces, "count_calls", "target_interval"):
        if flags[flag]:
            raise UserError(f"--{flag.replace('_', '-')} is for `run`; compare has no use for it")
