"""Carries a user's zoo to nodes that share no disk with the driver."""

from collections.abc import Sequence
from pathlib import Path

from benchfleet.model_zoo.folders import (
    CHECKOUT_PACKAGE,
    checkout_around,
    files_in,
    folder_of,
    package_around,
)
from benchfleet.scheduler.worker.messages import ZooCopy
from benchfleet.schemas.case import Model
from benchfleet.schemas.errors import UserError

MAX_BYTES = 512 << 20


def pack(zoo: str, models: Sequence[Model]) -> ZooCopy:
    """Packs these models, and whatever else in or around their zoo they might share."""
    folder = Path(zoo).resolve()
    root, files = _needed(folder, models)
    if sum(file.stat().st_size for file in files) > MAX_BYTES:
        largest = max(files, key=lambda file: file.stat().st_size)
        raise UserError(
            f"{zoo} is too large to send to the cluster (limit {MAX_BYTES >> 20} MiB; the "
            f"largest file is {largest}). Keep weights and data where the nodes can read them"
        )
    try:
        contents = {
            str(file.relative_to(root.parent)): (file.read_bytes(), file.stat().st_mode & 0o755)
            for file in files
        }
    except OSError as error:
        raise UserError(f"{zoo} cannot be sent to the cluster: {error}") from error
    return ZooCopy(contents, str(folder.relative_to(root.parent)))


def _needed(zoo: Path, models: Sequence[Model]) -> tuple[Path, list[Path]]:
    if checkout := checkout_around(folder_of(models[0])):
        # Its models import each other, and the helpers at its top.
        packages = filter(Path.is_dir, (checkout / CHECKOUT_PACKAGE, checkout / "utils"))
        return checkout, [file for package in packages for file in files_in(package)]
    if all(model.loader == "module_class" for model in models):
        package = package_around(zoo)
        return (package, [*files_in(package)]) if package else (zoo, sorted(zoo.glob("*.py")))
    whole = any(model.shared_folder for model in models)
    return zoo, list(files_in(zoo, None if whole else {model.name for model in models}))


def unpack(copy: ZooCopy, empty_folder: Path) -> Path:
    (empty_folder / copy.zoo_inside).mkdir(parents=True)
    for name, (content, mode) in copy.files.items():
        (file := empty_folder / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        file.chmod(mode | 0o600)
    return empty_folder / copy.zoo_inside
