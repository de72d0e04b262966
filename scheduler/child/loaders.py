"""The forms that a model's code can take. Each becomes an object whose attributes are hooks."""

import importlib
import importlib.util
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from .errors import CaseFailure, Skip
from .protocol import Code

MODEL_MODULE = "_benchfleet_model"
# What a model may declare in its code, for the worker to decide the batch size by.
BATCH_SIZE_RULES = ("DEFAULT_TRAIN_BSIZE", "DEFAULT_EVAL_BSIZE", "ALLOW_CUSTOMIZE_BSIZE")


def load(code: Code) -> object:
    if code.loader == "torchbench":
        return TorchBenchModel(Path(code.folder))
    if code.loader == "command":
        return ShellCommand(code.params["command"])
    module = _import_file(Path(code.folder), code.builder)
    return ModuleClass(module, code.params["class"]) if code.loader == "module_class" else module


def _import_file(folder: Path, builder: str) -> ModuleType:
    """As if it were run as a script, but under a private name."""
    file = folder / builder
    if not file.is_file():
        raise CaseFailure(f"{folder.name} has no {builder}")
    # Its own files come first, then its zoo's shared ones.
    sys.path[:0] = map(str, [folder, folder.parent])
    spec = importlib.util.spec_from_file_location(
        MODEL_MODULE, file, submodule_search_locations=[str(file.parent)]
    )
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[MODEL_MODULE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class TorchBenchModel:
    """A model in a TorchBench checkout, run as it is."""

    def __init__(self, folder: Path) -> None:
        folder = folder.resolve()
        checkout = folder.parents[2]
        os.chdir(checkout)
        sys.path.insert(0, str(checkout))
        # Its helpers set cuDNN's flags outside a context, which torch may have forbidden.
        setattr(torch.backends, "__allow_nonbracketed_mutation_flag", True)
        module = importlib.import_module(".".join(folder.parts[-3:]))
        if not hasattr(module, "Model"):
            raise CaseFailure(f"{folder.name}/__init__.py defines no class Model")
        self._class = module.Model
        if not hasattr(self._class, "name"):
            self._class.name = folder.name
        for rule in BATCH_SIZE_RULES:
            setattr(self, rule, getattr(self._class, rule, None))

    def build(self, batch_size: int, mode: str, device: str) -> Any:
        test = "train" if mode == "training" else "eval"
        # On a GPU many would cast themselves to float16, whatever precision the case has.
        flags = [] if device == "cpu" else ["--precision", "fp32"]
        # Its multi-process models read these.
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            rank, size = torch.distributed.get_rank(), torch.distributed.get_world_size()
            flags += ["--rank", str(rank), "--world_size", str(size)]
        try:
            self._model = self._class(
                test=test, device=device, batch_size=batch_size, extra_args=flags
            )
            module, self._inputs = self._model.get_module()
        except NotImplementedError as error:
            raise Skip(f"the model does not implement {test} on {device}: {error}") from error
        self._batch_size = batch_size
        return module

    def example_inputs(self, batch_size: int) -> Any:
        if batch_size != self._batch_size:
            raise ValueError("its inputs were made with the model")
        return self._inputs

    def invoke(self) -> None:
        """The model's own idea of a step, which is what TorchBench's pytest suite times."""
        try:
            self._model.invoke()
        except NotImplementedError as error:
            raise Skip(f"the model does not implement this test: {error}") from error

    def set_module(self, module: Any) -> None:
        try:
            self._model.set_module(module)
        except NotImplementedError as error:
            raise Skip(f"the model cannot take a compiled module: {error}") from error


class ModuleClass:
    """Upstream's `path:FILE,class:NAME`: a module that makes its own inputs, at their own size."""

    def __init__(self, file: ModuleType, name: str) -> None:
        self._class: Any = getattr(file, name, None)
        if not isinstance(self._class, type):
            raise CaseFailure(f"{file.__file__} defines no class {name}")
        if not hasattr(self._class, "get_example_inputs"):
            raise CaseFailure(f"{name} has no method get_example_inputs()")

    def build(self) -> Any:
        self._module = self._class()
        return self._module

    def fixed_inputs(self) -> Any:
        return self._class().get_example_inputs()

    def example_inputs(self, _batch_size: int) -> Any:
        return self._module.get_example_inputs()


class ShellCommand:
    """A job of one epoch."""

    def __init__(self, command: str) -> None:
        self._command = command

    def build_job(self) -> tuple[Callable[[], None], None]:
        return self._run, None

    def _run(self) -> None:
        # So that `python` in the command is the interpreter that the case was given.
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
        environment = os.environ | {"PATH": path, "PYTHON": sys.executable}
        code = subprocess.run(self._command, shell=True, env=environment).returncode
        if code:
            ending = f"exited with code {code}" if code > 0 else f"was killed by signal {-code}"
            raise CaseFailure(f"the command {ending}")
