"""Which large libraries a model is sure to import, so that they can be imported ahead of it."""

import ast
import re
from pathlib import Path

from benchfleet.schemas.case import Model

LARGE = ("diffusers", "timm", "torchvision", "transformers")
# Code that does one of these may do it in order to change what an import does.
_PREPARES_IMPORTS = re.compile(rb"environ|putenv|dotenv|sys\.(path|modules)")


def large_libraries(model: Model, folder: Path) -> tuple[str, ...]:
    """Finds those that the model's file imports before it runs any code of its own."""
    if model.loader not in ("hooks", "module_class") or model.metadata.workload == "job":
        return ()
    try:
        source = (folder / model.metadata.builder).read_bytes()
        statements = ast.parse(source).body
    except (OSError, SyntaxError, ValueError, RecursionError):
        return ()
    is_in_a_package = model.loader == "module_class" and (folder / "__init__.py").exists()
    if is_in_a_package or _PREPARES_IMPORTS.search(source):
        return ()
    found = []
    for statement in statements:
        if (packages := _imported_by(statement)) is None:
            break
        # A file of the user's may set things up first, or may stand in for the library.
        if any(_is_the_users(name, folder) for name in packages):
            break
        found += [name for name in packages if name in LARGE]
    return tuple(sorted({*found}))


def _imported_by(statement: ast.stmt) -> list[str] | None:
    """Returns None for a statement that does anything but import other packages."""
    if isinstance(statement, ast.Import):
        return [alias.name.partition(".")[0] for alias in statement.names]
    if isinstance(statement, ast.ImportFrom) and not statement.level:
        return [(statement.module or "").partition(".")[0]]
    is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return [] if is_docstring else None


def _is_the_users(package: str, folder: Path) -> bool:
    places = (folder, folder.parent)
    return any((place / name).exists() for place in places for name in (package, f"{package}.py"))
