"""The source of a model's own classes and functions, for a fault that its operators do not show.

Such a fault may need a custom gradient, a branch, or a piece of Python that dynamo misreads.
A module is rebuilt from its attributes, since its constructor may read the user's files.
"""

import ast
import inspect
import random
import re
import sys
from contextlib import suppress
from functools import cache
from itertools import groupby
from textwrap import dedent, indent
from types import FunctionType, ModuleType
from typing import Any

import torch

from ..model.model_state import is_plain, module_parts
from .drawing import drawn_like
from .spelling import Unwritable, is_everywhere, name_in_torch, spelled

_BARE = """\
def bare(cls):
    made = cls.__new__(cls)
    if isinstance(made, nn.Module):
        nn.Module.__init__(made)
    return made"""
_READS_FILES = re.compile(r"\b(open|load|read_text|read_bytes|from_file)\(|__file__")
_READS_ANNOTATIONS = re.compile(r"custom_op|triton_op|jit|script|singledispatch")
_LISTS = (torch.nn.Sequential, torch.nn.ModuleList)
_LONGEST_DEFINITION = 300
# What reading source raises where there is none, or it nests without end.
UNREADABLE = (Unwritable, OSError, TypeError, SyntaxError, RecursionError)


class Sources:
    def __init__(self, training: bool) -> None:
        self.definitions = {"bare": _BARE}
        self._training = training
        self._values: dict[str, Any] = {}
        self._makers: dict[int, str] = {}

    def maker_of(self, module: torch.nn.Module) -> str | None:
        """Returns code that builds a module like this one, if there can be any."""
        try:
            return self._instance(module)
        except UNREADABLE:
            return None

    def effects_of(self, file: ModuleType | None) -> list[str]:
        """Returns the file's statements that may change torch: calls, patches and decorators."""
        found = []
        for node in _statements_of(file) if file else ():
            targets = getattr(node, "targets", ())
            patches = any(isinstance(one, ast.Attribute | ast.Subscript) for one in targets)
            is_call = isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
            with suppress(*UNREADABLE):
                if isinstance(node, ast.FunctionDef) and node.decorator_list:
                    if node.name == "_":
                        found.append(self._with_its_needs(node, vars(file)))
                    else:
                        self._define(node.name, vars(file))
                        found.append(node.name)
                elif patches or is_call or isinstance(node, ast.For):
                    found.append(self._with_its_needs(node, vars(file)))
        return found

    def spell(self, value: Any) -> str:
        return spelled(value, self.spell_other)

    def spell_other(self, value: Any) -> str:
        if isinstance(value, torch.Tensor):
            if not is_plain(value):
                raise Unwritable
            code = drawn_like(value, "buffer").spelled([*map(str, value.shape)])
            is_parameter = isinstance(value, torch.nn.Parameter)
            return f"nn.Parameter({code}, {value.requires_grad})" if is_parameter else code
        if type(value) is random.Random:
            return f"{self.spell(random.Random)}(0)"
        if not (isinstance(value, type | FunctionType) or inspect.isbuiltin(value)):
            return self._instance(value)
        name, home = value.__name__, sys.modules.get(value.__module__)
        if is_everywhere(value.__module__):
            if getattr(home, name, None) is not value:
                raise Unwritable
            self._add(name, value, f"from {value.__module__} import {name}")
        elif name == "<lambda>":
            nodes = (one for top in _statements_of(home) for one in ast.walk(top))
            line = value.__code__.co_firstlineno  # type: ignore[union-attr]
            found = [one for one in nodes if isinstance(one, ast.Lambda) and one.lineno == line]
            if len(found) != 1:
                raise Unwritable
            return self._with_its_needs(found[0], _scope_of(value))
        elif self._values.get(name) is not value:
            self._define_from(name, value, _definition_of(value), _scope_of(value))
        return name

    def _instance(self, value: Any) -> str:
        if id(value) in self._makers:
            return self._makers[id(value)]
        kind, is_module = type(value), isinstance(value, torch.nn.Module)
        if is_module and value.training == self._training and (code := _as_printed(value)):
            return code
        if not (is_module or (hasattr(value, "__dict__") and not is_everywhere(kind.__module__))):
            raise Unwritable
        lines = [f"made = bare({self.spell(kind)})"]
        parts, buffers = dict(vars(value)), {}
        if is_module:
            buffers = dict(value.named_buffers(recurse=False))
            parts = {name[1:]: part for name, part in module_parts(value)}
            parts |= {"training": value.training} if value.training != self._training else {}
        for name, part in parts.items():
            # If it is needed after all, the script fails in eager, and is not taken.
            with suppress(*UNREADABLE):
                code = f"nn.Buffer({self.spell(part)})" if name in buffers else self.spell(part)
                if isinstance(value, _LISTS) and isinstance(part, torch.nn.Module):
                    lines.append(f"made.append({code})")
                elif name.isidentifier():
                    lines.append(f"made.{name} = {code}")
                else:
                    lines.append(f"setattr(made, {name!r}, {code})")
        for hook in ("forward_pre_hook", "forward_hook") if is_module else ():
            hooks = getattr(value, f"_{hook}s").values()
            lines += [f"made.register_{hook}({self.spell(one)})" for one in hooks]
        lines = [_repeated(line, len([*same])) for line, same in groupby(lines)]
        name = f"make_{kind.__name__.lower()}_{len(self._makers)}"
        self.definitions[name] = f"def {name}():\n" + indent("\n".join(lines), "    ")
        self.definitions[name] += "\n    return made"
        return self._makers.setdefault(id(value), f"{name}()")

    def _define(self, name: str, scope: dict[str, Any]) -> None:
        if self._values.get(name, ...) is (value := scope[name]):
            return
        if isinstance(value, ModuleType):
            if not is_everywhere(value.__name__):
                raise Unwritable
            self._add(
                name, value, f"import {value.__name__}" + f" as {name}" * (value.__name__ != name)
            )
            return
        nodes = _statements_of(sys.modules.get(scope["__name__"]))
        own = next((node for node in nodes if name in _names_bound_by(node)), None)
        if isinstance(own, ast.ImportFrom) and not own.level and is_everywhere(own.module):
            names = [one for one in own.names if (one.asname or one.name) == name]
            self._add(name, value, ast.unparse(ast.ImportFrom(own.module, names, 0)))
            return
        if not isinstance(own, ast.FunctionDef):
            with suppress(*UNREADABLE):
                if (code := self.spell(value)) != name:
                    self._add(name, value, f"{name} = {code}")
                return
        if own is None:
            raise Unwritable
        self._define_from(name, value, own, scope)

    def _define_from(self, name: str, value: Any, node: ast.AST, scope: dict[str, Any]) -> None:
        # It is claimed first, since its source may name it.
        self._add(name, value, "")
        del self.definitions[name]
        try:
            self.definitions[name] = self._with_its_needs(node, scope)
        except UNREADABLE:
            del self._values[name]
            raise

    def _add(self, name: str, value: Any, text: str) -> None:
        if self._values.setdefault(name, value) is not value:
            raise Unwritable
        self.definitions.setdefault(name, text)

    def _with_its_needs(self, node: ast.AST, scope: dict[str, Any]) -> str:
        for one in ast.walk(node):
            if isinstance(one, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(one):
                one.body = one.body[1:] or [ast.Pass()]
            if isinstance(one, ast.FunctionDef):
                _drop_annotations(one)
            if isinstance(one, ast.Import | ast.ImportFrom):
                homes = (
                    [one.module] if isinstance(one, ast.ImportFrom) else [a.name for a in one.names]
                )
                if not all(map(is_everywhere, homes)):
                    raise Unwritable
        text = ast.unparse(node)
        if _READS_FILES.search(text) or text.count("\n") > _LONGEST_DEFINITION:
            raise Unwritable
        names = (one for one in ast.walk(node) if isinstance(one, ast.Name))
        for name in sorted({one.id for one in names if isinstance(one.ctx, ast.Load)} & {*scope}):
            self._define(name, scope)
        return text


def _drop_annotations(function: ast.FunctionDef) -> None:
    """Annotations may name other packages, so they stay only where a decorator reads them."""
    if not any(_READS_ANNOTATIONS.search(ast.unparse(one)) for one in function.decorator_list):
        function.returns = None
        for one in ast.walk(function.args):
            if isinstance(one, ast.arg):
                one.annotation = None


def _repeated(line: str, times: int) -> str:
    return f"for _ in range({times}): {line}" if times > 1 else line


def _as_printed(module: torch.nn.Module) -> str | None:
    """Most of torch's own layers print the very call that makes them."""
    if not name_in_torch(type(module)) or any(True for _ in module.children()):
        return None
    if any(held for name, held in vars(module).items() if name.endswith("hooks")):
        return None
    with suppress(Exception), torch.device("meta"):
        made = eval(code := f"nn.{module}", {"nn": torch.nn})
        forms = [[(t.shape, t.dtype) for t in one.state_dict().values()] for one in (made, module)]
        devices = {one.device.type for one in module.state_dict().values()} - {"cpu"}
        if forms[0] == forms[1]:
            return code + "".join(f".to({one!r})" for one in devices)
    return None


@cache
def _definition_of(value: Any) -> ast.stmt:
    node = ast.parse(dedent(inspect.getsource(value))).body[0]
    if isinstance(node, ast.ClassDef) and issubclass(value, torch.nn.Module):
        node.body = [one for one in node.body if getattr(one, "name", "") != "__init__"]
        node.body = node.body or [ast.Pass()]
    return node


def _scope_of(value: Any) -> dict[str, Any]:
    """Returns the names that its code sees: its file's, and those of the functions around it."""
    scope = dict(vars(sys.modules[value.__module__]))
    for function in vars(value).values() if isinstance(value, type) else [value]:
        if isinstance(function, FunctionType):
            scope |= inspect.getclosurevars(function).nonlocals
    return scope


@cache
def _statements_of(file: ModuleType | None) -> list[ast.stmt]:
    if file is None:
        raise Unwritable
    return ast.parse(inspect.getsource(file)).body


def _names_bound_by(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        return [one.asname or one.name for one in node.names]
    targets = getattr(node, "targets", [node])
    return [getattr(one, "id", None) or getattr(one, "name", "") for one in targets]
