"""The accuracy check: the same calls in eager, in float64, and under the backend."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import torch

from ....schemas.doubts import Doubt, DoubtCode
from ..compiler import backends, compile_counters, cudagraphs
from ..errors import describe_error
from ..model.model_state import ModelState
from ..model.other_inputs import Vary, ways_to_vary
from ..protocol import TOLERANCES, WITHOUT_REFERENCE, AccuracyResult, Spec
from ..state.spill import count_unless_finite
from ..workloads import programs
from . import determinism
from .closeness import Leeway, NotClose, Passed, Values, check_close, check_related, with_errors_of
from .draws import Draws
from .layout import check_layout
from .near_ties import Decisions, Tipped
from .step_result import StepResult, take_step
from .updates import Updates
from .widening import Widening

# A cudagraph warms up on its first call, records its second, and only then replays.
_EXAMPLE_CALLS = 3
# RAdam takes its first ordinary step on the sixth.
_EXAMPLE_STEPS = 6
_TIE_TRIALS = 16
HELD = ("buffer", "attribute", "parameter")


def default_tolerance(spec: Spec) -> float:
    return TOLERANCES[spec.amp_dtype or spec.precision]


class AccuracyCheck:
    """The calls on the example inputs. `further.py` adds those on other sizes and values."""

    def __init__(self, state: ModelState, tolerance: float | None) -> None:
        self._state, self._tolerance = state, tolerance or default_tolerance(state.loaded.spec)
        self.result, self._in_float64 = AccuracyResult(self._tolerance), False
        self._spec, self._module = state.loaded.spec, state.loaded.eager
        # For each call, how its inputs differ from the examples, and eager's result.
        self._calls: list[Vary | None] = []
        self._eager: list[StepResult] = []
        self._left_out: set[str] = set()
        self._passed: Passed = {}
        self._leeway = Leeway(self._spec.mask_iou, self._spec.noisy_small_tensors)
        self._exempting = determinism.Exempting()
        self._examples = _EXAMPLE_STEPS if self._spec.compile_step else _EXAMPLE_CALLS
        optimizers = state.loaded.optimizers if self._spec.compile_step else None
        self._updates = optimizers and Updates(optimizers)
        self._widens = True
        self._first_call_s = 0.0

    def outcome(self) -> AccuracyResult:
        try:
            with determinism.strict():
                self._run()
        except NotClose as mismatch:
            return replace(self.result, mismatch=mismatch.failure)
        finally:
            self._state.begin_run()
        return self.result

    def _run(self) -> None:
        with self._together():
            self._run_eager_strictly()
            self._repeat_eager()
        eager, references = self._expected()
        self._name_reference(self._in_float64)
        self._tested = self._state_under_test()
        actuals = self._run_backend(self._tested)
        self._note(tensors_compared=len(self._compared({**self._eager[0].made})))
        self._note(accuracy_margin=self._judge(actuals, eager, references, self._on))
        self._note(calls_compared=len(actuals))

    def _judge(
        self,
        actuals: list[StepResult],
        eager: list[Values],
        references: list[Values] | None,
        on: Callable[[int], str],
    ) -> float:
        """Returns the largest share of its bound that any tensor used."""
        tolerance, margins = self._tolerance * (1 if references else WITHOUT_REFERENCE), []
        for call, actual in enumerate(actuals):
            three = actual.values, eager[call], (references or eager)[call]
            with self._together():
                try:
                    margins.append(self._compare(call, *three, tolerance))
                    self._compare_layout(actual, self._eager[call])
                except NotClose as mismatch:
                    raise mismatch.followed_by(self._against() + on(call), call=call + 1) from None
        return max(margins)

    def _compare_layout(self, actual: StepResult, eager: StepResult) -> None:
        is_dynamos = backends.uses_dynamo(self._spec) and not self._spec.parallel
        check_layout(actual.layout, eager.layout, is_in_place_of_eager=is_dynamos)

    def _together(self) -> AbstractContextManager[None]:
        """A mismatch that is found within it ends the check on every rank."""
        return nullcontext()

    def _anywhere(self, here: bool) -> bool:
        """Says whether `here` is true on any rank."""
        return here

    def _expected(self) -> tuple[list[Values], list[Values] | None]:
        """Returns eager's values for each call, and the reference's if there is one."""
        return [result.values for result in self._eager], self._references()

    def _name_reference(self, in_float64: bool) -> None:
        self._note(accuracy_reference="float64" if in_float64 else "eager")

    def _against(self) -> str:
        return ""

    def _state_under_test(self) -> ModelState:
        return self._state

    def _compared(self, values: Values) -> Values:
        return self._kept(values)

    def _ways_to_vary(self) -> list[Vary]:
        return ways_to_vary(self._spec.batch_size, with_weights=not self._updates)

    def _steps(
        self,
        forward: Callable[..., Any],
        calls: Sequence[Vary | None],
        in_float64: bool = False,
        draws: Draws | None = None,
        state: ModelState | None = None,
    ) -> Iterator[StepResult]:
        (state := state or self._state).begin_run(in_float64)
        previous: StepResult | None = None
        try:
            for call, vary in enumerate(calls):
                state.begin_call(vary)
                like = self._eager[call] if self._eager else None
                if self._updates:
                    self._updates.begin_call(like.gradients_used if like else [])
                widening = Widening() if in_float64 and self._widens else nullcontext()
                with draws or nullcontext(), widening:
                    result = take_step(state, forward, like)
                if self._updates:
                    result.add_updates(state, self._updates.own)
                if not in_float64:
                    result.note_layout(state, previous)
                if previous:
                    result.share_with(previous)
                    previous.outputs = {}
                yield (previous := result)
        finally:
            if previous:
                previous.outputs = {}

    def _run_eager_strictly(self) -> None:
        try:
            self._run_eager()
        except RuntimeError as error:
            if self._spec.deterministic or not determinism.is_refusal(error):
                raise
            with self._exempting:
                self._eager_results([None] * self._examples)
            self._run_eager()

    def _run_eager(self) -> None:
        """Settles which calls are made: those that the model itself can take."""
        for vary in self._ways_to_vary():
            calls = [*[None] * self._examples, vary]
            results = self._eager_results(calls)
            if len(results) != self._examples:
                break
        self._calls, self._eager = calls[: len(results)], results
        if unopened := [*dict.fromkeys(name for result in results for name in result.unopened)]:
            self._not_checked("unchecked_object", f"what cannot be opened: {_listed(unopened)}")

    def _eager_results(self, calls: list[Vary | None]) -> list[StepResult]:
        results: list[StepResult] = []
        try:
            for result in self._steps(self._module, calls):
                if len(results) < self._examples:
                    self._check_eager(result, len(results))
                elif not_finite(result) > not_finite(results[0]):
                    break
                results.append(result)
        except Exception as error:
            if not results or isinstance(error, NotClose) or determinism.is_refusal(error):
                raise
            if len(results) < self._examples:
                cause = describe_error(error)
                self._not_checked(
                    "unchecked_call", f"call {len(results) + 1}, in which eager raises {cause}"
                )
        return results

    def _check_eager(self, result: StepResult, call: int) -> None:
        for name, tensor in result.made.items():
            nans = (
                0 if name in self._state.begun_as_nan else count_unless_finite(torch.isnan, tensor)
            )
            if 2 * nans > tensor.numel():
                share = "all" if nans == tensor.numel() else "mostly"
                raise NotClose(
                    f"{name} is {share} NaN under eager{self._on(call)}", name, "eager_nan"
                )
        needed = {"output": ("output", "input", *HELD), "gradient": ("gradient",)}
        for kind in ["output", "gradient"][: 1 + self._spec.training] if call == 0 else ():
            found = (one for name, one in result.made.items() if name.startswith(needed[kind]))
            if not any(_count_not_finite(tensor) < tensor.numel() for tensor in found):
                raise NotClose(
                    f"nothing was compared: the model gave no finite {kind} tensor",
                    code="nothing_compared",
                )

    def _repeat_eager(self) -> None:
        self._state.begin_run()
        if self._state.loaded.amp_is_idle():
            raise NotClose(
                f"amp was not active: no operator ran in {self._spec.amp_dtype}", code="idle_amp"
            )
        eager, (again,) = self._eager[0], self._steps(self._module, [None])
        # A time or a counter, say. Those that only later calls change were not tried twice.
        self._left_out = {name for name in eager.in_python if not _equal(again, eager, name)}
        if outputs := sorted(name for name in self._left_out if name.startswith("output")):
            self._not_checked(
                "unchecked_varying", f"what differs between two eager runs: {_listed(outputs)}"
            )
        later = {name for result in self._eager for name in result.in_python} - eager.in_python
        self._left_out |= {name for name in later if not name.startswith("output")}
        try:
            check_close(
                self._kept(again.values), self._kept(eager.values), {}, self._tolerance / 10
            )
        except NotClose as mismatch:
            exempt = self._exempting.names
            cause = f"; torch has no deterministic {_listed(exempt)}" if exempt else ""
            message = f"two eager runs differ: {mismatch}{cause}"
            raise NotClose(message, mismatch.failure.subject, "eager_varies") from None

    def _references(self) -> list[Values] | None:
        """A model that reads the bits of its float32 values needs them left as they are."""
        for self._widens in (True, False):
            try:
                # Its kernels are others, and only its rounding matters.
                with determinism.strict(False):
                    return self._references_on_equal_draws()
            except NotClose as unlike:
                why_not = str(unlike)
            except Exception as error:
                why_not = describe_error(error)
        self.result.suspect.append(Doubt("no_float64", f"no float64 reference: {why_not}"))
        return None

    def _references_on_equal_draws(self) -> list[Values]:
        """On other random numbers, eager's "error" would be so large that any backend passed."""
        wide, drawn = self._watched(in_float64=True)
        if not drawn.seen or drawn.same_as(self._watched()[1]):
            check_related(wide[0], self._kept(self._eager[0].values))
            self._in_float64 = True
            return wide
        del wide
        wide, drawn = self._watched(in_float64=True, in_any_dtype=True)
        narrow, drawn_narrow = self._watched(in_any_dtype=True)
        if not drawn.same_as(drawn_narrow):
            raise NotClose("it draws other random numbers")
        check_related(wide[0], self._kept(narrow[0]))
        return with_errors_of([result.values for result in self._eager], narrow, wide)

    def _watched(
        self, in_float64: bool = False, in_any_dtype: bool = False
    ) -> tuple[list[Values], Draws]:
        draws = Draws(in_any_dtype)
        steps = self._steps(self._module, self._calls, in_float64, draws)
        return [result.values for result in steps], draws

    def _run_backend(self, state: ModelState) -> list[StepResult]:
        spec = self._spec
        state.begin_run()
        started = time.monotonic()
        compiled = programs.under_backend(state.loaded)
        if spec.compile_step and spec.backend != "eager":
            compiled = programs.whole_step(state.loaded)
        step = cudagraphs.as_one_step(compiled, spec)

        def forward(*args: Any, **kwargs: Any) -> Any:
            with compile_counters.counting_breaks():
                return step(*args, **kwargs)

        self._forward, results = forward, list[StepResult]()
        for result in self._steps(forward, self._calls, state=state):
            self._first_call_s = self._first_call_s or time.monotonic() - started
            # Later calls may take other branches, which a timed run never counts.
            if not results and backends.uses_dynamo(spec):
                self._note(graphs=compile_counters.graphs(spec))
            if not backends.uses_dynamo(spec) and compiled is not state.loaded.eager:
                self._allow_for_own_copy(compiled, result, self._eager[len(results)])
            results.append(result)
        return results

    def _allow_for_own_copy(self, program: Any, actual: StepResult, eager: StepResult) -> None:
        """A program that was traced or exported has containers and attributes of its own."""
        self._left_out |= {name for name in eager.values if name.startswith("the type of")}
        self._left_out |= {name for name in actual.values if name.startswith("the type of")}
        buffers = dict(program.named_buffers()) if isinstance(program, torch.nn.Module) else {}
        unseen = []
        for name in sorted(name for name in eager.made if name.startswith(HELD)):
            if (buffer := buffers.get(name.removeprefix("buffer "))) is not None:
                actual.add(name, buffer.detach().to("cpu", copy=True))
            elif name not in self._left_out:
                self._left_out.add(name)
                unseen.append(name)
        if unseen:
            self._not_checked(
                "unchecked_state", f"what {self._spec.backend} keeps to itself: {_listed(unseen)}"
            )

    def _compare(
        self, call: int, actual: Values, eager: Values, reference: Values, tolerance: float
    ) -> float:
        """While there is a mismatch, it looks for near ties that would excuse it."""
        actual, eager = self._compared(actual), self._compared(eager)
        tipped, trials = Tipped(actual, eager), self._trials_with_noise(call)
        unchecked: list[str] = []
        while True:
            mismatch, margin = None, 0.0
            try:
                margin = check_close(
                    actual, eager, reference, tolerance, self._passed, self._leeway
                )
            except NotClose as found:
                mismatch = found
            if not self._anywhere(bool(mismatch)) or (trial := next(trials, None)) is None:
                break
            tipped.add(trial)
            actual, unchecked = tipped.excused()
        if mismatch:
            raise mismatch
        if unchecked:
            self._not_checked("unchecked_tie", f"what a near tie decides: {_listed(unchecked)}")
        return margin

    def _trials_with_noise(self, call: int) -> Iterator[Values]:
        decisions, calls = Decisions(), self._calls[: call + 1]
        forward = decisions.around(self._module)
        if self._in_float64:
            list(self._steps(forward, calls, in_float64=True))
        for trial in range(_TIE_TRIALS):
            decisions.with_noise(trial, self._tolerance)
            try:
                *_, last = self._steps(forward, calls)
            except Exception as error:
                # The model cannot take that way of tipping its ties, which then excuses nothing.
                print(f"a trial of near ties raised {describe_error(error)}")
                continue
            if not decisions.any_inexact:
                return
            yield last.values

    def _kept(self, values: Values) -> Values:
        return {name: value for name, value in values.items() if name not in self._left_out}

    def _on(self, call: int) -> str:
        if call < self._examples:
            return f", on call {call + 1}" if call else ""
        what = (
            "input values and weights"
            if self._spec.training and not self._updates
            else "input values"
        )
        return f", on call {call + 1}, which has other {what}"

    def _not_checked(self, code: DoubtCode, what: str) -> None:
        if (doubt := Doubt(code, f"not checked: {what}")) not in self.result.suspect:
            self.result.suspect.append(doubt)

    def _note(self, **fields: Any) -> None:
        self.result = replace(self.result, **fields)


def not_finite(result: StepResult) -> int:
    """Returns how many tensors are not finite throughout."""
    return sum(_count_not_finite(one) > 0 for one in result.made.values())


def _count_not_finite(tensor: torch.Tensor) -> int:
    return count_unless_finite(lambda part: ~part.isfinite(), tensor)


def _equal(one: StepResult, other: StepResult, name: str) -> bool:
    try:
        check_close({name: one.values.get(name, "absent")}, {name: other.values[name]}, {}, 0)
    except NotClose:
        return False
    return True


def _listed(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
