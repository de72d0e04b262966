"""A model's code, seen as the hooks that it defines."""

import ast
import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import CaseFailure
from ..protocol import OFFERED_TO_HOOKS, Code, Imports, Spec
from . import loaders
from .imported_code import ImportWatch

# What a hook gets by position, whatever it calls it.
_GIVEN = {
    "example_inputs": ("batch_size",),
    "example_targets": ("batch_size",),
    "set_module": ("module",),
}
_NOT_HOOKS = {
    **dict.fromkeys(
        ("step", "train_step", "training_step", "train", "run_step"),
        "if it is one training step, add `step: {}` to metadata.yaml, and have it name model, "
        "inputs and optimizer; `workload: job` times a whole loop",
    ),
    "eval_step": "inference is a call of the module",
    **dict.fromkeys(("targets", "get_targets", "example_labels"), "name it example_targets"),
    **dict.fromkeys(("generate", "prefill"), "--generate calls generator(model)"),
    **dict.fromkeys(("loss_fn", "compute_loss", "criterion", "get_loss"), "name it loss"),
    **dict.fromkeys(
        ("optimizers", "optimiser", "get_optimizer", "configure_optimizers"), "name it optimizer"
    ),
}


class ModelCode:
    def __init__(self, code: Code) -> None:
        self.code, self._file_name = code, Path(code.builder).name
        self._watch = ImportWatch()
        for path in (code.working_folder, *code.import_path):
            if not Path(code.folder, path).is_dir():
                raise CaseFailure(
                    f"the metadata names {path}, which is no folder from {code.folder}"
                )
        os.chdir(Path(code.folder, code.working_folder))
        sys.path[:0] = (str(Path(code.folder, path).resolve()) for path in code.import_path)
        sys.path += filter(None, [code.backend_folder])
        self._hooks, self.step = loaders.load(code), code.step

    def batch_size_rules(self) -> dict[str, Any]:
        names = (name for name in loaders.BATCH_SIZE_RULES if hasattr(self._hooks, name))
        return {name: getattr(self._hooks, name) for name in names}

    def warnings(self) -> list[str]:
        """Warns of functions that look like hooks, and that neither we nor their own file call."""
        if not isinstance(self._hooks, ModuleType):
            return []
        tree = ast.parse(Path(self.code.folder, self.code.builder).read_bytes())
        used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} | {self.step}
        return [
            f"{self._file_name} defines {node.name}(), which is never called: "
            + advice.format(node.name)
            for node in tree.body
            if isinstance(node, ast.FunctionDef) and node.name not in used
            if (advice := _NOT_HOOKS.get(node.name))
        ]

    def imports(self) -> Imports:
        return self._watch.imports(Path(self.code.folder).resolve(), loaders.root_of(self.code))

    def may_register(self, backend: str) -> bool:
        """Says whether its code, as far as that is imported or is its script, names the backend."""
        found = self.imports()
        files = [self.code.builder, *found.in_zoo, *found.outside]
        sources = (Path(self.code.folder, file) for file in files if file.endswith(".py"))
        return any(backend.encode() in one.read_bytes() for one in sources if one.is_file())

    def takes(self, hook: str, argument: str) -> bool:
        return argument in _parameters(getattr(self._hooks, hook, None))

    def check_params(self, spec: Spec) -> None:
        """If no hook took `params`, a sweep would give several rows of the very same model."""
        hooks = ("build", "build_job", "example_inputs", "example_targets", "loss", "optimizer")
        named = (self.takes(hook, "params") for hook in (*hooks, "generator", self.step or ""))
        if spec.changes_params and not any(named):
            raise CaseFailure(
                f"no function in {self._file_name} names `params`, so none can change"
            )

    def hook(self, name: str, spec: Spec) -> Callable[..., Any] | None:
        """Returns the function of that name, already given whichever extras its signature names."""
        function = getattr(self._hooks, name, None)
        if not callable(function):
            return None
        named = _parameters(function)

        def call(*arguments: Any) -> Any:
            unbound = named[len(arguments) :]
            return function(
                *arguments, **{n: getattr(spec, n) for n in OFFERED_TO_HOOKS if n in unbound}
            )

        return call if set(named) & set(OFFERED_TO_HOOKS) else function

    def required_hook(self, name: str, spec: Spec) -> Callable[..., Any]:
        hook, given = self.hook(name, spec), _GIVEN.get(name, ())
        if hook is None:
            raise CaseFailure(f"{self._file_name} defines no function {name}({', '.join(given)})")
        self._check_signature(name, given)
        return hook

    def hook_by_names(
        self, name: str, spec: Spec, offered: tuple[str, ...], first: int = 0
    ) -> Callable[..., Any]:
        """It takes its `first` arguments by position, and all of `offered` by name."""
        function = getattr(self._hooks, name, None)
        if not callable(function):
            raise CaseFailure(f"{self._file_name} defines no function {name}()")
        named = _parameters(function)[first:]
        wanted = [one for one in offered if one in named]
        extras = {one: getattr(spec, one) for one in OFFERED_TO_HOOKS if one in named}
        try:
            inspect.signature(function).bind(*range(first), **dict.fromkeys([*wanted, *extras]))
        except TypeError as error:
            known = ", ".join((*offered, *OFFERED_TO_HOOKS))
            raise CaseFailure(f"{name}() in {self._file_name} may name {known}: {error}") from None

        def call(*arguments: Any, **given: Any) -> Any:
            return function(*arguments, **{one: given[one] for one in wanted}, **extras)

        return call

    def _check_signature(self, name: str, given: tuple[str, ...]) -> None:
        function = getattr(self._hooks, name)
        if not inspect.isfunction(function):
            return
        extras = [one for one in _parameters(function)[len(given) :] if one in OFFERED_TO_HOOKS]
        try:
            inspect.signature(function).bind(*given, **dict.fromkeys(extras))
        except TypeError as error:
            raise CaseFailure(
                f"{self._file_name} should define {name}({', '.join(given)}), which may also "
                f"name {', '.join(OFFERED_TO_HOOKS)}: {error}"
            ) from None


def _parameters(function: Any) -> list[str]:
    has_own = (
        inspect.isfunction(function) or inspect.ismethod(function) or inspect.isclass(function)
    )
    return list(inspect.signature(function).parameters) if has_own else []
