"""Writes docs/reference/commands.md from the command line's own declarations."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from benchfleet.scheduler.cli.flags import help as flag_help
from benchfleet.scheduler.cli.main import COMMANDS_BY_JOB, main

PAGE = Path(__file__).parent.parent / "docs/reference/commands.md"
_HEAD = """# Commands and flags

`make reference` writes this page from the code. A command that prints a table takes
`--format table|csv|json|markdown`. NAME is a model's name, or a `case_id` or its start."""


def page() -> str:
    return "\n\n".join(_parts()) + "\n"


def _parts() -> Iterator[str]:
    context = click.Context(main)
    commands = {name: main.get_command(context, name) for name in main.list_commands(context)}
    run, compare = (flag_help.shown_options(commands[name] or main) for name in ("run", "compare"))
    shared = {name: option for name, option in run.items() if name in compare}
    yield _HEAD
    for job, names in COMMANDS_BY_JOB.items():
        yield f"## {job}"
        for command in filter(None, map(commands.get, names)):
            usage = " ".join([command.name or "", *command.collect_usage_pieces(context)[1:]])
            yield f"### `{usage}`"
            yield command.get_short_help_str(200)
            own = flag_help.shown_options(command)
            own.pop("--format", None)
            if flag_help.has_many_flags(command):
                yield "It also takes [the shared flags](#shared-flags)."
                own = {name: option for name, option in own.items() if name not in shared}
            if own:
                yield _table(own.values(), context)
    yield "## Shared flags"
    for group, options in flag_help.by_group(shared).items():
        yield f"### {group}"
        yield _table(options, context)


def _table(options: Iterable[click.Option], context: click.Context) -> str:
    lines = ([one.replace("|", r"\|") for one in flag_help.line_for(o, context)] for o in options)
    rows = (f"|`{flag}`|{' '.join(text.split())}|" for flag, text in lines)
    return "\n".join(["|flag||", "|---|---|", *rows])


if __name__ == "__main__":
    PAGE.write_text(page())
