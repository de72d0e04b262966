"""The accuracy check on several devices. It is that of one device, with the ranks kept in step.

Each rank runs the whole model on its own batch for a reference, and the ranks average those
gradients. A second copy of the model is then spread, and must give the same.
"""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch.distributed.tensor import DTensor

from ..accuracy.closeness import NotClose, Values, check_close
from ..accuracy.draws import Draws
from ..accuracy.further import WholeCheck
from ..accuracy.step_result import StepResult
from ..errors import Skip
from ..model.loaded_model import LoadedModel
from ..model.model_code import ModelCode
from ..model.model_state import ModelState, identical
from ..model.other_inputs import Vary
from ..protocol import WITHOUT_REFERENCE
from ..state.tensors import raw_bytes
from . import arrangement
from .batches import Batches
from .state import SpreadState, WholeState, plain_buffers, without_wrapper
from .world import World

# Each rank has its own of these, which are compared as they are.
_OF_ONE_RANK = ("output", "loss", "input", "gradient of input")


def check_for(
    world: World, batches: Batches, own: LoadedModel, code: ModelCode, tolerance: float | None
) -> WholeCheck:
    """`own` is the model as its code built it, with this rank's batch."""
    own = own.with_rewindable_inputs()
    if arrangement.is_ours_to_arrange(own):
        return _AgainstOneProcess(world, own, code, batches.are_different, tolerance)
    return _AgainstEagerRanks(world, SpreadState(arrangement.arranged(own, code)), tolerance)


class _RankCheck(WholeCheck):
    """Every rank makes the same calls whatever it finds, since the others would wait for it."""

    def __init__(self, world: World, state: ModelState, tolerance: float | None, name: str):
        super().__init__(state, tolerance)
        self._world, self._reference_name = world, name

    @contextmanager
    def _together(self) -> Iterator[None]:
        found: NotClose | None = None
        try:
            yield
        except NotClose as mismatch:
            found = mismatch
        each = self._world.gathered(found and vars(found.failure))
        if wrong := {rank: one for rank, one in enumerate(each) if one}:
            where = "every rank" if len(wrong) == self._world.size else f"rank {min(wrong)}"
            raise NotClose.of(wrong[min(wrong)]).followed_by(f", on {where}")

    def _anywhere(self, here: bool) -> bool:
        return any(self._world.gathered(here))

    def _against(self) -> str:
        return f", against {self._reference_name}"

    def _name_reference(self, in_float64: bool) -> None:
        self._note(accuracy_reference="float64, " * in_float64 + self._reference_name)


class _AgainstOneProcess(_RankCheck):
    def __init__(
        self,
        world: World,
        whole: LoadedModel,
        code: ModelCode,
        batches_differ: bool,
        tolerance: float | None,
    ) -> None:
        self._code, self._copy = code, _with_equal_weights(whole, Batches(code, whole.spec))
        self._averages = world.size > 1 and batches_differ and whole.spec.training
        self._gradients = {f"gradient of {name}" for name, _ in whole.module.named_parameters()}
        self._buffers: set[str] = set()
        without_dropout = world.size > 1 and not batches_differ and _draws(whole)
        for module in (whole.module, self._copy.module) if without_dropout else ():
            _switch_dropout_off(module)
        if without_dropout and _draws(whole):
            raise Skip("the model draws random numbers, which differ once its tensors are split")
        name = "one process, batches in turn" if self._averages else "one process"
        super().__init__(world, WholeState(whole), tolerance, name)
        if without_dropout:
            why = "dropout, which was switched off since split tensors draw other masks"
            self._not_checked("unchecked_dropout", why)

    def _expected(self) -> tuple[list[Values], list[Values] | None]:
        calls = min(self._world.gathered(len(self._calls)))
        del self._calls[calls:], self._eager[calls:]
        eager, wide = super()._expected()
        if not self._averages:
            return eager, wide
        if self._anywhere(wide is None):
            self._in_float64, wide = False, None
        averaged, wide = self._averaged(eager), wide and self._averaged(wide)
        own, mean = (
            {k: v for k, v in x[0].items() if k in self._gradients} for x in (eager, averaged)
        )
        try:
            check_close(own, mean, wide[0] if wide else {}, self._tolerance)
        except NotClose:
            return averaged, wide
        why = "the all-reduce, since a rank's own gradients pass without it"
        self._not_checked("unchecked_all_reduce", why)
        return averaged, wide

    def _averaged(self, calls: list[Values]) -> list[Values]:
        """A parameter that a rank did not use counts as a gradient of zero there."""
        means: list[Values] = []
        for values in calls:
            own = {
                k: v
                for k, v in values.items()
                if k in self._gradients and isinstance(v, torch.Tensor)
            }
            mean, before = self._world.mean_of(own), means[-1] if means else {}
            for name, new in mean.items():
                # Most calls repeat the one before, and gradients are as large as the model.
                if isinstance(old := before.get(name), torch.Tensor) and identical(new, old):
                    mean[name] = old
            means.append(values | mean)
        return means

    def _state_under_test(self) -> ModelState:
        self._state.begin_run()
        spread = arrangement.arranged(self._copy, self._code)
        whole, kept = (plain_buffers(one.module) for one in (self._state.loaded, spread))
        same = (name for name in kept if name in whole and whole[name].shape == kept[name].shape)
        self._buffers = {f"buffer {name}" for name in same}
        return SpreadState(spread)

    def _compared(self, values: Values) -> Values:
        return {
            name: value
            for name, value in self._kept(values).items()
            if name.startswith(_OF_ONE_RANK) or name in self._gradients or name in self._buffers
        }

    def _trials_with_noise(self, call: int) -> Iterator[Values]:
        """A tie on one rank moves the gradients of all, so they go on for as long as any does."""
        trials = super()._trials_with_noise(call)
        while self._anywhere((trial := next(trials, None)) is not None):
            values = trial or self._eager[call].values
            yield self._averaged([values])[0] if self._averages else values


class _AgainstEagerRanks(_RankCheck):
    """The model arranges its ranks itself, so each of its calls takes all of them."""

    def __init__(self, world: World, state: ModelState, tolerance: float | None) -> None:
        super().__init__(world, state, tolerance, "eager on the same ranks")

    def _ways_to_vary(self) -> list[Vary]:
        """Only the mildest is tried, since a rank that refused would leave others waiting."""
        return super()._ways_to_vary()[-1:]

    def _can_begin_again(self) -> bool:
        return False

    def _references_on_equal_draws(self) -> list[Values]:
        raise NotClose("the model arranges its own ranks, so one process cannot run it")

    def _trials_with_noise(self, call: int) -> Iterator[Values]:
        return iter(())

    def _expected(self) -> tuple[list[Values], list[Values] | None]:
        self._state.begin_run()
        self._check_copies_agree(self._eager[0])
        return super()._expected()

    def _check_copies_agree(self, result: StepResult) -> None:
        """Where the ranks hold one parameter and get different gradients, they drift apart."""
        named = without_wrapper(self._state.loaded.module).named_parameters()
        held = {f"gradient of {name}": one for name, one in named if not isinstance(one, DTensor)}
        held = {name: one for name, one in held.items() if name in result.values}
        every = self._world.gathered({name: zlib.crc32(raw_bytes(x)) for name, x in held.items()})
        copies = [name for name in held if len({one.get(name) for one in every}) == 1]
        if len(copies) < len(held):
            # The parts of a split tensor are alike too, if it began as zeros.
            copies = [name for name in copies if held[name].min() < held[name].max()]
        own = {name: result.values[name] for name in copies}
        first = self._world.of_first_rank(own)
        with self._together():
            try:
                check_close(own, first, {}, self._tolerance * WITHOUT_REFERENCE)
            except NotClose as mismatch:
                against = ", against the first rank's copy of it"
                raise mismatch.followed_by(against, "copies_differ") from None


def _with_equal_weights(whole: LoadedModel, batches: Batches) -> LoadedModel:
    """Builds a second copy on the same inputs. Both get the first rank's weights, as under DDP."""
    copy = replace(
        batches.loaded_for(0), args=whole.args, kwargs=whole.kwargs, targets=whole.targets
    )
    for one in (whole, copy):
        arrangement.give_lazy_parameters_a_size(one)
    held = ([*one.module.parameters(), *one.module.buffers()] for one in (whole, copy))
    for tensor, other in zip(*held, strict=True):
        torch.distributed.broadcast(first := tensor.detach().contiguous(), 0)
        for target in (tensor.detach(), other.detach()):
            if not identical(target, first):
                target.copy_(first)
    return copy


def _draws(loaded: LoadedModel) -> bool:
    state = ModelState(loaded)
    with Draws() as draws:
        loaded.forward()
    state.begin_run()
    return bool(draws.seen)


def _switch_dropout_off(module: torch.nn.Module) -> None:
    """A rank draws masks for its own part, which are not those parts of one process's masks."""
    for part in module.modules():
        for name, value in vars(part).items():
            is_rate = "drop" in name or (name == "p" and "Dropout" in type(part).__name__)
            if is_rate and isinstance(value, float):
                vars(part)[name] = 0.0
