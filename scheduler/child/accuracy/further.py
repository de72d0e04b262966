"""The whole accuracy check: the examples, and then other sizes and values while there is time.

Once a model is compiled a trial costs about two steps, so the time is a share of the compile's.
"""

import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass

import torch

from ..compiler import backends, compile_counters
from ..errors import ADVICE
from ..model.loaded_model import LoadedModel
from ..model.model_state import ModelState
from ..protocol import AccuracyResult
from .check import HELD, AccuracyCheck, not_finite
from .closeness import NotClose, Values, check_close
from .step_result import StepResult
from .trials import OtherInputs, trials_for

_SHARE_FOR_VALUES, _FEWEST_DRAWS = 0.1, 2
# A quick compile or a busy machine must not leave a small model with only a few draws.
_DRAWS_IF_QUICK, _QUICK_S = 32, 5.0
# Another size may need another compile, so sizes get more time.
_SHARE_FOR_SIZES, _LEAST_FOR_SIZES_S, _FEWEST_SIZES = 1.0, 20.0, 8
# A trial that is quicker than this can be afforded at several times the size.
_QUICK_TRIAL_S = 0.2
# Among hundreds of draws, rounding is bound to flip a ReLU in one. A true fault survives a nudge.
_NUDGES, _NUDGES_TO_CONFIRM = 6, 3
# An error of this many times its bound is no bad luck of rounding.
_GROSS = 20


@dataclass
class _Spent:
    count: int = 0
    seconds: float = 0.0


def check_accuracy(loaded: LoadedModel, tolerance: float | None) -> AccuracyResult:
    return WholeCheck(ModelState(loaded.with_rewindable_inputs()), tolerance).outcome()


class WholeCheck(AccuracyCheck):
    """On several devices, a subclass keeps the ranks in step and spreads the model under test."""

    _trial_s = 0.0
    _met_a_tie = False

    def _run(self) -> None:
        super()._run()
        if not self._can_begin_again():
            return
        self._not_finite = not_finite(self._eager[0])
        doubts, trials = [*self.result.suspect], enumerate(self._trials())
        try:
            with compile_counters.any_number_of_recompiles():
                self._try_in_turn(trials)
        finally:
            # What could not be checked in a further trial takes nothing from the examples' pass.
            self._note(suspect=doubts)

    def _can_begin_again(self) -> bool:
        """An exported program has its own state, and a compiled optimizer is tied to its first."""
        if self._spec.backend == "eager" or self._updates:
            return False
        return backends.uses_dynamo(self._spec) or not self._anywhere(self._has_state())

    def _has_state(self) -> bool:
        return any(name.startswith(HELD) for name in self._eager[0].made)

    def _trials(self) -> Iterator[OtherInputs]:
        has_state = self._anywhere(self._has_state() and not self._spec.training)
        self._state.begin_run()
        return trials_for(self._state.loaded, self._state.writable_inputs, has_state)

    def _try_in_turn(self, trials: Iterator[tuple[int, OtherInputs]]) -> None:
        sizes, values = _Spent(), _Spent()
        while not self._anywhere((numbered := next(trials, None)) is None) and numbered:
            number, trial = numbered
            spent, started = sizes if trial.is_of_sizes else values, time.monotonic()
            is_late = self._anywhere(spent.seconds > self._allowed_s(trial, spent))
            if self._spec.only_trial is not None:
                is_wanted = number == self._spec.only_trial
            elif trial.is_of_sizes:
                too_large = trial.is_large and not 0 < self._trial_s < _QUICK_TRIAL_S
                is_wanted = not (
                    self._anywhere(too_large) or (is_late and spent.count >= _FEWEST_SIZES)
                )
            elif not (is_wanted := not is_late or spent.count < _FEWEST_DRAWS):
                return
            if not is_wanted:
                continue
            try:
                ran = self._try(trial, may_recompile=not is_late)
            except NotClose as mismatch:
                raise mismatch.followed_by("", trial=number) from None
            spent.count += ran or not trial.is_of_sizes
            spent.seconds += (seconds := time.monotonic() - started)
            self._trial_s = min(self._trial_s or seconds, seconds) if ran else self._trial_s

    def _allowed_s(self, trial: OtherInputs, spent: _Spent) -> float:
        if trial.is_of_sizes:
            return max(_LEAST_FOR_SIZES_S, _SHARE_FOR_SIZES * self._first_call_s)
        least_s = _QUICK_S if spent.count < _DRAWS_IF_QUICK else 0
        return max(least_s, _SHARE_FOR_VALUES * self._first_call_s)

    def _try(self, trial: OtherInputs, may_recompile: bool) -> bool:
        """Returns False if the model itself cannot take the trial."""
        is_free = may_recompile or not backends.uses_dynamo(self._spec)
        with nullcontext() if is_free else torch.compiler.set_stance("eager_on_recompile"):
            try:
                return self._compare_on(trial)
            except NotClose as mismatch:
                if self._is_beyond_doubt(mismatch) or self._survives_nudges(trial):
                    raise
        return True

    def _is_beyond_doubt(self, mismatch: NotClose) -> bool:
        failure = mismatch.failure
        is_mild = failure.numbers.get("error", 1) < _GROSS * failure.numbers.get("bound", 0)
        in_gradient = (failure.subject or "").startswith("gradient")
        return not (is_mild or in_gradient or self._anywhere(self._met_a_tie))

    def _survives_nudges(self, trial: OtherInputs) -> bool:
        failed = 0
        for number in range(_NUDGES):
            try:
                self._compare_on(trial.nudged(number))
            except NotClose:
                failed += 1
            if failed == _NUDGES_TO_CONFIRM or number + 1 - failed > _NUDGES - _NUDGES_TO_CONFIRM:
                break
        return failed == _NUDGES_TO_CONFIRM

    def _compare_on(self, trial: OtherInputs) -> bool:
        self._calls, self._eager, self._passed = [*trial.calls], [], {}
        self._eager = self._eager_on(trial)
        if self._anywhere(not self._eager):
            return False
        try:
            actuals = [*self._steps(self._forward, trial.calls, state=self._tested)]
        except Exception as error:
            vars(error)[ADVICE] = f"It happened {trial.words}, which eager takes"
            raise
        if self._anywhere(not self._is_plainly_right(actuals)):
            had_reference, (eager, references) = self._in_float64, self._expected()
            # Without the reference that the examples had, the bound would not be the same one.
            if self._anywhere(had_reference and references is None):
                return False
            self._judge(actuals, eager, references, lambda _: f", {trial.words}")
        self._note(calls_compared=(self.result.calls_compared or 0) + len(actuals))
        return True

    def _eager_on(self, trial: OtherInputs) -> list[StepResult]:
        try:
            results = [*self._steps(self._module, trial.calls)]
        except Exception:
            return []
        return results if max(map(not_finite, results)) <= self._not_finite else []

    def _is_plainly_right(self, actuals: list[StepResult]) -> bool:
        """Most trials pass without the float64 run, which costs more than the other two."""
        try:
            for actual, eager in zip(actuals, self._eager, strict=True):
                pair = self._compared(actual.values), self._compared(eager.values)
                check_close(*pair, {}, self._tolerance, leeway=self._leeway)
                self._compare_layout(actual, eager)
        except NotClose:
            return False
        return True

    def _trials_with_noise(self, call: int) -> Iterator[Values]:
        for values in super()._trials_with_noise(call):
            self._met_a_tie = True
            yield values
