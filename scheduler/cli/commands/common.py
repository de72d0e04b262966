"""What every command shares: its --format flag, and errors that become exit codes."""

import os
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import click

from benchfleet.scheduler.cli.flags import help as flag_help
from benchfleet.scheduler.cli.flags import refused
from benchfleet.scheduler.cli.output.messages import say, warn
from benchfleet.scheduler.driver.interruption import Interruption
from benchfleet.schemas.errors import ExitCode, UserError
from benchfleet.schemas.masking import learn


def format_option(*more: str) -> Callable[[Callable[..., Any]], Any]:
    formats = click.Choice(["table", "csv", "json", "markdown", *more])
    return click.option(
        "--format", "output_format", type=formats, default="table", help="How to print."
    )


class Command(click.Command):
    """If it `ends_by_itself`, it gets an `Interruption` as its context's object."""

    def __init__(self, *args: Any, ends_by_itself: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._ends_by_itself = ends_by_itself
        self.context_settings.update(help_option_names=["-h", "--help"], max_content_width=100)
        for parameter in self.params:
            if parameter.type is click.STRING and _names_a_path(parameter):
                # It checks nothing, but lets the shell complete it.
                parameter.type = click.Path(readable=False)
        if flag_help.has_many_flags(self):
            self.params.append(flag_help.help_all_option())

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if flag_help.has_many_flags(self):
            flag_help.write_flags(ctx, formatter)
        else:
            super().format_options(ctx, formatter)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        learn(os.environ)
        try:
            self._warn_of_repeats(ctx, args)
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            selects = any("--models" in parameter.opts for parameter in self.params)
            if selects and "extra argument" in error.message:
                ctx.fail(f"{error.message}: select with --zoo DIR, --models A,B or --suite NAME")
            if selects and (cause := refused.why_not(error)):
                ctx.fail(cause)
            raise

    def invoke(self, ctx: click.Context) -> None:
        """A command returns its exit code, or None when all is well."""
        try:
            with Interruption(raises=not self._ends_by_itself) as ctx.obj:
                code = super().invoke(ctx)
        except UserError as error:
            say(f"error: {error}")
            code = error.exit_code
        except KeyboardInterrupt:
            say("interrupted")
            code = ExitCode.INTERRUPTED
        ctx.exit(int(code or ExitCode.OK))

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[Any]:
        """Upstream's spellings with underscores work, but would stop a flag being completed."""
        found = super().shell_complete(ctx, incomplete)
        return [one for one in found if not (one.value.startswith("--") and "_" in one.value)]

    def values_in(self, args: list[str]) -> dict[str, Any]:
        """Returns each flag's last value, unchecked, as far as the line can be read."""
        context = click.Context(self, resilient_parsing=True)
        return self.make_parser(context).parse_args(list(args))[0]

    def _warn_of_repeats(self, ctx: click.Context, args: list[str]) -> None:
        """Scripts add a flag to override an earlier one, but a person may have meant both."""
        values, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            takes_one = isinstance(option, click.Option) and not (option.multiple or option.is_flag)
            if count > 1 and takes_one and not ctx.resilient_parsing:
                flag, last = max(option.opts, key=len), values[option.name or ""]
                warn(f"{flag} is given {count} times, and only the last counts: {last}")


def _names_a_path(parameter: click.Parameter) -> bool:
    return bool(
        re.search("FILE|DIR|PATH|RESULTS", parameter.metavar or parameter.human_readable_name)
    )
