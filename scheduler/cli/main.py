"""The `benchfleet` command."""

import atexit
import gc
import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from benchfleet.schemas.errors import did_you_mean

# Each command's module.
COMMANDS = {
    **dict.fromkeys(("run", "compare"), "run"),
    **{name: name for name in ("plan", "doctor", "bisect", "bench")},
    **dict.fromkeys(("list", "validate", "bundle"), "zoo"),
    **dict.fromkeys(("summary", "query", "merge"), "results"),
    **{name: name for name in ("gate", "explain", "history", "report")},
    **dict.fromkeys(("import", "export"), "files"),
    **dict.fromkeys(("status", "logs"), "watch"),
    **{name: name for name in ("repro", "reduce", "prune")},
    "search-batch-size": "search",
}
COMMANDS_BY_JOB = {
    "Measure": ("run", "plan", "search-batch-size", "bench", "doctor"),
    "Judge a change": ("compare", "gate", "bisect"),
    "Find the cause": ("explain", "reduce", "repro", "logs"),
    "Read results": ("summary", "query", "history", "report", "status"),
    "Keep results": ("merge", "import", "export", "prune"),
    "Look after models": ("list", "validate", "bundle"),
}
# They start no process, and end within seconds.
_SHORT_COMMANDS = ("list", "plan", "validate", "gate")
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


class _Commands(click.Group):
    """Imports a command's module only when it is needed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f".commands.{COMMANDS[cmd_name]}", __package__)
        command: click.Command = getattr(module, f"{cmd_name}_command".replace("-", "_"))
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for job, names in COMMANDS_BY_JOB.items():
            commands = (self.get_command(ctx, name) or self for name in names)
            lines = [(f"{one.name:{width}}", one.get_short_help_str(200)) for one in commands]
            with formatter.section(job):
                formatter.write_dl(lines)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if not (args[0] in COMMANDS or args[0].startswith("-") or ctx.resilient_parsing):
            ctx.fail(f"no command is called '{args[0]}'{did_you_mean(args[0], COMMANDS)}")
        return super().resolve_command(ctx, args)


@contextmanager
def _without_slow_searches() -> Iterator[None]:
    """Leaves out two searches that would take a third of a short command's time."""
    # Pydantic's, of every installed package for plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    # Python's, for garbage: while many small objects are made, and again at exit.
    gc.disable()
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.enable()


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="benchfleet")
@click.pass_context
def main(context: click.Context) -> None:
    """A distributed, partitioned benchmark scheduler for PyTorch models."""
    if context.invoked_subcommand in _SHORT_COMMANDS:
        context.with_resource(_without_slow_searches())
    elif context.invoked_subcommand == "query":
        # Its answer may be long, so garbage is still collected, though seldom.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
        atexit.register(gc.freeze)
