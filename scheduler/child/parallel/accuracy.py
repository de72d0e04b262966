"""The accuracy check on several devices: the ranks together, against one process.

Every rank makes the same calls whatever it finds, since the others would wait for it.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from .. import backends, compile_counters, cudagraphs
from ..accuracy import default_tolerance
from ..closeness import Leeway, NotClose, Values, check_close, check_related
from ..draws import Draws
from ..errors import Skip, describe_error
from ..loaded_model import LoadedModel
from ..model_code import ModelCode
from ..model_state import ModelState
from ..protocol import WITHOUT_REFERENCE, AccuracyResult
from ..snapshot import Snapshot
from ..tensors import map_tensors, named_tensors, raw_bytes
from . import arrangement
from .batches import Batches, joined, seed_anew_for
from .world import World

# DDP forms its buckets anew for the second, and a cudagraph first replays in the third.
_CALLS = 3
# Keeps float16 gradients from vanishing.
_FLOAT16_SCALE = 128.0
_JOINED, _IN_TURN = "one process, joined batch", "one process, batches in turn"


@dataclass(frozen=True)
class _Expected:
    """Eager's values, and the same in float64 where they can be had."""

    name: str
    eager: Values
    wide: Values | None = None


class RankCheck:
    def __init__(
        self,
        world: World,
        batches: Batches,
        code: ModelCode,
        own: LoadedModel,
        tolerance: float | None,
    ) -> None:
        self._world, self._batches, self._code, self._spec = world, batches, code, own.spec
        # Whose random numbers it draws.
        self._seed = world.rank if batches.are_different else 0
        self._own, self._tolerance = own, tolerance or default_tolerance(own.spec)
        self._result, self._calls = AccuracyResult(self._tolerance), _CALLS

    def run(self) -> AccuracyResult:
        try:
            self._run()
        except NotClose as mismatch:
            return replace(self._result, mismatch=str(mismatch))
        return self._result

    def _run(self) -> None:
        is_ours = arrangement.is_ours_to_arrange(self._own)
        expected = self._of_one_process() if is_ours else []
        loaded = arrangement.arranged(self._own, self._code)
        eager = self._results(loaded, loaded.module)
        expected = expected or [_Expected("eager on the same ranks", eager[0])]
        self._together(lambda: self._check_eager(loaded, eager[0]))
        if not is_ours and self._spec.training:
            self._check_replicas_agree(loaded, eager[0])
        if self._spec.backend != "eager":
            self._together(lambda: self._compare(eager if is_ours else [], expected))
            step = cudagraphs.as_one_step(backends.prepare(loaded), self._spec)
            with compile_counters.counting_breaks():
                actual = self._results(loaded, step)
            if backends.uses_dynamo(self._spec):
                self._note(graphs=compile_counters.graphs(self._spec))
        else:
            actual = eager
        self._note(tensors_compared=len(expected[0].eager))
        self._together(lambda: self._compare(actual if is_ours else actual[:1], expected))

    def _together(self, check: Callable[[], None]) -> None:
        """What one rank finds ends the check on all."""
        try:
            check()
            found = ""
        except NotClose as mismatch:
            found = str(mismatch)
        wrong = {rank: one for rank, one in enumerate(self._world.gathered(found)) if one}
        if wrong:
            every = len(wrong) == self._world.size
            raise NotClose(
                f"{wrong[min(wrong)]}, on {'every rank' if every else f'rank {min(wrong)}'}"
            )

    def _of_one_process(self) -> list[_Expected]:
        """What it gives for the joined batch if it can take that, then for each batch in turn."""
        world, own = self._world, self._own
        arrangement.give_lazy_parameters_a_size(own)
        for tensor in (*own.module.parameters(), *own.module.buffers()):
            # As DDP does, for a model that no seed makes the same twice.
            torch.distributed.broadcast(dense := tensor.detach().contiguous(), 0)
            tensor.detach().copy_(dense) if not tensor.is_contiguous() else None
        if not self._batches.are_different:
            self._do_without_dropout()
        begun = world.collectives_begun
        ranks = range(world.size if self._batches.are_different and self._spec.training else 0)
        each = [self._batches.made_different(rank, world.size) for rank in ranks]
        alone = self._alone(own, self._seed)
        self._together(lambda: self._check_repeats(alone))
        if world.collectives_begun != begun and each:
            # Its outputs depend on the others' batches, as under SyncBatchNorm.
            self._not_checked("the outputs, since the model's own code has collectives")
            alone = _Expected(alone.name, {}, alone.wide and {})
        if len(each) < 2:
            return [alone]
        expected = [_mean(_IN_TURN, map(self._alone, each, ranks))]
        try:
            expected.insert(0, replace(self._alone(joined(each), 0), name=_JOINED))
        except Exception as error:
            print(f"one process cannot take the joined batch: {describe_error(error)}")
        if self._agree(_shared(alone.eager, "gradient"), _only(expected[-1], "gradient")):
            self._not_checked("the all-reduce, since each rank's own gradients pass without it")
        return [_with_outputs_of(alone, one) for one in expected]

    def _alone(self, loaded: LoadedModel, rank: int) -> _Expected:
        state, narrow, drawn = ModelState(loaded), Draws(), Draws()
        try:
            with narrow:
                eager = _step(loaded, loaded.module, rank)
            state.begin_run(in_float64=True)
            try:
                with drawn:
                    wide = _step(loaded, loaded.module, rank, in_float64=True)
                check_related(wide, eager)
                # On other random numbers, eager's "error" would let anything pass.
                return _Expected("one process", eager, wide if drawn.same_as(narrow) else None)
            except Exception as error:
                print(f"no float64 reference: {describe_error(error)}")
                return _Expected("one process", eager)
        finally:
            state.begin_run()

    def _check_repeats(self, alone: _Expected) -> None:
        state = ModelState(self._own)
        first, second = self._steps(self._own, self._own.module, 2)
        state.begin_run()
        try:
            check_close(first, alone.eager, {}, self._tolerance / 10)
        except NotClose as mismatch:
            raise NotClose(f"two eager runs differ: {mismatch}") from None
        if not self._agree(second, alone):
            # It keeps something in Python, which cannot be put back once it is spread.
            self._calls = 1

    def _do_without_dropout(self) -> None:
        """A rank draws masks for its own part, which are not those parts of one process's masks."""
        if self._world.size == 1 or not self._draws():
            return
        for part in self._own.module.modules():
            for name, value in vars(part).items():
                is_rate = name == "p" and "Dropout" in type(part).__name__
                if isinstance(value, float) and (is_rate or "drop" in name):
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

    def _steps(self, loaded: LoadedModel, forward: Callable[..., Any], calls: int) -> list[Values]:
        buffers = Snapshot([one for one in loaded.module.buffers() if type(one) is torch.Tensor])
        results = []
        for _ in range(calls):
            results.append(_step(loaded, forward, self._seed))
            buffers.restore()
        return results

    def _results(self, loaded: LoadedModel, forward: Callable[..., Any]) -> list[Values]:
        """With the mean of the ranks' losses, under the names that one process has."""
        results = self._steps(loaded, forward, min(self._world.gathered(self._calls)))
        prefix = "gradient of module." if loaded.module is not self._own.module else None
        is_ddp = prefix and getattr(loaded.module, "module", None) is self._own.module
        for values in results:
            if "loss" in values and self._batches.are_different:
                losses: list[Any] = self._world.gathered(values["loss"])
                values["loss"] = torch.stack(losses).mean(0)
            for name in [name for name in values if is_ddp and name.startswith("gradient")]:
                values[name.replace("module.", "", 1)] = values.pop(name)
        return results

    def _check_eager(self, loaded: LoadedModel, values: Values) -> None:
        for kind in ["output", "gradient"][: 1 + self._spec.training]:
            found: Iterable[Any] = _shared(values, kind).values()
            if not any(tensor.isfinite().any() for tensor in found):
                raise NotClose(f"nothing was compared: the model gave no finite {kind} tensor")
        for name, value in values.items():
            if isinstance(value, torch.Tensor) and 2 * value.isnan().sum() > value.numel():
                raise NotClose(f"{name} is mostly NaN under eager")
        if (amp := self._spec.amp_dtype) and loaded.amp_is_idle():
            raise NotClose(f"amp was not active: no operator ran in {amp}")

    def _check_replicas_agree(self, loaded: LoadedModel, values: Values) -> None:
        """Where the ranks hold one parameter and get different gradients, they drift apart."""
        own = {
            f"gradient of {name}": hash(tuple(raw_bytes(one.flatten()[:4096])))
            for name, one in loaded.module.named_parameters()
            if not isinstance(one, DTensor)
        }
        every = self._world.gathered(own)
        names = [name for name in own if all(one.get(name) == own[name] for one in every)]
        mine = {name: values[name] for name in names if name in values}
        first = self._world.gathered(mine)[0]

        def check() -> None:
            try:
                check_close(mine, first, {}, self._tolerance * WITHOUT_REFERENCE)
            except NotClose as mismatch:
                raise NotClose(f"{mismatch}, against the first rank's copy of it") from None

        self._together(check)

    def _compare(self, results: list[Values], expected: list[_Expected]) -> None:
        """The joined batch speaks only for a model that gives the same on it as in turn."""
        first, last = expected[0], expected[-1]
        joins = self._agree(last.eager, first) or all(self._agree(one, first) for one in results)
        chosen = first if joins else last
        precision = "float64" if chosen.wide is not None else "eager"
        self._note(
            accuracy_reference=f"{precision}, {chosen.name}".replace("eager, eager", "eager")
        )
        margins = []
        for call, values in enumerate(results):
            try:
                margins.append(self._margin(values, chosen))
            except NotClose as mismatch:
                on = f", on call {call + 1}" if call else ""
                raise NotClose(f"{mismatch}, against {chosen.name}{on}") from None
        self._note(accuracy_margin=max(margins, default=None))

    def _margin(self, values: Values, expected: _Expected) -> float:
        if not _shared(expected.eager, "output"):
            values = _shared(values, "loss", "gradient")
        tolerance = self._tolerance * (WITHOUT_REFERENCE if expected.wide is None else 1)
        leeway = Leeway(self._spec.mask_iou, self._spec.noisy_small_tensors)
        return check_close(values, expected.eager, expected.wide or {}, tolerance, None, leeway)

    def _agree(self, values: Values, expected: _Expected) -> bool:
        try:
            self._margin(values, expected)
        except NotClose:
            return False
        return True

    def _not_checked(self, what: str) -> None:
        self._result.suspect.append(f"not checked: {what}")

    def _note(self, **fields: Any) -> None:
        self._result = replace(self._result, **fields)


def _step(
    loaded: LoadedModel, forward: Callable[..., Any], rank: int, in_float64: bool = False
) -> Values:
    """Its outputs, loss and gradients, each whole."""
    args, kwargs = map_tensors(torch.clone, (loaded.args, loaded.kwargs))
    seed_anew_for(rank)
    with nullcontext() if in_float64 else loaded.autocast():
        output = forward(*args, **kwargs)
        output = list(output) if isinstance(output, Iterator) else output
        loss = loaded.loss(output) if loaded.spec.training else None
    values: Values = {name: _whole(one) for name, one in named_tensors(output, "output")}
    if loss is not None:
        values["loss"] = _whole(loss)
        scale = _FLOAT16_SCALE if loaded.spec.amp_dtype == "float16" else 1.0
        (loss * scale).backward()
        for name, parameter in loaded.module.named_parameters():
            if parameter.grad is not None:
                values[f"gradient of {name}"] = _whole(parameter.grad) / scale
            parameter.grad = None
    return values


def _whole(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach()
    tensor = tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
    return tensor.to_dense().to("cpu").clone()


def _shared(values: Values, *kinds: str) -> Values:
    return {name: value for name, value in values.items() if name.startswith(kinds)}


def _only(expected: _Expected, *kinds: str) -> _Expected:
    wide = None if expected.wide is None else _shared(expected.wide, *kinds)
    return _Expected(expected.name, _shared(expected.eager, *kinds), wide)


def _with_outputs_of(alone: _Expected, together: _Expected) -> _Expected:
    outputs, rest = _only(alone, "output"), _only(together, "loss", "gradient")
    wide = None if outputs.wide is None or rest.wide is None else outputs.wide | rest.wide
    return _Expected(together.name, outputs.eager | rest.eager, wide)


def _mean(name: str, each: Iterable[_Expected]) -> _Expected:
    """One at a time, since each is as large as the model."""
    sums: tuple[dict[str, Any], dict[str, Any]] = {}, {}
    count, has_wide = 0, True
    for one in (_only(one, "loss", "gradient") for one in each):
        count, has_wide = count + 1, has_wide and one.wide is not None
        for total, values in zip(sums, (one.eager, one.wide or {}), strict=True):
            total |= {key: total.get(key, 0) + value for key, value in values.items()}
    eager, wide = ({key: value / count for key, value in total.items()} for total in sums)
    return _Expected(name, eager, wide if has_wide else None)
