"""Where models' folders are."""

from collections.abc import Collection, Iterator
from itertools import takewhile
from pathlib import Path

from benchfleet.schemas.case import Model

PACKAGE = Path(__file__).parent
BUILT_IN_MODELS = PACKAGE / "models"
BUILT_IN_JOBS = PACKAGE / "jobs"
METADATA_FILE = "metadata.yaml"
CHECKOUT_PACKAGE = "torchbenchmark"
# Beside a checkout's `models`.
CANARIES = "canary_models"


def checkout_around(folder: Path) -> Path | None:
    """Returns the TorchBench checkout that a model's folder is in, if it is in one."""
    if not (folder / "__init__.py").is_file():
        return None
    package = folder.resolve().parent.parent
    return package.parent if package.name == CHECKOUT_PACKAGE else None


def is_model_folder(folder: Path) -> bool:
    ours = (folder / METADATA_FILE).is_file() or (folder / "model.py").is_file()
    return ours or checkout_around(folder) is not None


def package_around(folder: Path) -> Path | None:
    """Returns the outermost Python package that the folder is, or is part of."""
    packages = takewhile(lambda one: (one / "__init__.py").is_file(), [folder, *folder.parents])
    return min(packages, key=lambda one: len(one.parts), default=None)


def model_folders(zoo: Path) -> list[Path]:
    """Returns a zoo's model folders. A lone model folder counts as a zoo of one."""
    if is_model_folder(zoo):
        return [zoo]
    visible = (entry for entry in zoo.iterdir() if not entry.name.startswith((".", "_")))
    return sorted(filter(is_model_folder, visible))


def folder_of(model: Model, zoo: Path | None = None) -> Path:
    """`zoo` says where the model's zoo is on this machine, if not where the plan has it."""
    if model.zoo is None:
        return (
            PACKAGE / model.shared_folder if model.shared_folder else BUILT_IN_MODELS / model.name
        )
    root = zoo or Path(model.zoo)
    if model.shared_folder:
        return root / model.shared_folder
    return root if is_model_folder(root) else root / model.name


def files_in(
    folder: Path, models: Collection[str] | None = None, above: tuple[Path, ...] = ()
) -> Iterator[Path]:
    """Given `models`, it leaves out a zoo's other models. It follows links, unless they loop."""
    if folder.resolve() in above:
        return
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith((".", "__pycache__")):
            continue
        if entry.is_file():
            yield entry
        elif (entry / "pyvenv.cfg").exists():
            continue
        elif entry.is_dir() and not _is_unselected_model(entry, models):
            yield from files_in(entry, None, (*above, folder.resolve()))


def _is_unselected_model(folder: Path, models: Collection[str] | None) -> bool:
    in_a_zoo = not is_model_folder(folder.parent)
    return models is not None and in_a_zoo and is_model_folder(folder) and folder.name not in models
