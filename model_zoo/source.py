"""A model's identity, from its code, so that an edited model is not compared with its past."""

import ast
import hashlib
import os
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from benchfleet.model_zoo.folders import files_in
from benchfleet.schemas.base import digest
from benchfleet.schemas.case import Model


def code_files(model: Model, folder: Path, imported: Iterable[str]) -> list[Path]:
    """Returns the model's own files, and those that it imported."""
    named = (*_own_files(model, folder), *map(folder.joinpath, imported))
    return sorted(file for file in {file.resolve() for file in named} if file.is_file())


def code_digest(model: Model, files: Iterable[Path]) -> str:
    """Hashes what the files do, so comments and layout do not count."""
    code = [(file.name, file_digest(file)) for file in files]
    return digest([sorted(code), model.metadata.params], 16)


def named_files(in_zoo: list[Path], outside: list[Path]) -> dict[str, Path]:
    """Gives each file a name that is the same in every checkout.

    That is its path from the folder that holds all of the zoo's, or from the top of its package.
    """
    common = os.path.commonpath([file.parent for file in in_zoo] or [Path("/")])

    def top(file: Path) -> Path:
        return next(
            (one for one in file.parents if not (one / "__init__.py").is_file()), file.parent
        )

    named = {str(file.relative_to(top(file))): file for file in outside}
    return named | {str(file.relative_to(common)): file for file in in_zoo}


def text_digest(model: Model, folder: Path) -> str:
    """Hashes the model's own text. Stored rows are paired by this, so it must not change."""
    text = {
        str(file.relative_to(folder)): file.read_text(encoding="latin-1")
        for file in _own_files(model, folder)
        if file.is_file()
    }
    return digest([text, model.metadata.params], 16)


def _own_files(model: Model, folder: Path) -> set[Path]:
    files = set() if model.loader == "command" else {folder / model.metadata.builder}
    if not model.shared_folder or model.loader == "torchbench":
        files.update(file for file in files_in(folder) if file.suffix == ".py")
    return files


def file_digest(file: Path) -> str:
    if file.suffix not in (".so", ".pyc"):
        return _meaning(file.read_bytes())
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()[:16]


@lru_cache(4096)
def _meaning(source: bytes) -> str:
    try:
        return digest(_outline(ast.parse(source)), 16)
    except (SyntaxError, ValueError, RecursionError):
        # It may be for a newer Python than the worker's, so only its text can speak for it.
        return digest(source.hex(), 16)


def _outline(node: object) -> object:
    """Unlike `ast.dump`, this is the same under every Python, since it leaves out empty fields."""
    if isinstance(node, list):
        return [_outline(item) for item in node if not _is_docstring(item)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.AST):
        parts = ((name, _outline(value)) for name, value in ast.iter_fields(node))
        return [type(node).__name__, {name: part for name, part in parts if part}]
    return node


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
