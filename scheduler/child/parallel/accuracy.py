"""The accuracy check on several devices: the ranks together, against one process.

Every rank makes the same calls whatever it finds, since the others would wait for it.
"""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from ..accuracy.check import default_tolerance
from ..accuracy.closeness import Leeway, NotClose, Values, check_close
from ..accuracy.draws import Draws
from ..compiler import backends, compile_counters, cudagraphs
from ..errors import Skip, describe_error
from ..model.loaded_model import LoadedModel
from ..model.model_code import ModelCode
from ..model.model_state import ModelState
from ..protocol import WITHOUT_REFERENCE, AccuracyResult
from ..state.tensors import raw_bytes
from . import arrangement, reference
from .batches import Batches, joined
from .reference import Reference, of_kinds
from .world import World

# DDP forms its buckets anew for the second, and a cudagraph first replays in the third.
_CALLS = 3
_OWN_RANKS = "the model arranges its own ranks, so one process cannot run it"


class RankCheck:
    """`own` is the model, still whole, with this rank's batch."""

    def __init__(self, world: World, batches: Batches, own: LoadedModel, tolerance: float | None):
        self._world, self._batches, self._own, self._spec = world, batches, own, own.spec
        # Whose random numbers it draws.
        self._seed = world.rank if batches.are_different else 0
        self._tolerance = tolerance or default_tolerance(own.spec)
        self._result, self._calls = AccuracyResult(self._tolerance), _CALLS

    def run(self, code: ModelCode) -> AccuracyResult:
        try:
            self._run(code)
        except NotClose as mismatch:
            return replace(self._result, mismatch=str(mismatch))
        return self._result

    def _run(self, code: ModelCode) -> None:
        spec, is_ours = self._spec, arrangement.is_ours_to_arrange(self._own)
        expected = self._of_one_process() if is_ours else []
        self._calls = min(self._world.gathered(self._calls)) if is_ours else 1
        loaded = arrangement.arranged(self._own, code)
        results = self._results(loaded, loaded.module)
        self._check_eager(loaded, results[0])
        if not is_ours:
            expected = [Reference("eager on the same ranks", results[0], why_not_wide=_OWN_RANKS)]
            self._check_copies_agree(loaded, results[0])
        if spec.backend != "eager":
            self._compare(results, expected)
            results.clear()
            step = cudagraphs.as_one_step(backends.prepare(loaded), spec)
            with compile_counters.counting_breaks():
                results = self._results(loaded, step)
            self._note(graphs=compile_counters.graphs(spec))
        elif not is_ours:
            results = self._results(loaded, loaded.module)
        self._note(tensors_compared=len(expected[0].eager))
        self._compare(results, expected)

    @contextmanager
    def _together(self) -> Iterator[None]:
        """What one rank finds ends the check on all."""
        found = ""
        try:
            yield
        except NotClose as mismatch:
            found = str(mismatch)
        if wrong := {rank: one for rank, one in enumerate(self._world.gathered(found)) if one}:
            where = "every rank" if len(wrong) == self._world.size else f"rank {min(wrong)}"
            raise NotClose(f"{wrong[min(wrong)]}, on {where}")

    def _of_one_process(self) -> list[Reference]:
        """What it gives for the joined batch if it can take that, then for the batches in turn."""
        world, own = self._world, self._own
        arrangement.give_lazy_parameters_a_size(own)
        for tensor in (*own.module.parameters(), *own.module.buffers()):
            # As DDP does, for a model that no seed makes the same twice.
            torch.distributed.broadcast(first := tensor.detach().contiguous(), 0)
            if not tensor.is_contiguous():
                tensor.detach().copy_(first)
        if world.size > 1 and not self._batches.are_different:
            self._do_without_dropout()
        begun = world.collectives_begun
        alone = reference.on_one_batch(own, self._seed)
        self._check_repeats(alone)
        if not (world.size > 1 and self._batches.are_different and self._spec.training):
            return [alone]

        own_gradients, alone = of_kinds(alone.eager, "gradient"), alone.only("output")
        if world.collectives_begun != begun:
            # They depend on the others' batches, as under SyncBatchNorm.
            self._not_checked("the outputs, since the model's own code has collectives")
            alone = alone.only()
        each = [self._batches.made_different(rank, world.size) for rank in range(world.size)]
        expected = [reference.in_turn(each)]
        if self._agree(own_gradients, expected[0].only("gradient")):
            self._not_checked("the all-reduce, since a rank's own gradients pass without it")
        try:
            expected.insert(0, reference.on_one_batch(joined(each), 0, "one process, joined batch"))
        except Exception as error:
            print(f"one process cannot take the joined batch: {describe_error(error)}")
        expected = [one.with_outputs_of(alone) for one in expected]
        return expected[:1] if self._agree(expected[-1].eager, expected[0]) else expected

    def _check_repeats(self, alone: Reference) -> None:
        state = ModelState(self._own)
        first, second = reference.take_steps(self._own, self._own.module, self._seed, 2)
        state.begin_run()
        with self._together():
            try:
                check_close(first, alone.eager, {}, self._tolerance / 10)
            except NotClose as mismatch:
                raise NotClose(f"two eager runs differ: {mismatch}") from None
        if not self._agree(second, alone):
            # It keeps something in Python, which cannot be put back once it is spread.
            self._calls = 1

    def _do_without_dropout(self) -> None:
        """A rank draws masks for its own part, which are not those parts of one process's masks."""
        if not self._draws():
            return
        for part in self._own.module.modules():
            for name, value in vars(part).items():
                is_rate = "drop" in name or (name == "p" and "Dropout" in type(part).__name__)
                if is_rate and isinstance(value, float):
                    vars(part)[name] = 0.0
        self._not_checked("dropout, which was switched off since split tensors draw other masks")
        if self._draws():
            raise Skip("the model draws random numbers, which differ once its tensors are split")

    def _draws(self) -> bool:
        state = ModelState(self._own)
        with Draws() as draws:
            self._own.forward()
        state.begin_run()
        return bool(draws.seen)

    def _results(self, loaded: LoadedModel, forward: Callable[..., Any]) -> list[Values]:
        """With the mean of the ranks' losses."""
        results = reference.take_steps(loaded, forward, self._seed, self._calls)
        for values in results if self._spec.training and self._batches.are_different else ():
            loss: Any = values["loss"]
            losses = self._world.gathered(loss.tolist())
            values["loss"] = torch.tensor(losses, dtype=loss.dtype, device="cpu").mean(0)
        return results

    def _check_eager(self, loaded: LoadedModel, values: Values) -> None:
        tensors: dict[str, Any] = values
        with self._together():
            if loaded.amp_is_idle():
                raise NotClose(f"amp was not active: no operator ran in {self._spec.amp_dtype}")
            for name, tensor in tensors.items():
                if 2 * tensor.isnan().sum() > tensor.numel():
                    raise NotClose(f"{name} is mostly NaN under eager")
            for kind in ["output", "gradient"][: 1 + self._spec.training]:
                if not any(tensors[name].isfinite().any() for name in of_kinds(values, kind)):
                    raise NotClose(f"nothing was compared: the model gave no finite {kind} tensor")

    def _check_copies_agree(self, loaded: LoadedModel, values: Values) -> None:
        """Where the ranks hold one parameter and get different gradients, they drift apart."""
        named = reference.without_wrapper(loaded.module).named_parameters()
        held = {f"gradient of {name}": one for name, one in named if not isinstance(one, DTensor)}
        held = {name: one for name, one in held.items() if name in values}
        every = self._world.gathered({name: zlib.crc32(raw_bytes(x)) for name, x in held.items()})
        copies = [name for name in held if len({one.get(name) for one in every}) == 1]
        if len(copies) < len(held):
            # The parts of a split tensor are alike too, if it began as zeros.
            copies = [name for name in copies if held[name].min() < held[name].max()]
        own = {name: values[name] for name in copies}
        first = self._world.of_first_rank(own)
        with self._together():
            try:
                check_close(own, first, {}, self._tolerance * WITHOUT_REFERENCE)
            except NotClose as mismatch:
                raise NotClose(f"{mismatch}, against the first rank's copy of it") from None

    def _compare(self, results: list[Values], expected: list[Reference]) -> None:
        """Of two references that differ, either will do: ranks may share a norm's statistics."""
        chosen = next((one for one in expected[:-1] if self._agree(results[0], one)), expected[-1])
        self._note(accuracy_reference=("" if chosen.wide is None else "float64, ") + chosen.name)
        # Only the first rank's result is kept, and any rank may be the one without.
        if why_not := next(filter(None, self._world.gathered(chosen.why_not_wide)), None):
            doubt = f"no float64 reference: {why_not}"
            self._result.suspect.extend({doubt}.difference(self._result.suspect))
        margins = []
        with self._together():
            for call, values in enumerate(results):
                try:
                    margins.append(self._margin(values, chosen))
                except NotClose as mismatch:
                    on = f", on call {call + 1}" if call else ""
                    raise NotClose(f"{mismatch}, against {chosen.name}{on}") from None
        self._note(accuracy_margin=max(margins) if self._result.tensors_compared else None)

    def _margin(self, values: Values, expected: Reference) -> float:
        if not of_kinds(expected.eager, "output"):
            values = of_kinds(values, "loss", "gradient")
        tolerance = self._tolerance * (WITHOUT_REFERENCE if expected.wide is None else 1)
        leeway = Leeway(self._spec.mask_iou, self._spec.noisy_small_tensors)
        return check_close(values, expected.eager, expected.wide or {}, tolerance, None, leeway)

    def _agree(self, values: Values, expected: Reference) -> bool:
        try:
            self._margin(values, expected)
        except NotClose:
            return False
        return True

    def _not_checked(self, what: str) -> None:
        self._result.suspect.append(f"not checked: {what}")

    def _note(self, **fields: Any) -> None:
        self._result = replace(self._result, **fields)
