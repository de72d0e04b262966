"""Further tries of a model that has passed on its examples: other sizes, and other values.

Their order depends only on the case, so that a number names the same trial in another process.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import zip_longest

import torch

from ..model.loaded_model import LoadedModel
from ..model.other_inputs import Vary, moved_round
from ..protocol import other_sizes

# A dimension of an input: the tensor's number, and the dimension's.
_Places = list[tuple[int, int]]
_Kind = Callable[[torch.Tensor, torch.Generator], torch.Tensor]
_MOST_DRAWS = 200
_CALLS_OF_A_LONG_RUN = 9
# Far above rounding, so that what was nearly a tie no longer is.
_NUDGE = 1 / 32


@dataclass(frozen=True)
class OtherInputs:
    calls: list[Vary]
    # It completes a sentence about a wrong value.
    words: str
    is_of_sizes: bool = False
    # Whether it takes much more memory and time than the examples do.
    is_large: bool = False

    def nudged(self, number: int) -> "OtherInputs":
        """Returns nearly the same trial. Zeros stay zeros, and equal values stay equal."""
        return replace(self, calls=[_with_nudge(one, number) for one in self.calls])


def trials_for(
    loaded: LoadedModel, inputs: list[torch.Tensor], has_state: bool
) -> Iterator[OtherInputs]:
    if loaded.spec.dynamic:
        # All at once, since each trial changes the very tensors whose sizes these are made from.
        rounds = zip_longest(*([*_of_sizes(one, inputs)] for one in _dynamic(loaded, inputs)))
        yield from (trial for one_round in rounds for trial in one_round if trial)
    if has_state:
        calls = [_draw(loaded, 4 * k) for k in range(_CALLS_OF_A_LONG_RUN)]
        yield OtherInputs(calls, f"within {len(calls)} calls on other input values")
    for number in range(_MOST_DRAWS):
        yield OtherInputs([_draw(loaded, number)], f"on draw {number + 1} of other input values")


def _dynamic(loaded: LoadedModel, inputs: list[torch.Tensor]) -> list[_Places]:
    """Returns the sets of dimensions that may change together. Eager will say which really can."""
    numbers = {id(tensor): number for number, tensor in enumerate(inputs)}
    known = zip(loaded.inputs, loaded.batch_dimensions, strict=False)
    batch = {(numbers[id(one)], k) for one, some in known if id(one) in numbers for k in some}
    given = {id(tensor) for tensor in loaded.inputs}
    sizes = {inputs[number].size(k) for number, k in batch}
    for number, target in enumerate(inputs):
        if id(target) not in given and target.dim() and target.size(0) in sizes:
            batch.add((number, 0))
    found: dict[object, _Places] = defaultdict(list, {"batch": sorted(batch)})
    # A card does not survive an index out of range, which only a smaller table could cause.
    is_safe = loaded.spec.device == "cpu" or len({one.is_floating_point() for one in inputs}) == 1
    for number, tensor in enumerate(inputs if loaded.spec.dynamic == "shapes" and is_safe else ()):
        for k, size in enumerate(tensor.shape):
            # Torch compiles a size of 1 as a constant.
            for key in [(size, k), size] if size > 1 else ():
                found[key].append((number, k))
    distinct = dict.fromkeys(tuple(places) for places in found.values() if places)
    return [list(one) for one in distinct if inputs[one[0][0]].size(one[0][1]) > 1]


def _of_sizes(places: _Places, inputs: list[torch.Tensor]) -> Iterator[OtherInputs]:
    first = inputs[places[0][0]]
    old = first.size(places[0][1])
    # A longer sequence may run off the end of a table of positions.
    may_grow = first.is_cpu or first.is_floating_point() or all(k == 0 for _, k in places)
    for new in other_sizes(old):
        if may_grow or new < old:
            shapes = [list(tensor.shape) for tensor in inputs]
            for number, k in places:
                shapes[number][k] = new
            words = f"on inputs of shape {', '.join(map(str, shapes[:4]))}"
            yield OtherInputs([Vary(partial(_resized, shapes))], words, True, new > 1.5 * old + 3)


def _resized(shapes: list[list[int]], number: int, tensor: torch.Tensor) -> torch.Tensor:
    """A dimension that grows repeats its values, and floats are made to differ a little."""
    for k, size in enumerate(shapes[number]):
        if size != (old := tensor.size(k)):
            places = torch.arange(size, device=tensor.device)
            tensor = tensor.index_select(k, places % old)
            if tensor.is_floating_point():
                shrink = 1 - places // old / (2 * size)
                tensor = tensor * shrink.view(-1, *[1] * (tensor.dim() - k - 1)).to(tensor)
    return tensor


def _draw(loaded: LoadedModel, seed: int) -> Vary:
    """Every other draw is the model's own `example_inputs`, whose values are surely valid."""
    made_up = partial(_drawn, _KINDS[seed // 2 % len(_KINDS)], seed)

    def change(number: int, tensor: torch.Tensor) -> torch.Tensor:
        fresh = own()[number] if number < len(own()) else tensor
        is_new = fresh.shape == tensor.shape and not torch.equal(fresh.to(tensor), tensor)
        return fresh.to(tensor) if is_new else made_up(number, tensor)

    own = cache(lambda: [] if seed % 2 else loaded.inputs_from_seed(seed + 1))
    return Vary(change, seed=seed + 2)


def _drawn(kind: _Kind, seed: int, number: int, tensor: torch.Tensor) -> torch.Tensor:
    chance = torch.Generator().manual_seed(1000 * seed + number)
    if not tensor.is_floating_point() or tensor.itemsize == 1 or not tensor.isfinite().all():
        return moved_round(0, number, tensor, by=1 + seed)
    values = tensor.cpu().double()
    return kind(values, chance).to(tensor) if values.numel() > 1 else tensor * (1 - _NUDGE)


def _shuffled(values: torch.Tensor, chance: torch.Generator) -> torch.Tensor:
    return values.flatten()[torch.randperm(values.numel(), generator=chance)].view(values.shape)


def _spread(factor: float, values: torch.Tensor, chance: torch.Generator) -> torch.Tensor:
    """Values that are all of one sign, as probabilities are, stay within their range."""
    values = _shuffled(values, chance)
    has_both_signs = values.min() < 0 < values.max()
    return values * (factor if has_both_signs else min(factor, 1 / factor))


def _with_zeros(values: torch.Tensor, chance: torch.Generator) -> torch.Tensor:
    return _shuffled(values, chance) * (torch.rand(values.shape, generator=chance) > 0.25)


def _with_ties(values: torch.Tensor, chance: torch.Generator) -> torch.Tensor:
    return (_shuffled(values, chance) * 2).round() / 2


def _with_nudge(vary: Vary, seed: int) -> Vary:
    nudge = partial(_nudged, seed)
    return Vary(lambda number, tensor: nudge(vary.inputs(number, tensor)), nudge, vary.seed)


def _nudged(seed: int, tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.is_floating_point() or tensor.itemsize == 1:
        return tensor
    waves = (tensor.double().nan_to_num(0, 0, 0).abs() * (1e4 + 777 * seed)).sin()
    return (tensor * (1 - _NUDGE * waves.abs())).to(tensor.dtype)


_KINDS: tuple[_Kind, ...] = (
    partial(_spread, 4), _with_ties, _with_zeros, partial(_spread, 0.1), _shuffled,
    partial(_spread, 30),
)  # fmt: skip
