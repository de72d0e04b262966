import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path

import click

from benchfleet.scheduler.analysis.metrics import METRICS
from benchfleet.scheduler.cli.commands.common import Command, format_option
from benchfleet.scheduler.cli.flags.types import Fraction
from benchfleet.scheduler.cli.output.messages import say, warn
from benchfleet.schemas.errors import ExitCode, UserError, did_you_mean
from benchfleet.schemas.status import VERDICTS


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


@click.command("gate", cls=Command)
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
    callback=_words(VERDICTS),
    metavar="VERDICTS",
    help="Verdicts that do not fail, such as improved,new.",
)
@click.option("--waivers", type=Path, metavar="FILE.yaml", help="Cases to skip, and flaky ones.")
@click.option("--update", is_flag=True, help="Make the actual figures the baseline.")
@click.option("--junit", type=Path, metavar="FILE.xml", help="Write JUnit XML as well.")
@format_option("junit")
def gate_command(
    actual: str,
    expected: str,
    threshold: float | None,
    metrics: tuple[str, ...],
    allow: tuple[str, ...],
    waivers: Path | None,
    update: bool,
    junit: Path | None,
    output_format: str,
) -> ExitCode:
    """Judge results against a baseline.

    Either side is a results folder, a run in one, or any file that `import` reads. Exits 1 if a
    verdict fails, and 3 if nothing was compared.
    """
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
    actual_side = open_side(actual)
    with baseline_to_update(expected) if update else nullcontext(open_side(expected)) as baseline:
        outcome = gate(actual_side, baseline, rules)
        add_causes(outcome)
        for warning in outcome.warnings:
            warn(warning)
        gate_output.print_outcome(outcome, output_format)
        if junit:
            write_text(junit, gate_output.junit(outcome))
        if not update:
            return outcome.exit_code()
        for warning in update_baseline(outcome, baseline):
            warn(warning)
    say(f"updated {expected}")
    return ExitCode.OK
