from pathlib import Path

import click

from scheduler.cli.common import Command, format_option, say
from scheduler.cli.output.tables import print_records
from scheduler.formats.text.safe_text import without_controls
from schemas.errors import ExitCode, UserError


@click.command("validate", cls=Command)
@click.argument("paths", nargs=-1, metavar="[DIR|FILE]...", type=click.Path(True, path_type=Path))
@format_option()
def command(paths: tuple[Path, ...], output_format: str) -> ExitCode:
    """Check metadata and suite files.

    A folder stands for every metadata.yaml below it, and a file by another name is checked as a
    suite. With no arguments, checks the built-in models and suites.
    """
    from model_zoo.folders import BUILT_IN_JOBS, BUILT_IN_MODELS, METADATA_FILE, model_folders
    from model_zoo.suites import built_in_suites
    from schemas.metadata import Metadata
    from schemas.suite import Suite
    from schemas.validation import check_file

    files = []
    for path in paths or (BUILT_IN_MODELS, BUILT_IN_JOBS, *built_in_suites().values()):
        if path.suffix == ".py":
            raise UserError(f"{path}: validate reads YAML; `run --backend eager` tries the code")
        found = sorted(path.rglob(METADATA_FILE)) if path.is_dir() else [path]
        if not found and not model_folders(path):
            raise UserError(f"{path}: no model and no {METADATA_FILE} in it")
        if not found:
            say(f"{path}: its models have no {METADATA_FILE}, which is optional")
        files += found
    problems = [
        problem
        for file in files
        for problem in check_file(file, Metadata if file.name == METADATA_FILE else Suite).problems
    ]

    if output_format == "table":
        for problem in problems:
            print(without_controls(str(problem)))
    else:
        records = [{"file": p.file, "key": p.key, "problem": p.message} for p in problems]
        print_records(records, output_format, columns=["file", "key", "problem"])
    faulty = len({problem.file for problem in problems})
    say(f"{len(files)} files checked: {len(files) - faulty} fine, {faulty} with problems")
    return ExitCode.BAD_INPUT if problems else ExitCode.OK
