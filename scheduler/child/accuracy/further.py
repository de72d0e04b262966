"""The whole accuracy check: the examples, and then other sizes and values while there is time.

Once a model is compiled a trial costs about two steps, so the time is a share of the compile's.
"""

import time
from collections.abc import Iterator
from contextlib import nullcontext

import torch

from ..compiler import backends, compile_counters
from ..errors import ADVICE
from ..model.loaded_model import LoadedModel
from ..model.model_state import ModelState
from ..protocol import AccuracyResult
from .check import HELD, AccuracyCheck, not_finite
from .closeness import NotClose, Values, check_close
from .step_result import StepResult
from .trials import Trial, trials_for

_SHARE_FOR_VALUES, _LEAST_S, _FEWEST_DRAWS = 0.1, 0.5, 2
# Another size may need another compile, so sizes get more time.
_SHARE_FOR_SIZES, _LEAST_FOR_SIZES_S, _FEWEST_SIZES = 1.0, 20.0, 8
# A trial that is quicker than this can be afforded at several times the size.
_QUICK_TRIAL_S = 0.2
# Among hundreds of draws, rounding is bound to flip a ReLU in one. A true fault survives a nudge.
_NUDGES, _NUDGES_TO_CONFIRM = 6, 3
# An error of this many times its bound is no bad luck of rounding.
_GROSS = 20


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

    def _trials(self) -> Iterator[Trial]:
        has_state = self._anywhere(self._has_state() and not self._spec.training)
        self._state.begin_run()
        return trials_for(self._state.loaded, self._state.writable_inputs, has_state)

    def _try_in_turn(self, trials: Iterator[tuple[int, Trial]]) -> None:
        spent_s, taken = {True: 0.0, False: 0.0}, {True: 0, False: 0}
        allowed_s = {
            True: max(_LEAST_FOR_SIZES_S, _SHARE_FOR_SIZES * self._first_call_s),
            False: max(_LEAST_S, _SHARE_FOR_VALUES * self._first_call_s),
        }
        fewest, only = {True: _FEWEST_SIZES, False: _FEWEST_DRAWS}, self._spec.only_trial
        while not self._anywhere((numbered := next(trials, None)) is None) and numbered:
            number, trial = numbered
            kind, started = trial.is_of_sizes, time.monotonic()
            is_late = self._anywhere(spent_s[kind] > allowed_s[kind])
            too_large = trial.is_large and not 0 < self._trial_s < _QUICK_TRIAL_S
            if only is None and is_late and not kind and taken[kind] >= fewest[kind]:
                return
            is_left_out = self._anywhere(too_large) or (is_late and taken[kind] >= fewest[kind])
            if is_left_out if only is None else number != only:
                continue
            try:
                ran = self._try(trial, may_recompile=not is_late)
            except NotClose as mismatch:
                raise mismatch.followed_by("", trial=number) from None
            taken[kind] += ran or not kind
            spent_s[kind] += (seconds := time.monotonic() - started)
            self._trial_s = min(self._trial_s or seconds, seconds) if ran else self._trial_s

    def _try(self, trial: Trial, may_recompile: bool) -> bool:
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

    def _survives_nudges(self, trial: Trial) -> bool:
        failed = 0
        for number in range(_NUDGES):
            try:
                self._compare_on(trial.nudged(number))
            except NotClose:
                failed += 1
            if failed == _NUDGES_TO_CONFIRM or number + 1 - failed > _NUDGES - _NUDGES_TO_CONFIRM:
                break
        return failed == _NUDGES_TO_CONFIRM

    def _compare_on(self, trial: Trial) -> bool:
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

    def _eager_on(self, trial: Trial) -> list[StepResult]:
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
