"""Says how to put right a module or a file that a model cannot find as it loads."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import ADVICE
from ..protocol import LAYOUTS, Code


@contextmanager
def on_what_is_missing(code: Code) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        vars(error).setdefault(ADVICE, _for_module(code, (error.name or "").partition(".")[0]))
        raise
    except FileNotFoundError as error:
        vars(error).setdefault(ADVICE, _for_file(code, error.filename))
        raise


def _for_module(code: Code, package: str) -> str | None:
    if not package or package in sys.modules:
        return None
    places = (above / layout for above in _upwards(code) for layout in LAYOUTS)
    holding = (
        one for one in places if any(map(Path.exists, (one / package, one / f"{package}.py")))
    )
    found = next(holding, None)
    if code.loader != "hooks":
        return f"Install it, or put {found or 'its folder'} on PYTHONPATH"
    if found:
        return f"Add `import_path: [{_from_model(found, code)}]` to the model's metadata.yaml"
    return "Install it, or name its folder under `import_path` in the model's metadata.yaml"


def _for_file(code: Code, name: object) -> str | None:
    path = Path(name) if isinstance(name, str | os.PathLike) else None
    if path and path.is_absolute() and not path.is_relative_to(Path.cwd()):
        return None
    if code.loader != "hooks":
        return f"Relative paths start in {Path.cwd()}"
    inner = path and os.path.relpath(path)
    if found := next((one for one in _upwards(code) if inner and (one / inner).exists()), None):
        return f"Add `working_folder: {_from_model(found, code)}` to the model's metadata.yaml"
    return f"Relative paths start in {Path.cwd()}; `working_folder` in metadata.yaml names another"


def _upwards(code: Code) -> list[Path]:
    folder = Path(code.folder).resolve()
    return [folder, *folder.parents][:-1]


def _from_model(place: Path, code: Code) -> str:
    return os.path.relpath(place, Path(code.folder).resolve())
