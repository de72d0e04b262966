import re
from pathlib import Path

import click

from scheduler.cli.common import Command, say
from schemas.errors import UserError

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
def command(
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
    from model_zoo.folders import METADATA_FILE, is_model_folder
    from model_zoo.metadata_edit import with_input_set
    from scheduler.process.endings import CaseEnded, InfrastructureFault
    from scheduler.store.folder import write_atomically
    from scheduler.worker.interpreters.errands import errand_process

    if not is_model_folder(model):
        raise UserError(f"{model} is not a model's folder: it has no model.py or {METADATA_FILE}")
    if not re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII):
        raise UserError(f"'{name}' cannot be a set's name: use letters, digits and . _ -")
    stored = f"inputs/{name}.bundle"
    entry = {"file": stored} | ({} if detections is None else {"detections": detections})
    metadata = with_input_set(model / METADATA_FILE, name, entry)
    try:
        with errand_process(python) as process:
            made = process.tmp / "bundle"
            paths = [str(file.absolute()) for file in files]
            reply = process.call(
                "bundle", files=paths, index=index, output=str(made), check_size=not skip_size_check
            )
            content = made.read_bytes()
        write_atomically(model / stored, content)
        write_atomically(model / METADATA_FILE, metadata.encode())
    except (CaseEnded, InfrastructureFault, OSError) as error:
        raise UserError(str(error)) from error
    say(
        f"{model / stored}: {len(content):,} bytes, batch size {reply['batch_size']}, "
        f"shapes {reply['shapes']}; {METADATA_FILE} now lists it"
    )
