"""Carries a user's zoo to nodes that share no disk with the driver, and identifies its code."""

import io
import tarfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from model_zoo.folders import CHECKOUT_PACKAGE, checkout_around, folder_of, is_model_folder
from scheduler.worker.messages import Archive
from schemas.base import digest
from schemas.errors import UserError
from schemas.model import Model

MAX_BYTES = 512 << 20


def pack(zoo: str, models: Sequence[Model]) -> Archive:
    """These models, and whatever else in or around their zoo they might share."""
    folder = Path(zoo).resolve()
    root, files = _needed(folder, models)
    if sum(file.stat().st_size for file in files) > MAX_BYTES:
        largest = max(files, key=lambda file: file.stat().st_size)
        raise UserError(
            f"{zoo} is too large to send to the cluster (limit {MAX_BYTES >> 20} MiB; the "
            f"largest file is {largest}). Keep weights and data where the nodes can read them"
        )
    buffer = io.BytesIO()
    try:
        with tarfile.open(fileobj=buffer, mode="w", dereference=True) as archive:
            for file in files:
                archive.add(file, file.relative_to(root.parent))
    except OSError as error:
        raise UserError(f"{zoo} cannot be sent to the cluster: {error}") from error
    return Archive(buffer.getvalue(), str(folder.relative_to(root.parent)))


def _needed(zoo: Path, models: Sequence[Model]) -> tuple[Path, list[Path]]:
    if checkout := checkout_around(folder_of(models[0])):
        # Its models import each other, and the helpers at its top.
        packages = filter(Path.is_dir, (checkout / CHECKOUT_PACKAGE, checkout / "utils"))
        return checkout, [file for package in packages for file in _files(package)]
    if all(model.loader == "module_class" for model in models):
        return zoo, sorted(zoo.glob("*.py"))
    whole = any(model.shared_folder for model in models)
    return zoo, list(_files(zoo, None if whole else {model.name for model in models}))


def unpack(archive: Archive, empty_folder: Path) -> Path:
    with tarfile.open(fileobj=io.BytesIO(archive.content)) as content:
        content.extractall(empty_folder, filter="data")
    return empty_folder / archive.zoo_inside


def source_digest(model: Model, folder: Path) -> str:
    """Changes when the model does, so that an edited model is not compared with its past."""
    files = set() if model.loader == "command" else {folder / model.metadata.builder}
    if not model.shared_folder:
        files.update(file for file in _files(folder) if file.suffix == ".py")
    code = {
        str(file.relative_to(folder)): file.read_text(encoding="latin-1")
        for file in files
        if file.is_file()
    }
    return digest([code, model.metadata.params], 16)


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
