"""`explain`: why a case changed, from what was stored."""

from typing import TYPE_CHECKING

import click

from benchfleet.scheduler.cli.commands.common import Command, format_option
from benchfleet.scheduler.cli.output.messages import say
from benchfleet.schemas.errors import IncompleteError, UserError

if TYPE_CHECKING:
    from benchfleet.schemas.evidence import Cause
    from benchfleet.schemas.row import Row

    Explained = list[tuple[Row, list[Cause]]]


@click.command("explain", cls=Command)
@click.argument("words", nargs=-1, metavar="[RESULTS] [NAME]...")
@click.option("--actual", metavar="PATH", help="Results, a run, or a file.")
@click.option("--expected", metavar="PATH", help="The baseline, likewise.")
@click.option("--run-id", metavar="ID", help="Of RESULTS.  [default: the latest]")
@format_option()
def explain_command(
    words: tuple[str, ...],
    actual: str | None,
    expected: str | None,
    run_id: str | None,
    output_format: str,
) -> None:
    """Rank the causes of a change. It runs nothing.

    With --actual and --expected, from two stored sides. With RESULTS, from a run of `compare`, or
    for a wrong answer. NAME is a model's name, or a case id or its start.
    """
    from benchfleet.scheduler.analysis.names import rows_named
    from benchfleet.scheduler.cli.output.causes import print_causes

    if actual and expected and not run_id:
        explained, names = _between(actual, expected), words
    elif words and not (actual or expected):
        explained, names = _within(words[0], run_id), words[1:]
    else:
        raise UserError("give --actual and --expected, or else RESULTS and perhaps --run-id")
    chosen = {row.case_id for row in rows_named([row for row, _ in explained], names)}
    explained = [(row, causes) for row, causes in explained if row.case_id in chosen]
    print_causes([(row, causes) for row, causes in explained if causes], output_format)
    if plain := [row for row, causes in explained if not causes]:
        why = (
            "nothing differs in" if actual else "no confirmed change or wrong answer is stored for"
        )
        say(f"{why} {len(plain)} case(s)")
    if not actual and any(
        r.verdict in ("regressed", "improved") and not r.causes for r, _ in explained
    ):
        say("`compare --explain` measures where the time went")


def _between(actual: str, expected: str) -> "Explained":
    from benchfleet.scheduler.analysis.explain import between
    from benchfleet.scheduler.analysis.gate.gate import GateRules, gate
    from benchfleet.scheduler.analysis.gate.sides import open_side

    if explained := between(gate(open_side(actual), open_side(expected), GateRules())):
        return explained
    raise IncompleteError(f"{actual} and {expected} have no model in common")


def _within(location: str, run_id: str | None) -> "Explained":
    from benchfleet.scheduler.analysis.explain import causes_in
    from benchfleet.scheduler.store.results import Results

    run = Results.open(location).run(run_id)
    return [(row, causes_in(run, row)) for row in run.rows()]
