"""Where a step's outputs lie in memory. A caller who writes to one or keeps it depends on that."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch

from ..model.model_state import identical, is_plain
from .closeness import NotClose

ByName = dict[str, torch.Tensor]
EARLIER = "the previous call's "


@dataclass(frozen=True)
class Layout:
    # For each tensor that overlaps another, the name of the first such.
    shared: dict[str, str] = field(default_factory=dict)
    # The strides of each dense output, except those inside an object such as a key-value cache.
    # Inductor gives those another layout, and only the object's own code reads them.
    strides: dict[str, tuple[int, ...]] = field(default_factory=dict)
    # The outputs of the call before that this one changed.
    overwritten: frozenset[str] = frozenset()


def layout_of(
    outputs: ByName, handed_over: set[str], held: ByName, earlier: ByName, their_copies: ByName
) -> Layout:
    """`held` is what the model and its inputs hold. `earlier` has the call before's outputs."""
    before = {EARLIER + name: one for name, one in earlier.items()}
    shared = dict(_overlaps(held | before | outputs))
    # Inputs are put back between calls, and so is an output that is a view of one.
    own = (name for name in earlier if EARLIER + name not in shared)
    return Layout(
        {name: other for name, other in shared.items() if name not in before},
        {n: _strides(one) for n, one in outputs.items() if n in handed_over and _is_dense(one)},
        frozenset(name for name in own if not identical(earlier[name], their_copies[name])),
    )


def check_layout(actual: Layout, eager: Layout, is_in_place_of_eager: bool) -> None:
    """A program that was exported, or runs in another runtime, may give copies in any layout."""
    if changed := sorted(actual.overwritten - eager.overwritten):
        message = f"{EARLIER}{changed[0]} is overwritten, and eager leaves it alone"
        raise NotClose(message, changed[0], "shared_memory")
    for name in [*actual.shared, *(eager.shared if is_in_place_of_eager else ())]:
        new, old = actual.shared.get(name), eager.shared.get(name)
        if new != old and (is_in_place_of_eager or not old):
            ours = f"shares memory with {new}" if new else "is a copy"
            theirs = f"shares memory with {old}" if old else "is a copy"
            raise NotClose(f"{name} {ours}, where eager's {theirs}", name, "shared_memory")
    for name, strides in eager.strides.items() if is_in_place_of_eager else ():
        if actual.strides.get(name) != strides:
            got = f"strides {[*actual.strides[name]]}" if name in actual.strides else "gaps"
            message = f"{name} has {got}, where eager's has strides {[*strides]}"
            raise NotClose(message, name, "other_strides")


def has_memory(tensor: torch.Tensor) -> bool:
    return is_plain(tensor) and tensor.numel() > 0


def _strides(tensor: torch.Tensor) -> tuple[int, ...]:
    """That of a dimension with one element means nothing."""
    return tuple(
        step if size > 1 else 0 for size, step in zip(tensor.shape, tensor.stride(), strict=True)
    )


def _is_dense(tensor: torch.Tensor) -> bool:
    order = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    return tensor.detach().permute(order).is_contiguous()


def _overlaps(tensors: ByName) -> Iterator[tuple[str, str]]:
    by_storage = defaultdict(list)
    for name, tensor in tensors.items():
        by_storage[tensor.device, tensor.untyped_storage().data_ptr()].append(name)
    for names in (names for names in by_storage.values() if len(names) > 1):
        views = [tensors[name] for name in names]
        if len({(one.data_ptr(), one.shape, one.stride()) for one in views}) == 1:
            yield from ((name, names[0]) for name in names[1:])
            continue
        # Slices may interleave and yet have no element in common, so each element is marked.
        unit, size = min(one.itemsize for one in views), views[0].untyped_storage().nbytes()
        owners = torch.full((size // unit,), len(names), dtype=torch.int32, device="cpu")
        for number, view in enumerate(views):
            wide = view.itemsize // unit
            sizes = [
                size if step else 1 for size, step in zip(view.shape, view.stride(), strict=True)
            ]
            steps = [step * wide for step in view.stride()]
            marks = owners.as_strided([*sizes, wide], [*steps, 1], view.storage_offset() * wide)
            if (first := int(marks.min())) < number:
                yield names[number], names[first]
            marks.copy_(marks.clamp(max=number))
