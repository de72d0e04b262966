"""A model in a TorchBench checkout, seen as hooks."""

import importlib
import importlib.util
import os
import shlex
import sys
from collections import namedtuple
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from ..errors import CaseFailure, Skip

_DEFAULT_SIZES = ("DEFAULT_TRAIN_BSIZE", "DEFAULT_EVAL_BSIZE")
# What a model may declare in its code, for the worker to decide the batch size by.
BATCH_SIZE_RULES = (*_DEFAULT_SIZES, "ALLOW_CUSTOMIZE_BSIZE")


class _ReachedTheBase(BaseException):
    """It is no Exception, so an `except Exception` in a constructor does not stop it."""


class TorchBenchModel:
    """`rules` are those that upstream's harness has for it, from `model_zoo/checkout.py`."""

    def __init__(self, folder: Path, rules: dict[str, Any]) -> None:
        self._folder, self._rules = (folder := folder.resolve()), rules
        self._checkout = folder.parents[2]
        os.chdir(self._checkout)
        sys.path.insert(0, str(self._checkout))
        # Its helpers set cuDNN's flags outside a context, which torch may have forbidden.
        setattr(torch.backends, "__allow_nonbracketed_mutation_flag", True)
        with self._advising():
            module = importlib.import_module(".".join(folder.parts[-3:]))
        if not hasattr(module, "Model"):
            raise CaseFailure(f"{folder.name}/__init__.py defines no class Model")
        self._class = module.Model
        if not hasattr(self._class, "name"):
            self._class.name = folder.name
        for rule in BATCH_SIZE_RULES:
            setattr(self, rule, getattr(self._class, rule, None))

    def batch_size_rules(self, mode: str, device: str) -> dict[str, Any]:
        """They are read as the base class finds them, since a constructor may change them first."""
        model = object.__new__(self._class)
        classes = [one for one in self._class.__mro__[:-1] if "__init__" in vars(one)]
        base = next((one for one in classes if one.__name__ == "BenchmarkModel"), None)
        if base and any(_names_a_size(one.__init__) for one in classes if one is not base):
            # Whatever else goes wrong there goes wrong again in `build`, which reports it.
            with _stopping_at(base), suppress(Exception):
                model.__init__(**_arguments(None, mode, device))
        return {rule: getattr(model, rule, None) for rule in BATCH_SIZE_RULES}

    def build(self, batch_size: int, mode: str, device: str) -> Any:
        arguments = _arguments(batch_size, mode, device)
        if mode == "training":
            arguments |= self._rules.get("training_arguments", {})
        try:
            # As upstream builds it. Some take a step of their own while they are made.
            with self._advising(), torch.enable_grad():
                self._model = self._class(**arguments)
                module, self._inputs = self._model.get_module()
        except NotImplementedError as error:
            test = arguments["test"]
            raise Skip(f"the model does not implement {test} on {device}: {error}") from error
        self._batch_size = batch_size
        if "use_cache" in self._rules and hasattr(getattr(module, "config", None), "use_cache"):
            module.config.use_cache = self._rules["use_cache"]
        return module

    def example_inputs(self, batch_size: int) -> Any:
        if batch_size != self._batch_size:
            raise ValueError("its inputs were made with the model")
        if shape := self._rules.get("image_shape"):
            return (torch.rand(batch_size, *shape),)
        if fields := self._rules.get("input_fields"):
            plain: Any = namedtuple("plain", fields)  # type: ignore[misc]
            return tuple(plain(*(getattr(one, name) for name in fields)) for one in self._inputs)
        return self._inputs

    def invoke(self) -> None:
        """This is the model's own step, which TorchBench's pytest suite times."""
        try:
            self._model.invoke()
        except NotImplementedError as error:
            raise Skip(f"the model does not implement this test: {error}") from error

    def set_module(self, module: Any) -> None:
        try:
            self._model.set_module(module)
        except NotImplementedError as error:
            raise Skip(f"the model cannot take a compiled module: {error}") from error

    @contextmanager
    def _advising(self) -> Iterator[None]:
        try:
            yield
        except ModuleNotFoundError as error:
            package = (error.name or "").partition(".")[0]
            # If the package is there, a part of it is missing, and that is a fault.
            if not package or package in sys.modules or importlib.util.find_spec(package):
                raise
            problem = f"the model needs {package}, which is not installed"
            raise Skip(f"{problem}; {self._how_to_install()}") from error

    def _how_to_install(self) -> str:
        python, folder = shlex.quote(sys.executable), self._folder.relative_to(self._checkout)
        # A node that was sent the models has no installer, and only a passing folder.
        is_whole = (self._checkout / "install.py").is_file()
        where = f"in {self._checkout if is_whole else 'the checkout'}"
        canary = " --canary" * (folder.parent.name == "canary_models")
        advice = f"{where}, run {python} install.py{canary} {shlex.quote(folder.name)}"
        if (self._folder / "requirements.txt").is_file():
            own = shlex.quote(f"{folder}/requirements.txt")
            advice += f", or for its own packages alone, {python} -m pip install -r {own}"
        return advice


def _arguments(batch_size: int | None, mode: str, device: str) -> dict[str, Any]:
    # On a GPU many would cast themselves to float16, whatever precision the case has.
    flags = [] if device == "cpu" else ["--precision", "fp32"]
    # Its multi-process models read these.
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        rank, size = torch.distributed.get_rank(), torch.distributed.get_world_size()
        flags += ["--rank", str(rank), "--world_size", str(size)]
    return {
        "test": "train" if mode == "training" else "eval",
        "device": device,
        "batch_size": batch_size,
        "extra_args": flags,
    }


def _names_a_size(constructor: Any) -> bool:
    code = getattr(constructor, "__code__", None)
    return code is not None and not set(_DEFAULT_SIZES).isdisjoint(code.co_names)


@contextmanager
def _stopping_at(base: Any) -> Iterator[None]:
    """A constructor runs only as far as its call of the base's, so that nothing is built."""

    def stop(*_args: Any, **_kwargs: Any) -> None:
        raise _ReachedTheBase

    original, base.__init__ = base.__init__, stop
    try:
        with suppress(_ReachedTheBase):
            yield
    finally:
        base.__init__ = original
