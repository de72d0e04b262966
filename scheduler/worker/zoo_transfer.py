"""Carries a user's zoo to nodes that share no disk with the driver, and identifies its code."""

import io
import tarfile
from collections.abc import Collection, Iterator
from pathlib import Path

from model_zoo.discovery import is_model_folder
from schemas.base import digest
from schemas.errors import UserError
from schemas.metadata import Metadata

MAX_BYTES = 512 << 20


def pack(zoo: str, models: Collection[str]) -> bytes:
    """The named models, and whatever else in the zoo they might share."""
    root = Path(zoo).resolve()
    files = list(_files(root, models))
    if sum(file.stat().st_size for file in files) > MAX_BYTES:
        largest = max(files, key=lambda file: file.stat().st_size)
        raise UserError(
            f"--zoo {zoo} is too large to send to the cluster (limit {MAX_BYTES >> 20} MiB; the "
            f"largest file is {largest}). Keep weights and data where the nodes can read them"
        )
    buffer = io.BytesIO()
    try:
        with tarfile.open(fileobj=buffer, mode="w", dereference=True) as archive:
            for file in files:
                archive.add(file, file.relative_to(root.parent))
    except OSError as error:
        raise UserError(f"--zoo {zoo} cannot be sent to the cluster: {error}") from error
    return buffer.getvalue()


def unpack(content: bytes, empty_folder: Path) -> Path:
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        archive.extractall(empty_folder, filter="data")
    return next(empty_folder.iterdir(), empty_folder)


def source_digest(folder: Path, metadata: Metadata) -> str:
    """Changes when the model does, so that an edited model is not compared with its past."""
    files = {folder / metadata.builder, *(f for f in _files(folder) if f.suffix == ".py")}
    code = {
        str(file.relative_to(folder)): file.read_text(encoding="latin-1")
        for file in files
        if file.is_file()
    }
    return digest([code, metadata.params], 16)


def _files(
    folder: Path, models: Collection[str] | None = None, above: tuple[Path, ...] = ()
) -> Iterator[Path]:
    """Follows links, except those that lead back up to a folder on the way here."""
    if folder.resolve() in above:
        return
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith((".", "__pycache__")):
            continue
        if entry.is_file():
            yield entry
        elif entry.is_dir() and not _is_unselected_model(entry, models):
            yield from _files(entry, None, (*above, folder.resolve()))


def _is_unselected_model(folder: Path, models: Collection[str] | None) -> bool:
    in_a_zoo = not is_model_folder(folder.parent)
    return models is not None and in_a_zoo and is_model_folder(folder) and folder.name not in models
