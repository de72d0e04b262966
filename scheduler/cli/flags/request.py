"""Turns the flags of `run`, `plan` and `compare` into a source of plans, and options."""

import os
import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource
from pydantic import ByteSize, TypeAdapter, ValidationError

from benchfleet.model_zoo.skips import Skips
from benchfleet.scheduler.cli.flags import refused, upstream
from benchfleet.scheduler.cli.flags.run import run_flags
from benchfleet.scheduler.cli.flags.settings import given_for, parameters_of_an_arm
from benchfleet.scheduler.cli.output.messages import warn
from benchfleet.scheduler.driver.plan_source import FromFile, FromRequest, PlanSource
from benchfleet.scheduler.plan.request import ComparisonRequest, Request
from benchfleet.scheduler.plan.selection import Filters
from benchfleet.scheduler.worker.host import visibility
from benchfleet.schemas.base import MAX_NAME_LENGTH
from benchfleet.schemas.comparison import Arm, ComparisonRules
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
_SET_BY_THE_WORKER = {
    **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), "give the arm --threads"),
    **dict.fromkeys(visibility.VARIABLES, "both arms use one device"),
    **dict.fromkeys(("TORCHINDUCTOR_CACHE_DIR", "TMPDIR"), "every process gets an empty one"),
}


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
    _refuse_what_compare_lacks(flags)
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
    axes, method = _axes(flags), _method(flags)
    if len(axes.get("python", ())) == 1:
        (method["python"],) = axes.pop("python")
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


def _axes(flags: Flags) -> dict[str, list[Any]]:
    axes = given_for(Setting, flags)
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


def _refuse_what_compare_lacks(flags: Flags) -> None:
    traces = ("export_profiler_trace", "profiler_trace_name")
    for flag in ("warm_start_latency", *traces, "count_calls", "target_interval"):
        if flags[flag]:
            raise UserError(f"--{flag.replace('_', '-')} is for `run`; compare has no use for it")


def comparison_from(flags: Flags) -> ComparisonRequest:
    _refuse_what_compare_lacks(flags)
    given = ("tolerance", "false_alarm", "explain")
    rules = {name: flags[name] for name in given if flags.get(name)}
    metrics = dict.fromkeys(["latency", *(name for names in flags["metric"] for name in names)])
    return ComparisonRequest(
        baseline=_arm("baseline", flags),
        candidate=_arm("candidate", flags),
        baseline_zoos=tuple(flags["baseline_zoo"]),
        candidate_zoos=tuple(flags["candidate_zoo"]),
        rules=ComparisonRules.model_validate(rules | {"metrics": tuple(metrics)}),
    )


def _arm(name: str, flags: Flags) -> Arm:
    python, env, args, zoos = (flags[f"{name}_{x}"] for x in ("python", "env", "args", "zoo"))
    setting, method = _parse_args(f"--{name}-args", args or "")
    # An arm's options go on top of the common ones, even if only the arm has inductor.
    if flags["inductor_config"] and setting.keys() & {"inductor_config", "backend"}:
        own = filter(None, [setting.get("inductor_config")])
        setting["inductor_config"] = ",".join([*flags["inductor_config"], *own])
    if python:
        setting["python"] = python
    if variables := hidden(dict(_variable(f"--{name}-env", text) for text in env)):
        setting["env"] = variables
    label = " ".join(filter(None, [python, *map("=".join, variables.items()), args, *zoos]))
    return Arm(label=label, setting=setting, method=method)


def _variable(flag: str, text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise UserError(f"{flag} {text}: give it as NAME=VALUE")
    if advice := _SET_BY_THE_WORKER.get(name):
        raise UserError(f"{flag} cannot set {name}: {advice}")
    return name, value


def _parse_args(flag: str, text: str) -> tuple[dict[str, Any], dict[str, Any]]:
    parser = click.command(add_help_option=False)(run_flags(lambda: None))
    try:
        context = parser.make_context(flag, shlex.split(text))
    except click.ClickException as error:
        cause = refused.why_not(error) or error.format_message()
        raise UserError(f"{flag}: {cause}") from error
    except ValueError as error:
        raise UserError(f"{flag}: {error}") from error

    for name in context.params.keys() - {*parameters_of_an_arm()}:
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise UserError(f"{flag}: --{name.replace('_', '-')} must be the same for both arms")
    axes = _axes(context.params)
    for name, values in axes.items():
        if len(values) > 1:
            raise UserError(f"{flag}: an arm has one {name}, not {len(values)}")
    return {name: values[0] for name, values in axes.items()}, _method(context.params)
