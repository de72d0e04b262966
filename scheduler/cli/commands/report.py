from contextlib import suppress
from pathlib import Path

import click

from benchfleet.scheduler.cli.commands.common import Command
from benchfleet.scheduler.cli.output.messages import warn
from benchfleet.schemas.errors import ExitCode, UserError


@click.command("report", cls=Command)
@click.argument("results")
@click.option("--run-id", help="Which run.  [default: the latest]")
@click.option(
    "--baseline", metavar="PATH", help="As gate's --expected.  [default: the earlier runs]"
)
@click.option("--output", "-o", type=Path, default="report.html", show_default=True, metavar="FILE")
def report_command(
    results: str, run_id: str | None, baseline: str | None, output: Path
) -> ExitCode:
    """Write a run as one HTML file that works offline.

    Exits 3 if the run is incomplete.
    """
    from benchfleet.scheduler.analysis.explain import add_causes
    from benchfleet.scheduler.analysis.gate.gate import GateRules, gate
    from benchfleet.scheduler.analysis.gate.sides import GateSide, StoredRun, open_side
    from benchfleet.scheduler.analysis.report.content import content
    from benchfleet.scheduler.analysis.report.page import charting_library, render
    from benchfleet.scheduler.cli.output.summary import report_completeness
    from benchfleet.scheduler.formats.text.text_file import is_stream, write_text
    from benchfleet.scheduler.store.results import Results

    if output.is_dir():
        raise UserError(f"--output {output} is a folder; it names a file")
    library, folder = charting_library(), Results.open(results)
    run, earlier = folder.run_and_earlier(run_id)
    changes, actual = None, StoredRun(run)
    if baseline and actual.is_comparison:
        warn(f"--baseline is not used: {actual.label} is a comparison, with verdicts of its own")
    elif baseline:
        changes = gate(GateSide(results, [actual]), open_side(baseline), GateRules())
        add_causes(changes)
    elif earlier and not actual.is_comparison:
        # A damaged earlier run is named where the trends are read.
        with suppress(UserError):
            every = GateSide(results, [*map(StoredRun, earlier), actual])
            changes = gate(GateSide(results, [actual]), every, GateRules())
            add_causes(changes)
        changes = (
            changes
            if changes and any(case.expected and case.actual for case in changes.cases)
            else None
        )
    write_text(output, render(content(results, run, earlier, changes), library))
    if not is_stream(output):
        print(output)
    return report_completeness(run, run.rows())
