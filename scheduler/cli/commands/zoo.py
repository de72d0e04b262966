"""`list`, `validate` and `bundle`: the commands on models and suites."""

import re
from pathlib import Path

import click

from benchfleet.scheduler.cli.commands.common import Command, format_option
from benchfleet.scheduler.cli.output.messages import say, warn
from benchfleet.scheduler.cli.output.tables import print_records
from benchfleet.schemas.errors import ExitCode, UserError


@click.command("list", cls=Command)
@click.option("--zoo", "zoos", multiple=True, metavar="DIR", help="Also list this folder's models.")
@click.option("--suite", metavar="NAME|FILE", help="List only this suite's models.")
@click.option("--suites", "list_suites", is_flag=True, help="List the built-in suites instead.")
@format_option()
def list_command(
    zoos: tuple[str, ...], suite: str | None, list_suites: bool, output_format: str
) -> None:
    """List the models, or the suites."""
    from benchfleet.model_zoo.discovery import Catalogue
    from benchfleet.model_zoo.suites import built_in_suites, read_suite
    from benchfleet.scheduler.plan.planner import Planner
    from benchfleet.scheduler.plan.request import Request

    if list_suites:
        suites = [
            {"name": name, "description": read_suite(name, warn).description}
            for name in built_in_suites()
        ]
        print_records(suites, output_format)
        return

    if suite:
        models = list(Planner(Request(suite=suite, zoos=zoos), warn).models.values())
    else:
        catalogue = Catalogue(zoos, warn)
        models = [catalogue.read(name) for name in catalogue.names]
    records = [
        {
            "name": model.name,
            "zoo": model.zoo or "built-in",
            "train_batch": model.metadata.default_train_bsize,
            "eval_batch": model.metadata.default_eval_bsize,
            "fixed_batch": model.metadata.allow_customize_bsize is False,
            "description": model.problem or model.metadata.description,
        }
        for model in models
    ]
    print_records(records, output_format)


@click.command("validate", cls=Command)
@click.argument("paths", nargs=-1, metavar="[DIR|FILE]...", type=click.Path(True, path_type=Path))
@format_option()
def validate_command(paths: tuple[Path, ...], output_format: str) -> ExitCode:
    """Check metadata and suite files.

    A folder stands for every metadata.yaml below it, and a file by another name is planned as a
    suite, with the folders as its zoos. With no arguments, checks the built-in models and suites.
    """
    from benchfleet.model_zoo.folders import BUILT_IN_JOBS, BUILT_IN_MODELS
    from benchfleet.model_zoo.suites import built_in_suites
    from benchfleet.scheduler.plan.validating import validate

    built_in = (BUILT_IN_MODELS, BUILT_IN_JOBS, *built_in_suites().values())
    found = validate(paths or built_in, as_zoos=bool(paths), warn=warn)
    problems = [problem for listed in found.values() for problem in listed or ()]
    if output_format == "table":
        for problem in problems:
            print(problem)
    else:
        records = [{"file": p.file, "key": p.key, "problem": p.message} for p in problems]
        print_records(records, output_format, columns=["file", "key", "problem"])
    fine, faulty = [*found.values()].count([]), sum(map(bool, found.values()))
    unsure = f", {rest} not planned" if (rest := len(found) - fine - faulty) else ""
    say(f"{len(found)} files checked: {fine} fine, {faulty} with problems{unsure}")
    return ExitCode.BAD_INPUT if problems else ExitCode.OK


_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("bundle", cls=Command)
@click.argument("model", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("name")
@click.argument("files", nargs=-1, required=True, metavar="FILE...", type=_FILE)
@click.option("--detections", type=click.IntRange(min=0), metavar="N", help="In each image.")
@click.option(
    "--index", type=click.IntRange(min=0), default=0, help="Of a TorchScript file's inputs."
)
@click.option("--skip-size-check", is_flag=True, help="Store a tensor of over 1 MiB too.")
@click.option("--python", metavar="PATH", help="Read the files with this interpreter's torch.")
def bundle_command(
    model: Path,
    name: str,
    files: tuple[Path, ...],
    detections: int | None,
    index: int,
    skip_size_check: bool,
    python: str | None,
) -> None:
    """Give the model in the folder MODEL an input set called NAME.

    Images become the first argument, as one batch of floats from 0 to 1. A .pt or .npy file is one
    more argument; a lone .pt file may hold them all, or be TorchScript with bundled inputs.
    """
    from benchfleet.model_zoo.folders import METADATA_FILE, is_model_folder
    from benchfleet.model_zoo.metadata_edit import with_input_set
    from benchfleet.scheduler.formats.text.text_file import TextFile, read_text
    from benchfleet.scheduler.store.folder import write_atomically
    from benchfleet.scheduler.store.updating import updating_file
    from benchfleet.scheduler.worker.errors import CaseEnded, InfrastructureFault
    from benchfleet.scheduler.worker.process.parents import lone_process

    if not is_model_folder(model):
        raise UserError(f"{model} is not a model's folder: it has no model.py or {METADATA_FILE}")
    if not re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII):
        raise UserError(f"'{name}' cannot be a set's name: use letters, digits and . _ -")
    stored = f"inputs/{name}.bundle"
    entry = {"file": stored} | ({} if detections is None else {"detections": detections})
    path = model / METADATA_FILE

    def edited() -> tuple[TextFile, str]:
        metadata = read_text(path) if path.exists() else TextFile(path, "")
        return metadata, with_input_set(path, metadata.text, name, entry)

    # To refuse at once what would be refused after the slow part.
    edited()
    try:
        with lone_process(python) as process:
            made = process.tmp / "bundle"
            paths = [str(file.absolute()) for file in files]
            bundled = process.commands.bundle(paths, index, str(made), not skip_size_check)
            content = made.read_bytes()
        with updating_file(path):
            metadata, text = edited()
            write_atomically(model / stored, content)
            metadata.replace(text)
    except (CaseEnded, InfrastructureFault, OSError) as error:
        raise UserError(str(error)) from error
    say(
        f"{model / stored}: {len(content):,} bytes, batch size {bundled.batch_size}, "
        f"shapes {bundled.shapes}; {METADATA_FILE} now lists it"
    )
