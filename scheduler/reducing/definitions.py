"""The user's source in a script: the definitions that it needs, less any erased statements."""

import ast
import re
from collections.abc import Collection, Iterator, Mapping
from copy import copy
from difflib import SequenceMatcher
from typing import TypeGuard

_WORD = re.compile(r"(?<![\w.])[A-Za-z_]\w*")
_IS_BASELINE = ast.parse("sys.argv[1] == 'baseline'", mode="eval").body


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


def for_each_arm(old: str, new: str) -> str:
    """Returns code that acts as either arm's, in which what they share stands once."""
    if old == new:
        return old
    merged = _merged(ast.parse(old).body, ast.parse(new).body)
    return ast.unparse(ast.Module(merged, []))


def _merged(old: list[ast.stmt], new: list[ast.stmt]) -> list[ast.stmt]:
    merged: list[ast.stmt] = []
    matcher = SequenceMatcher(None, [*map(_head, old)], [*map(_head, new)], autojunk=False)
    for tag, a, a_end, b, b_end in matcher.get_opcodes():
        if tag != "equal":
            merged.append(ast.If(_IS_BASELINE, old[a:a_end] or [ast.Pass()], new[b:b_end]))
            continue
        for one, other in zip(old[a:a_end], new[b:b_end], strict=True):
            if _is_untimed(one) and _is_untimed(other):
                one.body = _merged(one.body, other.body)
            merged.append(one)
    return merged


def _is_untimed(node: ast.stmt) -> TypeGuard[ast.ClassDef | ast.FunctionDef]:
    """Classes and builders run before the timed steps, so a test of the arm there is free."""
    builds = isinstance(node, ast.FunctionDef) and node.name.startswith(("make_", "__init__"))
    return builds or isinstance(node, ast.ClassDef)


def _head(node: ast.stmt) -> str:
    """Two statements can be merged if this much of them is the same."""
    if _is_untimed(node):
        node = copy(node)
        node.body = []
    return ast.dump(node)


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
