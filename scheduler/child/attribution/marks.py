"""Puts ranges that the profiler sees around modules and generated calls, with no new compile."""

import ast
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch

from .. import private
from ..compiler.generated_code import CompiledGraph, compiled_graphs
from ..compiler.kernel_calls import wrapper_functions
from ..protocol import Part

# The last two go on with a module's path, and KERNEL with a number.
STEP, KERNEL, MODULE, GRAPH = (f"benchfleet {of}#" for of in ("step", "kernel", "module", "graph"))


def marker() -> Any:
    """Returns the class of a mark. One costs a twentieth of what `record_function` does."""
    return private.QUICK_MARK.get()


@contextmanager
def on_modules(modules: Iterable[torch.nn.Module], paths: Mapping[int, str]) -> Iterator[None]:
    """It uses no hooks, since those turn off the fused paths of torch's own transformer layers."""
    private.REPLACED_CALL.need()
    replaced = private.REPLACED_CALL.attribute
    with ExitStack() as undo:
        for module in modules:
            if not isinstance(module, torch.jit.ScriptModule):
                marked = _within(MODULE + paths[id(module)], private.CALL.of(module))
                vars(module)[replaced] = marked
                undo.callback(vars(module).pop, replaced)
        yield


def _within(name: str, call: Callable[..., Any]) -> Callable[..., Any]:
    mark = marker()

    def marked(*args: Any, **kwargs: Any) -> Any:
        with mark(name):
            return call(*args, **kwargs)

    return marked


@contextmanager
def on_kernels(paths: Mapping[int, str]) -> Iterator[list[Part]]:
    """Gives the part for each kernel's number. Its modules' paths start at its graph's module."""
    mark, call = marker(), private.CALL.get().__name__

    def graph_mark() -> Any:
        """After a graph break, one graph may serve many modules: the caller tells which."""
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_code.co_name != call:
            frame = frame.f_back
        return mark(GRAPH + paths.get(id(frame and frame.f_locals.get("self")), ""))

    parts: list[Part] = []
    with ExitStack() as undo:
        for compiled in compiled_graphs():
            for module in _loaded_from(compiled.path):
                vars(module).update(_mark=mark, _graph_mark=graph_mark)
                for name, code in _marked_code(compiled, len(parts)).items():
                    runner = getattr(module, "Runner", None)
                    function = getattr(runner, name, None) or getattr(module, name)
                    undo.callback(setattr, function, "__code__", function.__code__)
                    function.__code__ = code
            graph = compiled.graph
            parts += [
                Part("kernel" if one.generated else "library", graph.step_pass, (*one.sources,))
                for one in graph.kernels
            ]
        yield parts


def _loaded_from(path: str) -> list[Any]:
    return [module for module in private.LOADED_CODE.get() if module.__file__ == path]


@cache
def _marked_code(compiled: CompiledGraph, first_number: int) -> dict[str, CodeType]:
    numbers = {line: number for number, line in enumerate(compiled.call_lines, first_number)}

    class Marking(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> Any:
            if isinstance(node, ast.Assign | ast.Expr) and node.lineno in numbers:
                return _with(f"_mark('{KERNEL}{numbers[node.lineno]}')", [node])
            return self.generic_visit(node)

    functions = wrapper_functions(ast.parse(Path(compiled.path).read_text()))
    for function in functions:
        function.body = [_with("_graph_mark()", Marking().visit(function).body)]
    tree = ast.fix_missing_locations(ast.Module([*functions], []))
    constants = compile(tree, compiled.path, "exec").co_consts
    return {code.co_name: code for code in constants if isinstance(code, CodeType)}


def _with(manager: str, body: list[ast.stmt]) -> ast.stmt:
    return ast.With([ast.withitem(ast.parse(manager, mode="eval").body)], body)
