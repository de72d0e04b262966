"""Gathers what is stored beside a row. Each file is named after its content, and so kept once."""

import gzip
import hashlib
import json
import re
import shutil
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path

from benchfleet.model_zoo.source import file_digest
from benchfleet.scheduler.child.protocol import Compiled
from benchfleet.scheduler.worker.host.speed_variables import named_variables
from benchfleet.schemas.evidence import CaseEvidence, Environment
from benchfleet.schemas.masking import mask, mask_bytes, mask_within

# The folder in a case's own into which each variable's output is turned.
_DEBUG_FOLDERS = {"TORCH_TRACE": "trace", "TORCH_COMPILE_DEBUG_DIR": "compile"}
_QUOTED_NAME = re.compile(rb"""["']([A-Z][A-Z0-9_]+)["']""")


class EvidenceFiles:
    def __init__(self) -> None:
        self.by_id: dict[str, bytes] = {}

    def add(self, value: object) -> str:
        """Stores text as it is and anything else as JSON, and returns the file's id."""
        if isinstance(value, str):
            text = mask(value)
        else:
            data = mask_within(json.loads(json.dumps(value, default=vars)))
            text = json.dumps(data, sort_keys=True)
        content = text.encode(errors="replace")
        file_id = hashlib.sha256(content).hexdigest()[:16]
        self.by_id[file_id] = gzip.compress(content, compresslevel=3, mtime=0)
        return file_id

    def add_case(
        self,
        compiled: Compiled,
        environment: Environment,
        code_files: Mapping[str, Path],
        variables: Mapping[str, str],
    ) -> str:
        files = [file for file in code_files.values() if file.suffix == ".py"]
        words = {word.decode() for one in files for word in _QUOTED_NAME.findall(one.read_bytes())}
        evidence = CaseEvidence(
            [replace(graph, code=self.add(graph.code)) for graph in compiled.graphs],
            dict(compiled.settings.items() - environment.settings.items()),
            named_variables(variables, words),
            {name: file_digest(file) for name, file in code_files.items()},
            sorted(filter(_is_among(compiled.modules), environment.packages)),
        )
        return self.add(evidence)


def _is_among(modules: Collection[str]) -> Callable[[str], bool]:
    # Torch loads NVIDIA's libraries, and MKL, without importing them.
    return lambda package: package in modules or package.startswith(("nvidia-", "mkl", "intel-"))


def debug_files(folder: Path, variables: Mapping[str, str]) -> dict[str, bytes]:
    """Collects torch's debugging output, and copies it to any absolute path that was set."""
    for name, inner in _DEBUG_FOLDERS.items():
        if (asked := Path(variables.get(name, ""))).is_absolute() and (folder / inner).exists():
            shutil.copytree(folder / inner, asked, dirs_exist_ok=True)
    files = (file for file in folder.rglob("*") if file.is_file())
    return {str(file.relative_to(folder)): mask_bytes(file.read_bytes()) for file in files}
