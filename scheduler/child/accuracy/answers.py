"""Whether two builds give the same answers. Their processes take turns, and share a folder.

The baseline gives its answer, and the candidate sets its own against that. Only if the two are
further apart than the tolerance does the baseline judge them, by the whole accuracy check.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ..compiler import cudagraphs
from ..model import same_start
from ..model.loaded_model import LoadedModel
from ..model.model_state import ModelState
from ..protocol import Answers
from ..workloads import programs
from . import parting
from .check import AccuracyCheck, default_tolerance
from .closeness import NotClose, Values, check_close, relative_error
from .draws import Draws
from .step_result import StepResult, take_step

_GRADIENT = "gradient of "


def give(loaded: LoadedModel, folder: Path, tolerance: float | None) -> None:
    answer = _under_backend(ModelState(loaded.with_rewindable_inputs()))
    tolerance = tolerance or default_tolerance(loaded.spec)
    torch.save((answer, tolerance, loaded.spec.precision), folder / "baseline")


def compare(
    loaded: LoadedModel, folder: Path, tolerance: float | None, names: dict[str, str]
) -> Answers:
    """`names` has the baseline's name for each of this model's tensors."""
    expected, its_tolerance, precision = _read(folder / "baseline")
    tolerance = max(its_tolerance, tolerance or default_tolerance(loaded.spec))
    state = ModelState(loaded.with_rewindable_inputs())
    actual, expected = _in_common(_under_backend(state), expected, names)
    if precision != loaded.spec.precision:
        actual = {name: _in_dtype_of(expected[name], one) for name, one in actual.items()}
    if (error := relative_error(actual, expected)) is None and not expected:
        return Answers(unchecked="the model gives no tensor or number")
    try:
        check_close(actual, expected, {}, tolerance)
    except NotClose as mismatch:
        watched = parting.module_values(state), _draws(state).seen
        torch.save((actual, expected, tolerance, *watched), folder / "candidate")
        return Answers(error, str(mismatch))
    return Answers(error)


def judge(loaded: LoadedModel, folder: Path) -> Answers:
    actual, expected, tolerance, modules, drawn = _read(folder / "candidate")
    state, theirs = ModelState(loaded.with_rewindable_inputs()), Draws()
    mismatch = _OfTwoBuilds(state, tolerance, actual, expected).outcome().mismatch
    if mismatch is None:
        return Answers()
    if mismatch.code != "mismatch":
        return Answers(unchecked=f"in the baseline, {mismatch.message}")
    theirs.seen = drawn
    if drawn and (own := _draws(state)).seen and not own.same_as(theirs):
        return Answers(unchecked="the arms draw other random numbers from one seed")
    module = parting.first_to_part(state, modules, tolerance, mismatch.subject or "")
    return Answers(difference=mismatch.message.replace("eager's", "the baseline's"), module=module)


def keep_output(loaded: LoadedModel, folder: Path, timed: Callable[..., Any] | None) -> None:
    """Keeps what `timed` gives, unless the step is random: only eager's draws can be repeated."""
    state, draws = ModelState(loaded), Draws(in_any_dtype=True)
    if loaded.spec.precision != "amp" or loaded.spec.quantization:
        same_start.keep(state, folder / "start")
    output = _output(state, loaded.eager, draws)
    torch.save(output if timed is None or draws.seen else _output(state, timed), folder / "output")
    state.begin_run()


def error_vs_float32(loaded: LoadedModel, folder: Path) -> float | None:
    if (folder / "start").exists():
        same_start.adopt(loaded, folder / "start", everything=True)
    exact = replace(loaded, spec=replace(loaded.spec, precision="float32"))
    expected = _output(ModelState(exact), exact.eager, Draws(in_any_dtype=True))
    return relative_error(_read(folder / "output"), expected)


class _OfTwoBuilds(AccuracyCheck):
    """The baseline's answer stands in for eager's, and the candidate's for the backend's."""

    def __init__(self, state: ModelState, tolerance: float, actual: Values, expected: Values):
        super().__init__(state, tolerance)
        self._actual, self._baselines = actual, expected

    def _run_eager(self) -> None:
        self._calls = [None]
        self._eager = self._eager_results(self._calls)

    def _expected(self) -> tuple[list[Values], list[Values] | None]:
        return [self._baselines], self._references()

    def _run_backend(self, state: ModelState) -> list[StepResult]:
        return [StepResult(self._actual)]


def _under_backend(state: ModelState) -> Values:
    state.begin_run()
    loaded = state.loaded
    result = take_step(state, cudagraphs.as_one_step(programs.under_backend(loaded), loaded.spec))
    return {
        name: _plain(value)
        for name, value in result.values.items()
        if name.startswith(("output", "loss", _GRADIENT))
        # An object's text, such as a cache's class or a version, is no answer.
        if not (isinstance(value, str) and "." in name)
    }


def _in_common(actual: Values, expected: Values, names: dict[str, str]) -> tuple[Values, Values]:
    """Gives the candidate's values the baseline's names, and drops what only the candidate has."""
    renamed = same_start.counterparts(*map(_output_tensors, (actual, expected)))
    paths = ((one.removeprefix("parameter ") for one in pair) for pair in names.items())
    renamed |= {_GRADIENT + own: _GRADIENT + theirs for own, theirs in paths}
    is_paired = {*renamed.values()}.__contains__
    expected = {
        n: one for n, one in expected.items() if is_paired(n) or not n.startswith(_GRADIENT)
    }
    actual = {renamed.get(name, name): value for name, value in actual.items()}
    # An object may have lost a number of its own, such as a count.
    lost = {n for n, one in expected.items() if n not in actual and "." in n and _is_number(one)}
    expected = {name: value for name, value in expected.items() if name not in lost}
    return {name: value for name, value in actual.items() if name in expected}, expected


def _is_number(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dim() == 0


def _output_tensors(values: Values) -> dict[str, torch.Tensor]:
    tensors = {name: one for name, one in values.items() if isinstance(one, torch.Tensor)}
    return {name: tensor for name, tensor in tensors.items() if name.startswith("output")}


def _output(state: ModelState, forward: Callable[..., Any], draws: Draws | None = None) -> Values:
    state.begin_run()
    with draws or nullcontext():
        values = take_step(state, forward, with_backward=False).values
    return {name: _plain(tensor) for name, tensor in _output_tensors(values).items()}


def _draws(state: ModelState) -> Draws:
    """It keeps only the draws that can be seen."""
    state.begin_run()
    draws = Draws()
    with draws:
        take_step(state, state.loaded.eager)
    draws.seen = [one for one in draws.seen if one is not None]
    return draws


def _in_dtype_of(expected: Any, value: Any) -> Any:
    both = (isinstance(one, torch.Tensor) and one.is_floating_point() for one in (expected, value))
    return value.to(expected.dtype) if all(both) else value


def _plain(value: Any) -> Any:
    """The other process may not have the class of a tensor's subclass."""
    return value.as_subclass(torch.Tensor) if isinstance(value, torch.Tensor) else value


def _read(file: Path) -> Any:
    return torch.load(file, weights_only=True)
