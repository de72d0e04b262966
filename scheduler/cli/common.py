"""What every command shares: messages on stderr, and errors that become exit codes."""

import re
import sys
from typing import Any

import click

from schemas.errors import ExitCode, UserError

format_option = click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "csv", "json", "markdown"]),
    default="table",
    help="How to print.",
)


class Command(click.Command):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.context_settings.update(help_option_names=["-h", "--help"], max_content_width=100)
        for parameter in self.params:
            if parameter.type is click.STRING and _names_a_path(parameter):
                # It checks nothing, but lets the shell complete it.
                parameter.type = click.Path(readable=False)

    def invoke(self, ctx: click.Context) -> None:
        """A command returns its exit code, or None when all is well."""
        try:
            code = super().invoke(ctx)
        except UserError as error:
            say(f"error: {error}")
            code = error.exit_code
        except KeyboardInterrupt:
            code = ExitCode.INTERRUPTED
        ctx.exit(int(code or ExitCode.OK))


def _names_a_path(parameter: click.Parameter) -> bool:
    return bool(
        re.search("FILE|DIR|PATH|RESULTS", parameter.metavar or parameter.human_readable_name)
    )


def printable(text: str) -> str:
    """Model names and logs must not be able to send commands to a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    say(f"warning: {message}")
