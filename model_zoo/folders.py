"""Where models' folders are."""

from pathlib import Path

from schemas.model import Model

PACKAGE = Path(__file__).parent
BUILT_IN_MODELS = PACKAGE / "models"
BUILT_IN_JOBS = PACKAGE / "jobs"
METADATA_FILE = "metadata.yaml"
CHECKOUT_PACKAGE = "torchbenchmark"


def checkout_around(folder: Path) -> Path | None:
    """The TorchBench checkout that a model's folder is in, if it is in one."""
    if not (folder / "__init__.py").is_file():
        return None
    package = folder.resolve().parent.parent
    return package.parent if package.name == CHECKOUT_PACKAGE else None


def is_model_folder(folder: Path) -> bool:
    ours = (folder / METADATA_FILE).is_file() or (folder / "model.py").is_file()
    return ours or checkout_around(folder) is not None


def model_folders(zoo: Path) -> list[Path]:
    """A zoo's model folders. A lone model folder counts as a zoo of one."""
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
