"""Keeps the code that inductor generates, with its kernels."""

import os
import pickle
import re
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....schemas.evidence import GeneratedGraph, Pass
from .. import private
from .kernel_calls import digest_of, kernels_in

# Remarks, and the paths of this process's own folders.
_NOT_CODE = re.compile(r"^\s*# .*\n|(?<=[\"'])/\S*/", re.MULTILINE)

# As inductor hands them over: the code, and its lowering, which a cache hit does not have.
_handed_over: list[tuple[str, Any]] = []
_packages: list[str] = []


@dataclass(frozen=True, eq=False)
class CompiledGraph:
    """`call_lines` has the line of each kernel's call, and `path` the file that was loaded."""

    graph: GeneratedGraph
    call_lines: list[int]
    path: str


_compiled: list[CompiledGraph] = []


def keep() -> None:
    """It only holds on to each graph, since it is called within the cold start."""
    current = private.CURRENT_LOWERING
    if current.exists() and private.CODE_FILE.exists() and private.IS_BACKWARD.exists():
        private.HAND_OVER_CODE.set_if_there(lambda code: _handed_over.append((code, current.get())))


def keep_package(path: str) -> None:
    """AOTInductor hands nothing over, but its package holds the code."""
    _packages.append(path)


def compiled_graphs() -> list[CompiledGraph]:
    """Call it soon after a compile, since a lowering holds much memory."""
    for code, lowering in _handed_over:
        # It lies in inductor's cache, so whoever gets the code from there gets this too.
        note = Path(os.environ["TORCHINDUCTOR_CACHE_DIR"], f"{digest_of(code)}.kernels")
        if getattr(lowering, private.CODE_FILE.attribute, None):
            note.write_bytes(pickle.dumps(_describe(code, lowering)))
        if note.exists():
            _compiled.append(pickle.loads(note.read_bytes()))
    _compiled.extend(map(_from_package, _packages))
    _handed_over.clear()
    _packages.clear()
    return _compiled


def code_hash() -> str | None:
    graphs = compiled_graphs()
    return digest_of("".join(one.graph.code for one in graphs)) if graphs else None


def _from_package(path: str) -> CompiledGraph:
    with zipfile.ZipFile(path) as package:
        names = [name for name in package.namelist() if name.endswith(".cpp")]
        code = b"".join(map(package.read, sorted(names, key=lambda name: Path(name).suffixes)))
    # Its remarks have the compiler's command line, with this process's own folders.
    plain = _NOT_CODE.sub("", re.sub(r"(?m)^\s*//.*\n", "", code.decode()))
    return CompiledGraph(GeneratedGraph(plain, "forward", []), [], path)


def _describe(code: str, lowering: Any) -> CompiledGraph:
    # Each remark leaves its line behind, so that the numbers are still those of the loaded file.
    plain = _NOT_CODE.sub(lambda found: "\n" * found[0].count("\n"), code)
    step_pass: Pass = "backward" if private.IS_BACKWARD.of(lowering) else "forward"
    try:
        kernels, call_lines = kernels_in(code, plain.split("\n"), lowering)
    except Exception as error:
        # All of this is torch's private code, and a row is true without it.
        print(f"benchfleet: a graph's kernels could not be listed: {error!r}", file=sys.stderr)
        kernels, call_lines = [], []
    graph = GeneratedGraph(plain, step_pass, kernels)
    return CompiledGraph(graph, call_lines, private.CODE_FILE.of(lowering))
