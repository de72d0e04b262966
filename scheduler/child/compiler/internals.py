"""The private names of torch that `reduce` needs, among them those of its bisector."""

import importlib
import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from ....schemas.reduction import TrySwitches
from ....schemas.setting import BACKENDS_OF_INDUCTOR
from ..protocol import Spec

_CONFIGS = ("torch._dynamo.config", "torch._functorch.config", "torch._inductor.config")
# A case process sets these for its own ends.
_OURS = ("debug_dir_root", "fail_on_recompile_limit_hit", "suppress_errors", "deterministic")
_OWN_PASS = re.compile(r"custom_(pre_|post_)?pass$")
_OF_TORCH = ("aten", "prims")


def by_identity() -> Any:
    """Returns a mapping that holds no tensor alive, and never compares two by their values."""
    return importlib.import_module("torch.utils.weak").WeakIdKeyDictionary()


def version_of(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def is_transforming() -> bool:
    """Under `vmap` and its like, a tensor is not what it seems, and its values cannot be read."""
    return torch._C._functorch.peek_interpreter_stack() is not None


def private_name(function: Any) -> str | None:
    """Names a function of torch that has no public name. An operator of a library gets none."""
    if isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return f"torch.ops.{function}" if str(function).partition(".")[0] in _OF_TORCH else None
    name = getattr(function, "__name__", "")
    homes = {"torch._C._nn": torch._C._nn, "torch._VF": torch._C._VariableFunctions}
    return next(
        (f"{n}.{name}" for n, one in homes.items() if getattr(one, name, 0) is function), None
    )


def settings_for(spec: Spec) -> dict[str, Any]:
    """Returns how the case and its model's code have set the compiler, by each setting's name."""
    if spec.backend in BACKENDS_OF_INDUCTOR:
        importlib.import_module(".backends.inductor", __package__).configure(spec)
    found: dict[str, Any] = {}
    for home in filter(sys.modules.__contains__, _CONFIGS):
        config = sys.modules[home]
        lines = (line.partition(" = ")[0] for line in config.codegen_config().splitlines())
        names = [one.removeprefix(f"{home}.") for one in lines if one.startswith(home)]
        # Torch leaves a user's own passes out of that code.
        names += [one for one in config._config if _OWN_PASS.search(one) and getattr(config, one)]
        found |= {f"{home}.{one}": getattr(config, one) for one in names if one not in _OURS}
    if not spec.uses_cudagraphs:
        found.pop("torch._inductor.config.triton.cudagraphs", None)
    return found


def allow_recompiles(more: int) -> None:
    """Past its limit, dynamo would run the remaining sizes in eager."""
    importlib.import_module("torch._dynamo").config.recompile_limit += more


def subsystems(backend: str) -> list[str]:
    """Returns what torch's bisector can switch off under this backend, the earliest first."""
    return [*_subsystems()] if backend in BACKENDS_OF_INDUCTOR else []


def _subsystems() -> dict[str, Any]:
    bisector = importlib.import_module("torch._inductor.compiler_bisector")
    every = (one for of_backend in bisector.BACKENDS.values() for one in of_backend)
    return {one.name: one for one in every if isinstance(one, bisector.BisectSubsystem)}


def switch(switches: TrySwitches, uses_file: Path) -> None:
    """Each use of the subsystem is added to the file at once, since the process may then crash.

    The bisector's own search makes all its tries in one process, and so cannot survive a crash.
    """
    for statement in switches.settings:
        exec(statement, {"torch": torch})
    if switches.subsystem is None:
        return
    uses: list[str] = []

    def is_off(_backend: str, subsystem: str, describe: Callable[[], str] | None = None) -> bool:
        if subsystem != switches.subsystem:
            return False
        uses.append(_use(describe) if describe else subsystem)
        uses_file.write_text(json.dumps(uses))
        return len(uses) > switches.allowed

    bisector = importlib.import_module("torch._inductor.compiler_bisector").CompilerBisector
    bisector.bisection_enabled, bisector.disable_subsystem = True, staticmethod(is_off)


def _use(describe: Callable[[], str]) -> str:
    """Of a lowering the bisector gives only the node's name, such as `view_2`."""
    held = (cell.cell_contents for cell in getattr(describe, "__closure__", None) or ())
    return next((str(one.target) for one in held if isinstance(one, torch.fx.Node)), describe())


def innermost(error: BaseException) -> BaseException:
    """Dynamo and inductor wrap whatever was raised in a compiler, and print its class."""
    inner = getattr(error, "inner_exception", None)
    return innermost(inner) if isinstance(inner, BaseException) and inner is not error else error
