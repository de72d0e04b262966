import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from benchfleet.scheduler.analysis.metrics import METRICS
from benchfleet.scheduler.cli.commands.common import Command, format_option
from benchfleet.scheduler.cli.flags.run import BUILD, with_options
from benchfleet.scheduler.cli.flags.types import SECONDS, Fraction
from benchfleet.scheduler.cli.output.messages import say, warn
from benchfleet.scheduler.driver.interruption import Interruption
from benchfleet.schemas.errors import ExitCode, UserError, did_you_mean
from benchfleet.schemas.status import VERDICTS

if TYPE_CHECKING:
    from benchfleet.scheduler.analysis.gate.outcome import GateResult


def _words(known: Sequence[str]) -> Callable[..., tuple[str, ...]]:
    """Makes a flag take several values, whether it is repeated or given a list with commas."""

    def parse(_: click.Context, __: click.Parameter, given: Sequence[str]) -> tuple[str, ...]:
        words = [word.strip().lower().replace("-", "_") for word in ",".join(given).split(",")]
        for word in words:
            if word and word not in known:
                hint = did_you_mean(word, known) or f"; choose from {', '.join(known)}"
                raise click.BadParameter(f"'{word}' is unknown{hint}")
        return tuple(filter(None, words))

    return parse


@click.command("gate", cls=Command, ends_by_itself=True)
@click.option("--actual", required=True, metavar="PATH", help="Results, a run, or a file.")
@click.option("--expected", required=True, metavar="PATH", help="The baseline, likewise.")
@click.option(
    "--threshold",
    type=Fraction(),
    metavar="T",
    help="Pass if 1-T <= expected/actual < 1+T.  [default: from each case's noise]",
)
@click.option(
    "--metric",
    "metrics",
    multiple=True,
    callback=_words(list(METRICS)),
    help="Judge these as well as latency, ttft and tpot: speedup, cold_start, memory, "
    "compile_calls, tokens_per_s.",
)
@click.option(
    "--allow",
    multiple=True,
    callback=_words([*VERDICTS, "ongoing"]),
    metavar="VERDICTS",
    help="Verdicts that do not fail, such as improved,new; or ongoing, for all that is not news.",
)
@click.option("--waivers", type=Path, metavar="FILE.yaml", help="Cases to skip, and flaky ones.")
@click.option("--update", is_flag=True, help="Make the actual figures the baseline.")
@click.option("--only", multiple=True, metavar="NAME", help="With --update, accept only this case.")
@click.option("--confirm", is_flag=True, help="Settle the doubtful cases by a comparison.")
@click.option("--budget", type=SECONDS, metavar="SECONDS", help="For --confirm.")
@with_options([BUILD])
@click.option("--address", metavar="HOST:PORT", help="Confirm on this Ray cluster, and not here.")
@click.option("--junit", type=Path, metavar="FILE.xml", help="Write JUnit XML as well.")
@format_option("junit")
@click.pass_obj
def gate_command(
    interrupted: Interruption,
    /,
    actual: str,
    expected: str,
    threshold: float | None,
    metrics: tuple[str, ...],
    allow: tuple[str, ...],
    waivers: Path | None,
    update: bool,
    junit: Path | None,
    output_format: str,
    only: tuple[str, ...],
    confirm: bool,
    **for_confirming: Any,
) -> ExitCode:
    """Judge results against a baseline.

    Either side is a results folder, a run in one, or any file that `import` reads. Exits 1 if a
    verdict fails, and 3 if nothing was compared.
    """
    if only and not update:
        raise UserError("--only names the cases that --update accepts")
    if not confirm and (given := [name for name, value in for_confirming.items() if value]):
        raise UserError(f"--{given[0]} is for --confirm")
    if threshold is not None and not 0 <= threshold < math.inf:
        raise UserError(f"--threshold is {threshold}, but must be a fraction such as 0.1")
    if threshold is not None and threshold >= 1:
        warn(f"under --threshold {threshold:g} no slowdown can fail; a tenth is 0.1, or 10%")

    from benchfleet.scheduler.analysis.explain import add_causes
    from benchfleet.scheduler.analysis.gate.gate import GateRules, gate, read_waivers
    from benchfleet.scheduler.analysis.gate.sides import open_side
    from benchfleet.scheduler.analysis.gate.update import baseline_to_update
    from benchfleet.scheduler.analysis.gate.update import update as update_baseline
    from benchfleet.scheduler.cli.output import gate as gate_output
    from benchfleet.scheduler.formats.text.text_file import write_text
    from benchfleet.schemas.waivers import Waivers

    rules = GateRules(
        threshold, metrics, frozenset(allow), read_waivers(waivers) if waivers else Waivers()
    )
    with interrupted.raising(), ExitStack() as held:
        actual_side = open_side(actual)
        baseline = (
            held.enter_context(baseline_to_update(expected)) if update else open_side(expected)
        )
        outcome = gate(actual_side, baseline, rules)
        if confirm:
            _confirm(outcome, interrupted, **for_confirming)
        add_causes(outcome)
        for warning in outcome.warnings:
            warn(warning)
        gate_output.print_outcome(outcome, output_format)
        if junit:
            write_text(junit, gate_output.junit(outcome))
        if not update:
            return outcome.exit_code()
        for warning in update_baseline(outcome, baseline, only):
            warn(warning)
    say(f"updated {expected}: {'the named cases' if only else 'these figures'} are now expected")
    return ExitCode.OK


def _confirm(
    outcome: "GateResult",
    interrupted: Interruption,
    budget: float | None,
    build: str | None,
    address: str | None,
) -> None:
    from benchfleet.scheduler.cli.output.progress import ProgressDisplay
    from benchfleet.scheduler.driver.confirming import Confirming
    from benchfleet.scheduler.driver.options import RunOptions

    options = RunOptions(executor="ray" if address else "local", address=address, budget_s=budget)
    with ProgressDisplay() as progress, interrupted.raising(False):
        Confirming(options, build, progress, interrupted).settle(outcome)
