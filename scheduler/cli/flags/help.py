"""The help of a command that has many flags: the common ones in full, and the rest by group."""

from typing import Any

import click

COMMON = "Common flags"
# Any flag that is in no group, such as a new switch of a setting, is listed here.
_SETTINGS = "How the model runs"
_UPSTREAMS = "From TorchBench's harness"
# fmt: off
_GROUPS = {
    "What is compared": """
        against build candidate-with baseline-with baseline-python baseline-env baseline-args
        baseline-zoo candidate-python candidate-env candidate-args candidate-zoo""",
    "The verdict": "allow tolerance false-alarm metric budget explain",
    "Which models": """
        suite zoo models only filter exclude exclude-exact torch-only no-skip operators param
        input-set scale pretrained data-dir plan""",
    _SETTINGS: "",
    "How it is timed": """
        repeat target-interval time-budget warm-start-latency export-profiler-trace count-calls
        allocator isolation lanes keep-caches epochs""",
    "Shards and machines": """
        total-partitions partition-id strategy history workers device-index device-name executor
        address wait-for-workers no-steal timeout memory-limit retries""",
    "Results": "results output run-id resume pdb format save",
    _UPSTREAMS: """
        tag-filter fast batch-size-file compare-backed-unbacked inductor float32 float16 bfloat16
        ddp fsdp multiprocess cold-start-latency profiler-trace-name upstream-method
        batch-invariant unbacked-batch-only use-eval-mode""",
}
_COMMON = {
    "run": """
        zoo only suite training accuracy backend amp batch-size device total-partitions
        partition-id results""",
    "compare": """
        against candidate-with candidate-args zoo only training backend explain budget tolerance
        results""",
    "plan": "zoo suite training total-partitions history save format",
    "search-batch-size": "zoo only training amp max-batch-size write",
}
# fmt: on
_GROUP_OF = {f"--{name}": group for group, names in _GROUPS.items() for name in names.split()}


def has_many_flags(command: click.Command) -> bool:
    return command.name in _COMMON


def help_all_option() -> click.Option:
    def show(context: click.Context, _option: click.Parameter, is_given: bool) -> None:
        if is_given and not context.resilient_parsing:
            context.meta["help_all"] = True
            click.echo(context.get_help())
            context.exit()

    settings: dict[str, Any] = {"is_flag": True, "is_eager": True, "expose_value": False}
    return click.Option(["--help-all"], callback=show, hidden=True, **settings)


def write_flags(context: click.Context, formatter: click.HelpFormatter) -> None:
    options = shown_options(context.command)
    if context.meta.get("help_all"):
        for group, members in by_group(options).items():
            with formatter.section(group):
                formatter.write_dl([line_for(one, context) for one in members])
        return
    common = [f"--{name}" for name in _COMMON[context.command.name or ""].split()]
    with formatter.section(COMMON):
        formatter.write_dl([line_for(options.pop(name), context) for name in common])
    with formatter.section("Other flags, which --help-all explains"):
        for group, members in by_group(options).items():
            # Click would break a line within a flag, at its hyphen.
            names = " ".join(
                name_of(one).replace("-", "\N{NON-BREAKING HYPHEN}") for one in members
            )
            text = click.wrap_text(f"{group}: {names}", formatter.width, "  ", "    ")
            formatter.write(text.replace("\N{NON-BREAKING HYPHEN}", "-") + "\n")


def shown_options(command: click.Command) -> dict[str, click.Option]:
    options = (one for one in command.params if isinstance(one, click.Option) and not one.hidden)
    return {name_of(option): option for option in options}


def by_group(options: dict[str, click.Option]) -> dict[str, list[click.Option]]:
    groups: dict[str, list[click.Option]] = {group: [] for group in _GROUPS}
    for name, option in options.items():
        groups[_GROUP_OF.get(name, _SETTINGS)].append(option)
    return {group: members for group, members in groups.items() if members}


def name_of(option: click.Option) -> str:
    return next(name for name in option.opts if name.startswith("--"))


def line_for(option: click.Option, context: click.Context) -> tuple[str, str]:
    """Leaves out a flag's other spellings, and bounds that only keep nonsense out."""
    names = [*(name for name in option.opts if not name.startswith("--")), name_of(option)]
    value = "" if option.is_flag else f" {option.make_metavar(context)}"
    default = option.get_help_extra(context).get("default")
    return ", ".join(names) + value, (option.help or "") + f"  [default: {default}]" * bool(default)
