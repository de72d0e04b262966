"""Finds models and suites, and reads their YAML. Never imports a model's code."""

from collections.abc import Callable, Iterable
from pathlib import Path

from schemas.errors import UserError, did_you_mean
from schemas.metadata import Metadata
from schemas.plan import Model
from schemas.suite import Suite
from schemas.validation import Problem, check_file

BUILT_IN_MODELS = Path(__file__).parent / "models"
BUILT_IN_SUITES = Path(__file__).parent / "suites"
METADATA_FILE = "metadata.yaml"

Warn = Callable[[str], None]


def is_model_folder(folder: Path) -> bool:
    return (folder / "model.py").is_file() or (folder / METADATA_FILE).is_file()


def model_folders(zoo: Path) -> list[Path]:
    """A zoo's model folders. A lone model folder counts as a zoo of one."""
    if is_model_folder(zoo):
        return [zoo]
    visible = (entry for entry in zoo.iterdir() if not entry.name.startswith((".", "_")))
    return sorted(filter(is_model_folder, visible))


def folder_of(model: Model) -> Path:
    return folder_in(model.zoo, model.name)


def folder_in(zoo: str | None, name: str) -> Path:
    root = BUILT_IN_MODELS if zoo is None else Path(zoo)
    return root if is_model_folder(root) else root / name


def find_models(zoos: Iterable[str], warn: Warn) -> dict[str, str | None]:
    """Each model's name and zoo, which is None if built in. A later zoo shadows an earlier."""
    found: dict[str, str | None] = dict.fromkeys(f.name for f in model_folders(BUILT_IN_MODELS))
    for zoo in zoos:
        if not Path(zoo).is_dir():
            raise UserError(f"--zoo {zoo}: no such folder")
        folders = model_folders(Path(zoo).resolve())
        if not folders:
            raise UserError(f"--zoo {zoo}: no folder in it has a model.py or a {METADATA_FILE}")
        for folder in folders:
            if found.get(folder.name) not in (None, zoo):
                warn(f"{folder.name} in {zoo} shadows the one in {found[folder.name]}")
            found[folder.name] = zoo
    return dict(sorted(found.items()))


def read_model(name: str, zoo: str | None, warn: Warn) -> Model:
    """Unusable metadata is recorded, not raised, so that the other models still run."""
    path = folder_in(zoo, name) / METADATA_FILE
    if not path.exists():
        if (misnamed := path.with_suffix(".yml")).exists():
            warn(f"{misnamed} is ignored: the file must be called {METADATA_FILE}")
        return Model(name=name, zoo=zoo)
    checked = check_file(path, Metadata)
    if checked.value is None:
        return Model(name=name, zoo=zoo, problem="; ".join(map(str, checked.problems)))
    _warn_of(checked.problems, warn)
    return Model(name=name, zoo=zoo, metadata=checked.value)


def built_in_suites() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUILT_IN_SUITES.glob("*.yaml"))}


def read_suite(name_or_file: str, warn: Warn) -> Suite:
    suites = built_in_suites()
    path = suites.get(name_or_file, Path(name_or_file))
    if not path.is_file():
        hint = did_you_mean(name_or_file, suites) or f"; built in: {', '.join(suites)}"
        raise UserError(f"--suite {name_or_file}: no such suite or file{hint}")
    checked = check_file(path, Suite)
    if checked.value is None:
        raise UserError("\n".join(map(str, checked.problems)))
    _warn_of(checked.problems, warn)
    return checked.value


def _warn_of(problems: list[Problem], warn: Warn) -> None:
    for problem in problems:
        ignored = "rule" if problem.key.startswith("not_implemented[") else "key"
        warn(f"{problem} (the {ignored} is ignored)")
