"""Models that need no folder: `hf:`, `timm:`, `torchvision:`, `path:` and `script:`."""

import os
import re
import shlex
from pathlib import Path
from typing import Any

from benchfleet.schemas.case import Model
from benchfleet.schemas.errors import UserError
from benchfleet.schemas.masking import mask
from benchfleet.schemas.metadata import Metadata
from benchfleet.schemas.text import printable

_PACKAGES = {"hf": "transformers", "timm": "timm", "torchvision": "torchvision"}


def model_called(name: str) -> Model | None:
    library, _, target = name.partition(":")
    if library in ("path", "class") and target:
        return _module_class(name)
    if library == "script":
        return _script(target)
    if library not in _PACKAGES or not target:
        return None
    # The case process runs elsewhere, so a relative folder would be taken for a hub's id.
    is_folder = library == "hf" and Path(target).expanduser().is_dir()
    metadata = Metadata(
        builder=f"from_{_PACKAGES[library]}.py",
        requires=(_PACKAGES[library],),
        params={"name": str(Path(target).expanduser().absolute()) if is_folder else target},
    )
    return Model(name=name, shared_folder=Path(__file__).parent.name, metadata=metadata)


def _module_class(name: str) -> Model:
    parts = dict(re.findall(r"(?:^|,)(path|class):(.+?)(?=,(?:path|class):|$)", name))
    if len(parts) != 2:
        raise UserError(f"'{name}' should have the form path:FILE,class:NAME")
    file = Path(parts["path"]).expanduser()
    if not file.is_file() or file.suffix != ".py":
        raise UserError(f"'{name}': {file} is not a Python file")
    return Model(
        name=parts["class"],
        zoo=str(file.parent),
        shared_folder=".",
        loader="module_class",
        metadata=Metadata(builder=file.name, params={"class": parts["class"]}),
    )


def _script(line: str) -> Model:
    try:
        name, *arguments = shlex.split(line) or [""]
    except ValueError as error:
        raise UserError(f"script:{line}: {error}") from None
    file = Path(name).expanduser()
    if not file.is_file() or file.suffix != ".py":
        raise UserError(f"'{name}' is no Python file here: give 'script:FILE.py ARGS', in quotes")
    params: Any = {"arguments": shlex.join(arguments), "module": ""}
    return Model(
        name=printable(mask(f"script:{shlex.join([name, *arguments])}")),
        zoo=".",
        shared_folder=".",
        loader="script",
        metadata=Metadata(builder=os.path.relpath(file), params=params),
    )
