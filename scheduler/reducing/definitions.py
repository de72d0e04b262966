"""The user's source in a script: the definitions that it needs, less any erased statements."""

import ast
import re
from collections.abc import Collection, Iterator, Mapping

_WORD = re.compile(r"(?<![\w.])[A-Za-z_]\w*")


def needed(
    definitions: Mapping[str, str], erased: Collection[tuple[str, int]], code: str
) -> dict[str, str]:
    """Returns those that the code names, directly or not, in an order in which they can run."""
    found: dict[str, str] = {}
    waiting = _WORD.findall(code)
    while waiting:
        if (name := waiting.pop()) in definitions and name not in found:
            found[name] = _without(definitions[name], {k for one, k in erased if one == name})
            waiting += _WORD.findall(found[name])
    return {name: found[name] for name in definitions if name in found}


def erasable(text: str) -> list[int]:
    """Numbers the statements in a definition that something might still work without."""
    statements = enumerate(_inner_statements(ast.parse(text)))
    return [
        number
        for number, one in statements
        if not (isinstance(one, ast.Return | ast.Pass) or ast.unparse(one).startswith("made = "))
        if not (isinstance(one, ast.FunctionDef) and one.name in ("forward", "backward"))
    ]


def _inner_statements(tree: ast.Module) -> Iterator[ast.stmt]:
    found = (one for one in ast.walk(tree) if isinstance(one, ast.stmt) and one not in tree.body)
    return iter(sorted(found, key=lambda one: one.lineno))


def _without(text: str, numbers: set[int]) -> str:
    if not numbers:
        return text
    tree = ast.parse(text)
    gone = [one for number, one in enumerate(_inner_statements(tree)) if number in numbers]
    for node in [*ast.walk(tree)]:
        for part in ("body", "orelse", "finalbody"):
            if (body := getattr(node, part, None)) and isinstance(body, list):
                left = [one for one in body if one not in gone]
                setattr(node, part, left or ([] if part == "orelse" else [ast.Pass()]))
    return ast.unparse(tree)
