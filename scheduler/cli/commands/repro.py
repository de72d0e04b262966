"""`repro`: one stored case as a script of its own."""

from pathlib import Path

import click

from benchfleet.scheduler.cli.commands.common import Command
from benchfleet.scheduler.cli.output.messages import say, warn
from benchfleet.schemas.errors import UserError


@click.command("repro", cls=Command)
@click.argument("results")
@click.argument("name")
@click.option("--run-id", help="Which run.  [default: the latest]")
@click.option("--zoo", type=Path, metavar="DIR", help="Where the model's zoo is now.")
@click.option("--output", "-o", type=Path, default="repro.py", show_default=True, metavar="FILE.py")
def repro_command(
    results: str, name: str, run_id: str | None, zoo: Path | None, output: Path
) -> None:
    """Write a script that redoes one case without benchfleet, and its code beside it.

    NAME is a model's name, or a case id or its start. The script prints its timing or its error,
    and exits 1 if the failure recurs.
    """
    from benchfleet.scheduler.analysis.names import one_row, rows_named
    from benchfleet.scheduler.analysis.repro.case import case_to_redo
    from benchfleet.scheduler.analysis.repro.script import write_script
    from benchfleet.scheduler.formats.text.text_file import is_stream
    from benchfleet.scheduler.store.results import Results

    if output.is_dir():
        raise UserError(f"--output {output} is a folder; it names a file")
    run = Results.open(results).run(run_id)
    row = one_row(rows_named(run.rows(), [name]), name)
    case = case_to_redo(run, row, zoo, warn)
    target, code = output.resolve(), (case.folder / case.model.metadata.builder).resolve()
    if target == code or (not case.model.shared_folder and case.folder in target.parents):
        raise UserError(f"--output {output} would change the model's own code: name another file")
    harness = write_script(case, output)
    if case.withheld:
        warn(f"the script leaves out the value of {', '.join(case.withheld)}: set it yourself")
    say(f"the code that it runs is in {harness}")
    if not is_stream(output):
        say(f"run it with: {case.spec.python or 'python'} {output}")
