"""State that a model carries from one step to the next, so that later steps do other work.

A model may remember its last input, or keep a cache that grows. Such state is put back between
steps. A table that is built once, or a count of calls, is a part of the steady state and stays.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ....schemas.doubts import Doubt
from .. import private
from ..measure.observation import EagerMode
from ..model.loaded_model import LoadedModel
from ..model.model_state import module_parts
from ..model.other_inputs import moved_round
from ..state.lazy import finish_lazy_parts
from ..state.snapshot import Snapshot
from ..state.tensors import map_tensors, tensors_in, walk

# Other values may take another branch, so only this much more work shows a memory.
_REMEMBERED = 1.25
# A step that reads fewer of the weights than this may be reading a result that it kept.
_SHARE_OF_WEIGHTS = 0.9


class _Habit(NamedTuple):
    words: str
    # Says whether so much work is that of a step on the example inputs, with nothing carried over.
    is_cured_by: Callable[[int], bool]


class Carried:
    """Make it before the first step, and call `look` after it."""

    def __init__(self, loaded: LoadedModel) -> None:
        self._loaded, self._start = loaded, Snapshot(loaded.module, with_tensors=False)
        self._held = self._all_held()
        self._has_looked = self.must_be_put_back = False
        self.doubts: list[Doubt] = []

    def put_back(self) -> None:
        if self.must_be_put_back:
            self._start.restore()

    def look(self) -> None:
        """Only a model that has changed itself takes the further steps that this needs."""
        before, self._held = self._held, []
        now = self._all_held() if before else []
        if [(id(one), n) for one, n in before] != [(id(one), n) for one, n in now]:
            self._examine(may_put_back=True)

    def look_if_idle(self, read: list[torch.UntypedStorage]) -> None:
        """What is kept outside the module, as by `functools.cache`, shows only in idle weights."""
        weights = [
            one for one in self._loaded.module.parameters() if type(one) is torch.nn.Parameter
        ]
        places = {storage.data_ptr() for storage in read}
        dense = [one for one in weights if one.layout == torch.strided and one.dim() > 1]
        used = sum(one.untyped_storage().data_ptr() in places for one in dense)
        if used < _SHARE_OF_WEIGHTS * len(dense) and not self._has_looked:
            self._examine(may_put_back=False)

    def _examine(self, may_put_back: bool) -> None:
        self._has_looked, now = True, Snapshot(self._loaded.module, with_tensors=False)
        try:
            habit = self._habit()
        except Exception as error:
            print(f"the model did not take other input values: {error!r}")
            habit = None
        if habit and may_put_back:
            # Twice, since what is written into a tensor is not put back, and would show only then.
            for _ in range(2):
                self._start.restore()
                work = self._work(self._inputs(torch.clone))
            self.must_be_put_back = habit.is_cured_by(work)
        if self.must_be_put_back:
            self._start.restore()
            return
        now.restore()
        if habit:
            text = f"the timed steps do other work than a first one: {habit.words}"
            self.doubts.append(Doubt("carried_state", text))

    def _habit(self) -> _Habit | None:
        size = self._loaded.spec.batch_size
        other = self._inputs(lambda one: one.clone().copy_(moved_round(size, 0, one)))
        second, third, fourth = map(self._work, (self._inputs(torch.clone), other, other))
        if third > _REMEMBERED * fourth:
            words = "the model remembers its last input"
            return _Habit(words, lambda work: third / _REMEMBERED < work < third * _REMEMBERED)
        if second < third < fourth:
            return _Habit("the model's state grows with each step", lambda work: work < second)
        return None

    def _inputs(self, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
        return map_tensors(change, (self._loaded.args, self._loaded.kwargs))

    def _work(self, inputs: Any) -> int:
        before = Snapshot(inputs)
        work = _Work()
        with self._loaded.autocast(), work:
            finish_lazy_parts(self._loaded.module(*inputs[0], **inputs[1]))
        before.restore()
        return work.values

    def _all_held(self) -> list[tuple[Any, int]]:
        """Returns each with the count of writes to it. Training writes to its tensors anyway."""
        counts_writes = not self._loaded.spec.training and private.VERSION.exists()
        held = (one for _, one in walk(self._loaded.module, "", module_parts))
        return [
            (one, private.version_of(one) if counts_writes and isinstance(one, torch.Tensor) else 0)
            for one in held
        ]


class _Work(EagerMode):
    """Counts the values that operators read and make. A view does neither."""

    values = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        if not getattr(func, "is_view", False):
            self.values += sum(one.numel() for one in tensors_in((args, output)))
        return output
