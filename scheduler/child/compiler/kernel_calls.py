"""The calls in inductor's code, and which module and operator each came from."""

import ast
import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ....schemas.evidence import Kernel, Source

_NO_WORK = ("NopKernel", "MultiOutput", "ConcatKernel", "AssertScalar")
_LIBRARIES = ("extern_kernels.", "torch.ops.", "aten.", "_quantized.", "inductor_ops.")
_COUNTED_NAMES = re.compile(r"\b(cpp|triton)_\w+|\b(buf|arg|primals_|tangents_)[\d_]+")


def wrapper_functions(tree: ast.Module) -> list[ast.FunctionDef]:
    """Finds the functions that call kernels: the graph's own, its partitions' and its branches'."""
    classes = [node.body for node in tree.body if isinstance(node, ast.ClassDef)]
    found = (node for body in (tree.body, *classes) for node in body)
    others = ("get_args", "benchmark_compiled_module")
    return [one for one in found if isinstance(one, ast.FunctionDef) and one.name not in others]


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


@dataclass
class _WrapperCall:
    """`definition` is a generated kernel's, and `nodes` are the scheduler's that it carries out."""

    statement: ast.stmt
    name: str
    definition: ast.stmt | None
    buffers: list[str]
    nodes: list[Any]


def kernels_in(code: str, text: list[str], lowering: Any) -> tuple[list[Kernel], list[int]]:
    calls = [*_working_calls(ast.parse(code), text)]
    _give_out_nodes(calls, lowering.scheduler)
    kernels = []
    for call in calls:
        sources = sorted({source for node in call.nodes for source in _sources(node)})
        shown = call.definition or call.statement
        first, last = shown.lineno, shown.end_lineno or 0
        digest = digest_of(_COUNTED_NAMES.sub("", "".join(text[first - 1 : last])))
        name, generated = call.name, bool(call.definition)
        kernels.append(Kernel(name, generated, sources or [("", name)], (first, last), digest))
    return kernels, [call.statement.lineno for call in calls]


def _working_calls(tree: ast.Module, text: list[str]) -> Iterator[_WrapperCall]:
    definitions = {
        node.targets[0].id: node
        for node in tree.body
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
        if text[node.lineno - 1].partition(" = ")[2].startswith("async_compile.")
    }
    reuses = {
        node.targets[0].id: name.id
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
        for name in _names_in(node.value)
        if name.id.startswith("buf") and text[node.lineno - 1].endswith("# reuse")
    }
    for statement, callee in _calls(tree):
        definition = definitions.get(name := callee.removesuffix(".run"))
        if definition or callee.startswith(_LIBRARIES) or callee.endswith(".copy_"):
            buffers = [name.id for name in _names_in(statement)]
            # One that a kernel writes and then overwrites is named only by its successor.
            for one in buffers:
                buffers += [reuses[one]] if one in reuses else []
            name = "aten.copy_" if name.endswith(".copy_") else name
            yield _WrapperCall(statement, name, definition, buffers, [])


def _give_out_nodes(calls: list[_WrapperCall], scheduler: Any) -> None:
    """The first call that names a buffer is the one that fills it."""
    producers = {buffer: node for node in scheduler.nodes for buffer in node.get_buffer_names()}
    places: dict[Any, int] = {}
    for place, call in enumerate(calls):
        for node in filter(None, map(producers.get, call.buffers)):
            if node not in places:
                places[node] = place
                call.nodes.append(node)
    # A write in place fills no buffer of its own. It is called between its neighbours.
    working = [node for node in scheduler.nodes if any(_sources(node))]
    first = 0
    for k, node in enumerate(working):
        if node in places:
            first = places[node]
            continue
        last = next((places[one] for one in working[k:] if one in places), len(calls))
        written = {scheduler.mutation_real_name.get(name) for name in node.get_buffer_names()}
        writers = [
            call
            for call in calls[first : last + 1]
            if written.intersection(call.buffers) and bool(call.definition) != node.is_extern()
        ]
        if writers:
            min(writers, key=lambda call: bool(call.nodes)).nodes.append(node)


def _names_in(node: ast.AST) -> Iterator[ast.Name]:
    return (inner for inner in ast.walk(node) if isinstance(inner, ast.Name))


def _calls(tree: ast.Module) -> Iterator[tuple[ast.stmt, str]]:
    nodes = (node for function in wrapper_functions(tree) for node in ast.walk(function))
    statements = (node for node in nodes if isinstance(node, ast.Assign | ast.Expr))
    for statement in sorted(statements, key=lambda node: node.lineno):
        if isinstance(statement.value, ast.Call):
            yield statement, ast.unparse(statement.value.func)


def _sources(scheduled: Any) -> Iterator[Source]:
    for part in scheduled.get_nodes():
        if type(part.node).__name__ in _NO_WORK:
            continue
        # A library call's other origins are the views and copies that feed it.
        own = part.is_extern() and part.node.origin_node
        for origin in [own] if own else part.node.origins:
            operator = origin.meta.get("original_aten") or origin.target
            if origin.op == "call_function" and not getattr(operator, "is_view", False):
                name = getattr(operator, "overloadpacket", None) or operator.__name__
                yield _module_of(origin), str(name)


def _module_of(node: Any) -> str:
    """Reads a module's path from an expression such as `getattr(L['self'].blocks, '3').mlp`."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    words = re.findall(r"\w+", [*stack.values()][-1][0]) if stack else []
    return ".".join([word for word in words if word not in ("getattr", "_modules")][2:])
