"""The `benchfleet` command."""

import importlib
import io
import sys

import click

COMMANDS = (
    *("run", "plan", "list", "validate", "doctor", "bundle"),
    *("compare", "bisect", "bench"),
    *("summary", "query", "merge", "gate", "history", "report", "import", "export"),
)


class _Commands(click.Group):
    """Imports a command's module only when it is needed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"scheduler.cli.{cmd_name}").command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="benchfleet")
def main() -> None:
    """A distributed, partitioned benchmark scheduler for PyTorch models."""
    # Names come from other people's files, and the terminal may be unable to show them.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
