"""Carries a user's zoo to nodes that share no disk with the driver."""

import os
from collections.abc import Callable, Iterator, Sequence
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
    if _size(files) > MAX_BYTES:
        largest = max(files, key=lambda file: file.stat().st_size)
        raise UserError(
            f"{zoo} is too large to send to the cluster (limit {MAX_BYTES >> 20} MiB; the "
            f"largest file is {largest}). Keep weights and data where the nodes can read them"
        )
    return ZooCopy(_contents(files, root.parent), str(folder.relative_to(root.parent)))


def pack_tree(top: Path, warn: Callable[[str], None]) -> ZooCopy:
    """Packs a checkout's files, and what it links to, smallest first, while there is room."""
    files, links = list[Path](), list[Path]()
    for place, folders, names in os.walk(top):
        folders[:] = (one for one in folders if one not in (".git", "__pycache__"))
        for entry in (Path(place, name) for name in (*folders, *names)):
            if entry.is_symlink():
                links.append(entry)
            elif entry.is_file():
                files.append(entry)
    if (room := MAX_BYTES - _size(files)) < 0:
        raise UserError(f"the repository is over {MAX_BYTES >> 20} MiB, too large to send to nodes")
    kept = {str(link.relative_to(top.parent)): str(link.readlink()) for link in links}
    outside = {
        link: [*_while_within(link, room)] for link in links if link.readlink().is_absolute()
    }
    for link in sorted(outside, key=lambda link: _size(outside[link])):
        if (link / "pyvenv.cfg").exists():
            continue
        if (size := _size(outside[link])) > room:
            warn(f"{link.readlink()} is too large to send, so each node needs it at that path")
            continue
        files, room = files + outside[link], room - size
        del kept[str(link.relative_to(top.parent))]
    return ZooCopy(_contents(files, top.parent), top.name, kept)


def _while_within(entry: Path, room: int) -> Iterator[Path]:
    """It stops once it is past the room, since a data set may have millions of files."""
    is_folder = entry.is_dir() and not (entry / "pyvenv.cfg").exists()
    for file in files_in(entry) if is_folder else filter(Path.is_file, [entry]):
        yield file
        if (room := room - file.stat().st_size) < 0:
            return


def _size(files: Sequence[Path]) -> int:
    return sum(file.stat().st_size for file in files)


def _contents(files: Sequence[Path], start: Path) -> dict[str, tuple[bytes, int]]:
    try:
        return {
            str(file.relative_to(start)): (file.read_bytes(), file.stat().st_mode & 0o755)
            for file in files
        }
    except OSError as error:
        raise UserError(f"a file cannot be sent to the cluster: {error}") from error


def _needed(zoo: Path, models: Sequence[Model]) -> tuple[Path, list[Path]]:
    if checkout := checkout_around(folder_of(models[0])):
        # Its models import each other, and the helpers at its top.
        packages = filter(Path.is_dir, (checkout / CHECKOUT_PACKAGE, checkout / "utils"))
        return checkout, [file for package in packages for file in files_in(package)]
    if all(model.loader == "module_class" for model in models):
        package = package_around(zoo)
        return (package, [*files_in(package)]) if package else (zoo, sorted(zoo.glob("*.py")))
    whole = any(model.shared_folder for model in models)
    files = {*files_in(zoo, None if whole else {model.name for model in models})}
    places = {zoo}
    for model in models:
        metadata = model.metadata
        named = [*map(Path, (metadata.working_folder, *metadata.import_path))]
        named += [Path(metadata.builder).parent] * (model.loader == "script")
        # An absolute path is taken to be the same on every node.
        places |= {
            (folder_of(model, zoo) / one).resolve() for one in named if not one.is_absolute()
        }
    for place in (one for one in places if one.is_dir() and not one.is_relative_to(zoo)):
        files.update(files_in(place))
    return Path(os.path.commonpath([*places])), sorted(files)


def unpack(copy: ZooCopy, empty_folder: Path) -> Path:
    (empty_folder / copy.zoo_inside).mkdir(parents=True)
    for name, (content, mode) in copy.files.items():
        (file := empty_folder / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        file.chmod(mode | 0o600)
    for name, target in copy.links.items():
        (link := empty_folder / name).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(target)
    return empty_folder / copy.zoo_inside
