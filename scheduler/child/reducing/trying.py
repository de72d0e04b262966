"""Runs a script that `reduce` wrote, in two steps, so that a crash can be put down to one."""

import importlib
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ....schemas.reduction import Fault, Tried
from .. import private
from ..compiler import compile_counters
from ..errors import CaseFailure, describe_error
from ..state.tensors import tensors_in

# Further draws get this share of the time that the first took, with its compile.
_SHARE_FOR_DRAWS, _FEWEST_DRAWS = 0.5, 6


class TriedScript:
    """Making one runs the script in eager, and raises if it is of no use even there."""

    def __init__(self, text: str, backend_folder: str | None) -> None:
        folder = Path(tempfile.gettempdir())
        (folder / "reduced.py").write_text(text)
        sys.path += filter(None, [str(folder), backend_folder])
        self._script: Any = importlib.import_module("reduced")
        first, again = self._script.run_repro(0), self._script.run_repro(0)
        for name, value in first.items():
            # Either shows memory that was never written, which no compiler has to match.
            is_mostly_nan = 2 * int(value.isnan().sum()) > value.numel()
            if is_mostly_nan or not (value.nan_to_num() == again[name].nan_to_num()).all():
                raise CaseFailure(f"{name} is mostly NaN, or differs between two eager runs")
        model, inputs = self._script.Repro(), self._script.repro_inputs()
        with suppress(RuntimeError), _Counting() as self._counting:
            model(*inputs)
        self.operators: int = self._counting.operators

    def check(self, other_sizes: list[dict[str, int]]) -> Tried:
        if not other_sizes:
            return self._check([])
        private.import_dynamo()
        # Past its limit, dynamo would run the remaining sizes in eager.
        with compile_counters.any_number_of_recompiles():
            return self._check(other_sizes)

    def _check(self, other_sizes: list[dict[str, int]]) -> Tried:
        script, tried = self._script, Tried(operators=self.operators)
        began, until = time.monotonic(), None
        for seed in range(script.DRAWS):
            for sizes in [{}] if seed or not other_sizes else [{}, *other_sizes]:
                if not self._takes(sizes):
                    continue
                try:
                    wrong = script.check_repro(seed)
                except Exception as error:
                    return replace(tried, fault=fault_of(error), sizes=sizes)
                if wrong:
                    has_float64 = bool(getattr(script, "run_in_float64", lambda _: {})(seed))
                    fault = Fault("wrong", "", wrong)
                    return replace(tried, fault=fault, has_float64=has_float64, sizes=sizes)
            until = until or time.monotonic() + _SHARE_FOR_DRAWS * (time.monotonic() - began)
            if time.monotonic() > until and seed + 1 >= _FEWEST_DRAWS:
                break
        return tried

    def _takes(self, sizes: dict[str, int]) -> bool:
        """Makes these the sizes of the script's last call, if eager can run at them."""
        if not sizes:
            return True
        calls = self._script.CALLS
        before, calls[-1] = calls[-1], sizes
        try:
            self._script.run_repro(0)
        except Exception:
            calls[-1] = before
            return False
        return True


class _Counting(TorchFunctionMode):
    operators = 0

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **kwargs or {})
        if not torch.compiler.is_compiling():
            is_operator = getattr(function, "__name__", "") in ("item", "__setitem__")
            self.operators += is_operator or bool(tensors_in(result))
        return result


def fault_of(error: BaseException) -> Fault:
    """Errors of one class are told apart by their place, since their words change with sizes."""
    inner = _innermost(error)
    frames = traceback.extract_tb(inner.__traceback__)
    package = Path(torch.__file__).parent
    place = ""
    if frames and Path(frames[-1].filename).is_relative_to(package):
        # Generated and patched code has no lasting name, and the model's own moves to the script.
        place = f" in {Path(frames[-1].filename).relative_to(package)}, {frames[-1].name}"
    return Fault("error", type(inner).__name__ + place, describe_error(error))


def _innermost(error: BaseException) -> BaseException:
    """Dynamo and inductor wrap whatever was raised in a compiler, and print its class."""
    inner = getattr(error, "inner_exception", None)
    return _innermost(inner) if isinstance(inner, BaseException) and inner is not error else error
