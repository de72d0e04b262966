"""The other flags of `run`, `plan` and `compare`. Upstream's spelling holds, if it has one."""

from collections.abc import Callable
from typing import Any, TypeVar, get_args

import click
from click.shell_completion import CompletionItem

from benchfleet.scheduler.cli.flags.settings import options_for, switches
from benchfleet.scheduler.cli.flags.types import (
    COUNT,
    SECONDS,
    CommaList,
    NumberRange,
    ShareType,
    list_option,
)
from benchfleet.schemas.comparison import ComparedMetric
from benchfleet.schemas.errors import UserError
from benchfleet.schemas.setting import Method, Setting

F = TypeVar("F", bound=Callable[..., Any])


def _switch(name: str, help: str) -> Callable[[F], F]:
    return click.option(name, is_flag=True, help=help)


def _choice(name: str, choices: list[str], help: str) -> Callable[[F], F]:
    return click.option(name, type=click.Choice(choices), help=help)


def _suites(
    _context: click.Context, _parameter: click.Parameter, begun: str
) -> list[CompletionItem]:
    from benchfleet.model_zoo.suites import built_in_suites

    names = [CompletionItem(name) for name in built_in_suites() if name.startswith(begun)]
    return names or [CompletionItem(begun, type="file")]


def _models(context: click.Context, _parameter: click.Parameter, begun: str) -> list[str]:
    from benchfleet.model_zoo.discovery import Catalogue

    try:
        names = Catalogue(context.params.get("zoo") or (), warn=lambda _: None).names
    except UserError:
        return []
    earlier, comma, last = begun.rpartition(",")
    return [earlier + comma + name for name in names if name.startswith(last)]


# fmt: off
_WHAT = [
    click.option("--suite", metavar="NAME|FILE", help="Models and settings.  [default: smoke]",
                 shell_complete=_suites),
    click.option("--zoo", multiple=True, metavar="DIR", help="A folder of your own models."),
    list_option("--models", metavar="A,B", help="Select these.", shell_complete=_models),
    click.option("--only", multiple=True, metavar="NAME",
                 help="This model, in any partition, or 'script:FILE.py ARGS'; repeatable.",
                 shell_complete=_models),
    click.option("-k", "--filter", multiple=True, metavar="REGEX", help="Keep models that match."),
    click.option("-x", "--exclude", multiple=True, metavar="REGEX", help="Drop models that match."),
    list_option("--exclude-exact", metavar="NAME", help="Drop this model."),
    click.option("--tag-filter", "--tag_filter", type=click.Choice(["short", "long", "all"]),
                 help="Which grids.  [default: short]"),
    list_option("--operators", metavar="A,B", help="Only these operators, such as add,matmul."),
    click.option("--param", multiple=True, metavar="K=V1,V2",
                 help="A case for each value of the metadata's params.K; repeatable."),
    list_option("--with-and-without", item=click.Choice([*switches()]), metavar="SWITCH",
                help="Run with this switch and without it, such as channels-last."),
    _switch("--torch-only", "Drop models that need more than torch."),
    _switch("--no-skip", "Ignore not_implemented rules."),
    click.option("-f", "--fast", is_flag=True, help="Skip the models that a checkout calls slow."),
    click.option("--batch-size-file", metavar="FILE", help="Lines of a model's name and its size."),
    _switch("--compare-backed-unbacked",
            "Compare --unbacked-batch-only with --dynamic-batch-only."),
    # TorchBench's run_benchmark.py chooses a suite by these.
    *(click.option(name, is_flag=True, hidden=True)
      for name in ("--huggingface", "--timm", "--torchbench")),
    click.option("--plan", metavar="FILE", help="Take the plan that `plan --save` wrote."),
]
_WHERE = [
    click.option("--total-partitions", type=click.IntRange(1, 100_000), metavar="N",
                 help="Split the models into N shards.  [default: one for each worker]"),
    click.option("--partition-id", type=click.IntRange(min=0), metavar="K",
                 help="Run only this partition, from 0 to N-1."),
    _choice("--strategy", ["balanced", "contiguous"], "How to split.  [default: balanced]"),
    click.option("--history", multiple=True, metavar="PATH",
                 help="Take costs from these results, or from upstream's CSV."),
    click.option("--workers", type=COUNT, metavar="N",
                 help="How many.  [default: one for each GPU, else for each socket]"),
    list_option("--device-index", item=click.IntRange(min=0), metavar="I", help="Only this GPU."),
    click.option("--device-name", metavar="NAME", help="Use only cards of this type."),
    _choice("--executor", ["ray", "local"], "local needs no Ray.  [default: ray]"),
    click.option("--address", metavar="HOST:PORT",
                 help="Attach to this Ray cluster; or auto, or local.  [default: RAY_ADDRESS]"),
    click.option("--wait-for-workers", type=NumberRange(0, 1e9), metavar="SECONDS",
                 help="For nodes to come.  [default: 600 if the cluster can grow, else 0]"),
    _switch("--no-steal", "Keep idle workers from taking other partitions' models."),
    click.option("--cold-start-latency", "--cold_start_latency", is_flag=True,
                 help="Time the first call on empty caches (always done)."),
    click.option("--timeout", type=SECONDS, metavar="SECONDS", help="Per case.  [default: 1800]"),
    click.option("--memory-limit", metavar="SIZE", help="Of host memory per case, such as 8GB."),
    click.option("--retries", type=click.IntRange(min=0), default=0, metavar="N",
                 help="Try a failed case this many more times."),
]
_OUT = [
    click.option("--results", default="results", metavar="DIR", show_default=True,
                 help="A folder, or s3://bucket/prefix."),
    click.option("--output", metavar="FILE.csv", help="Write upstream's CSV as well."),
    click.option("--profiler-trace-name", "--profiler_trace_name", metavar="PATH",
                 help="Write each trace to PATH_MODEL.json as well."),
    click.option("--run-id", metavar="ID", help="Shards with one id are one run."),
    _switch("--resume", "Run only what the latest run, or --run-id, is missing."),
]


def arm_options(arm: str, whose: str) -> list[Any]:
    return [
        click.option(f"--{arm}-python", metavar="PATH", help=f"{whose} interpreter."),
        click.option(f"--{arm}-env", multiple=True, metavar="K=V", help=f"{whose} environment."),
        click.option(f"--{arm}-args", metavar="FLAGS", help=f"{whose} flags, such as '--amp'."),
        click.option(f"--{arm}-zoo", multiple=True, metavar="DIR", help=f"{whose} own models."),
    ]


BUILD = click.option("--build", is_flag=False, flag_value="auto", metavar="[COMMAND]",
                     help="Build each commit's compiled code, in its own copy.")
SOURCE_OPTIONS = [
    click.option("--against", metavar="REF",
                 help="Compare the working tree with this commit of your repository."),
    BUILD,
    *(click.option(f"--{arm}-with", multiple=True, metavar="REQ",
                   help=f"The {arm} has this requirement or wheel in place; repeatable.")
      for arm in ("candidate", "baseline")),
    # These are for `bisect`.
    *(click.option(name, hidden=True) for name in ("--candidate-commit", "--repo", "--work-dir")),
]
ALLOW = list_option("--allow", item=click.Choice(["inconclusive", "incomparable"], False),
                    metavar="VERDICT", help="Exit 0 though a compared case is inconclusive.")
RULE_OPTIONS = [
    ALLOW,
    click.option("--tolerance", type=ShareType(), metavar="SHARE",
                 help="A case passes once this slowdown is ruled out.  [default: 0.03]"),
    click.option("--false-alarm", type=ShareType(), metavar="SHARE",
                 help="The chance of any false alarm in the whole run.  [default: 0.01]"),
    click.option("--metric", type=CommaList(click.Choice(get_args(ComparedMetric))),
                 multiple=True, metavar="NAME",
                 help="Judge cold_start or memory too, rather than only show them."),
    click.option("--budget", type=SECONDS, metavar="SECONDS",
                 help="For the whole comparison. What is undecided by then is inconclusive."),
    _switch("--explain", "Find the cause of each change: an operator, a module or a package."),
]
# fmt: on
# Upstream's jobs pass these. They only print what every row records, or tune its own checks.
_ACCEPTED = [
    click.option(name, is_flag=True, hidden=True, expose_value=name == "--ci")
    for name in (
        "--no-translation-validation",
        "--ci",
        "--timing",
        "--print-compilation-time",
        "--dashboard",
        "--progress",
    )
]


def with_options(options: list[Any]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def shared_flags(command: F) -> F:
    return with_options(
        [*_WHAT, *options_for(Setting), *options_for(Method), *_WHERE, *_OUT, *_ACCEPTED]
    )(command)


def run_flags(command: F) -> F:
    """Upstream's --explain prints graph breaks, which every row records. `compare` has its own."""
    explain = click.option("--explain", is_flag=True, hidden=True, expose_value=False)
    return shared_flags(explain(command))
