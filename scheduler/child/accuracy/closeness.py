"""Whether two runs of a model gave the same values, and if not, which differs and by how much."""

import math
import operator
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from ....schemas.failure import Failure, FailureCode
from ..state.spill import count_unless_finite, is_plainly_finite, kept_copy, pieces
from ..state.tensors import is_inexact

# What is no number is compared as text.
Value = torch.Tensor | str
Values = dict[str, Value]
# By name, the very objects that last passed and their margin, so that a repeat costs nothing.
Passed = dict[str, tuple[tuple[Value | None, ...], float]]

# Fusion reorders sums, so a correct backend's rounding error is like eager's, but not the same.
EAGER_ERROR_MULTIPLE = 3
# Up to so many values, the multiple for a model with `noisy_small_tensors`. They are upstream's.
_FOR_SMALL_TENSORS = {10: 10, 500: 8}
# Rounding alone never takes eager's output this far from the reference.
_UNRELATED = 0.1
# Squares of more would overflow.
_LARGEST = 1e150


class NotClose(Exception):
    """`subject` is the name of the value that is wrong."""

    def __init__(
        self,
        message: str,
        subject: str | None = None,
        code: FailureCode | None = None,
        **numbers: float,
    ) -> None:
        super().__init__(message)
        self.failure = Failure("accuracy_failed", message, code, subject, numbers)

    @classmethod
    def of(cls, fields: dict[str, Any]) -> "NotClose":
        return cls(fields["message"], fields["subject"], fields["given_code"], **fields["numbers"])

    def followed_by(
        self, words: str, code: FailureCode | None = None, **numbers: float
    ) -> "NotClose":
        old = self.failure
        return NotClose(
            f"{self}{words}", old.subject, code or old.given_code, **old.numbers | numbers
        )


@dataclass(frozen=True)
class Leeway:
    """What a model's adjustments allow beyond a tolerance."""

    mask_iou: float | None = None
    noisy_small_tensors: bool = False

    def multiple_for(self, tensor: torch.Tensor) -> int:
        steps = _FOR_SMALL_TENSORS.items() if self.noisy_small_tensors else ()
        return next((n for most, n in steps if tensor.numel() <= most), EAGER_ERROR_MULTIPLE)


_NO_LEEWAY = Leeway()


@dataclass(frozen=True)
class _Distance:
    label: str
    error: float
    eager_error: float
    size: float


def check_close(
    actual: Values,
    eager: Values,
    reference: Values,
    tolerance: float,
    passed: Passed | None = None,
    leeway: Leeway = _NO_LEEWAY,
) -> float:
    """Bounds `actual`'s distance from `reference` by eager's own, plus a relative tolerance.

    Returns the largest share of its bound that any tensor used.
    """
    # What is zero in theory is all rounding error: a bias's gradient before a norm, say, or the
    # running mean of what another norm has centred.
    compared = {name: value for name, value in eager.items() if value is not actual.get(name)}
    held = ("buffer", "attribute", "parameter", "input")
    written = min(_typical_size(compared, held), 1) / 100
    floors = {"gradient": _typical_size(compared, ("gradient",)), "output": 0.0, "loss": 0.0}
    floors |= dict.fromkeys(("change of", "optimizer's"), 0.0)
    passed = {} if passed is None else passed
    margins = [0.0]
    for name in [*compared, *sorted(actual.keys() - eager.keys())]:
        three = actual.get(name), eager.get(name), reference.get(name)
        if name in passed and all(map(operator.is_, three, passed[name][0])):
            margins.append(passed[name][1])
            continue
        if not (pair := _in_one_form(name, *three[:2], leeway.mask_iou)):
            continue
        margin, rounding = 0.0, _rounding_of_weight(name, eager)
        floor = next((size for kind, size in floors.items() if name.startswith(kind)), written)
        for distance in _distances(name, *pair, reference.get(name)):
            bound = leeway.multiple_for(pair[1]) * distance.eager_error
            bound += tolerance * max(distance.size, floor) + rounding
            if not distance.error <= bound:
                raise NotClose(
                    f"{name}: {distance.label} {distance.error:.3g} exceeds {bound:.3g} "
                    f"(eager's own is {distance.eager_error:.3g}, tolerance {tolerance:g})",
                    name,
                    error=min(distance.error, _LARGEST),
                    bound=min(bound, _LARGEST),
                )
            margin = max(margin, distance.error / bound if bound else 0.0)
        passed[name] = three, margin
        margins.append(margin)
    return max(margins)


def check_related(reference: Values, eager: Values) -> None:
    """A model may do something else in float64, and the reference then bounds nothing."""
    for name, value in eager.items():
        if isinstance(value, torch.Tensor) and name.startswith("output"):
            wide = reference.get(name)
            if not isinstance(wide, torch.Tensor) or wide.shape != value.shape:
                raise NotClose("it gives tensors of other shapes")
            distances = _distances(name, value, value, wide) if is_inexact(value) else ()
            if any(one.error > _UNRELATED * one.size for one in distances if "RMS" in one.label):
                raise NotClose(f"its {name} is far from eager's")


def with_errors_of(eager: list[Values], narrow: list[Values], wide: list[Values]) -> list[Values]:
    """Returns, for each call, references as far from `eager` as `wide` is from `narrow`."""
    # Most calls repeat the one before, with the very same objects.
    made: dict[tuple[int, ...], torch.Tensor] = {}
    references: list[Values] = []
    for call in zip(eager, narrow, wide, strict=True):
        references.append(reference := dict(call[0]))
        for name in reference:
            three = [one for values in call if isinstance(one := values.get(name), torch.Tensor)]
            alike = len(three) == 3 and len({one.shape for one in three}) == 1
            if alike and is_inexact(three[0]) and three[1] is not three[2]:
                if (key := tuple(map(id, three))) not in made:
                    made[key] = kept_copy(three[0], _with_error, *three[1:])
                reference[name] = made[key]
    return references


def _with_error(eager: torch.Tensor, narrow: torch.Tensor, wide: torch.Tensor) -> torch.Tensor:
    return _wide(eager) + (_wide(wide) - _wide(narrow)).nan_to_num(0, 0, 0)


def _rounding_of_weight(name: str, eager: Values) -> float:
    """The change of a weight is known no better than the weight's own last digit."""
    weight = eager.get(name.removeprefix("change of ")) if name.startswith("change of") else None
    if not isinstance(weight, torch.Tensor) or not weight.numel():
        return 0.0
    return 2 * torch.finfo(weight.dtype).eps * max(float(x.abs().max()) for (x,) in pieces(weight))


def _in_one_form(
    name: str, actual: Value | None, expected: Value | None, mask_iou: float | None
) -> tuple[torch.Tensor, torch.Tensor] | None:
    """Checks all that must be exactly equal. Returns the two, if rounding may part them."""
    if actual is None or expected is None:
        present = expected if actual is None else actual
        # A compiled backward gives zeros where eager gives no gradient.
        if name.startswith("gradient") and isinstance(present, torch.Tensor) and not present.any():
            return None
        where = "is missing" if actual is None else "is not in eager's result"
        raise NotClose(f"{name.removeprefix('the type of ')} {where}", name)
    if isinstance(actual, str) or isinstance(expected, str):
        new, old = (one if isinstance(one, str) else "another value" for one in (actual, expected))
        if new != old:
            raise NotClose(f"{name} is {new[:100]}, not {old[:100]}", name)
        return None
    if actual.shape != expected.shape:
        raise NotClose(f"{name} has shape {list(actual.shape)}, not {list(expected.shape)}", name)
    if actual.dtype != expected.dtype:
        raise NotClose(f"{name} has dtype {actual.dtype}, not {expected.dtype}", name)
    if not is_inexact(expected):
        _check_exact(name, actual, expected, mask_iou)
        return None
    # Masks hold infinities on purpose, so those need only be in the same places.
    if wrong := count_unless_finite(_is_finite_on_one_side, actual, expected):
        raise NotClose(f"{name}: {wrong} values are NaN or infinite on one side only", name)
    return actual, expected


def _is_finite_on_one_side(actual: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    same = (actual == expected) | (actual.isnan() & expected.isnan())
    return ~(same | (actual.isfinite() & expected.isfinite()))


def _check_exact(
    name: str, actual: torch.Tensor, expected: torch.Tensor, mask_iou: float | None
) -> None:
    if not (wrong := int((actual != expected).sum())):
        return
    if mask_iou and expected.dtype == torch.bool:
        if (overlap := 1 - wrong / int((actual | expected).sum())) < mask_iou:
            raise NotClose(f"{name}: the masks' IoU is {overlap:.4f}, below {mask_iou:g}", name)
        return
    got, wanted = (one[actual != expected][0] for one in (actual, expected))
    share = f"{wrong} of {expected.numel()}"
    raise NotClose(f"{name}: {share} values differ, such as {got}, not {wanted}", name)


def _distances(
    name: str, actual: torch.Tensor, eager: torch.Tensor, reference: Value | None
) -> Iterator[_Distance]:
    if not isinstance(reference, torch.Tensor) or reference.shape != eager.shape:
        reference = eager
    whole = _Sums()
    for three in _errors(actual, eager, reference):
        whole.add(*three)
    if not whole.count:
        return
    parts = {math.inf: whole}
    if whole.largest[2] >= 16:
        sizes = (size for *_, size in _errors(actual, eager, reference))
        limits = {limit: _Sums() for limit in _limits_below_huge_values(sizes)}
        for three in _errors(actual, eager, reference) if limits else ():
            for limit, sums in limits.items():
                sums.add(*(one[three[2] < limit] for one in three))
        parts |= limits
    for limit, sums in parts.items():
        error, eager_error, size = (math.sqrt(one / max(sums.count, 1)) for one in sums.squares)
        # What is left may be only zeros, or their rounding errors.
        least = float(limit < math.inf and not 0 < eager_error < _UNRELATED * size)
        among = "" if limit == math.inf else f"among values below {limit:g}, "
        yield _Distance(f"{among}RMS error", error, eager_error, max(size, least))
        # An average hides one wrong value. Gradients are spared: rounding can flip a ReLU in them.
        if not name.startswith("gradient"):
            error, eager_error, size = sums.largest
            yield _Distance(f"{among}largest error", error, eager_error, max(size, least))


class _Sums:
    """Of the backend's errors, eager's errors and the reference's sizes, in that order."""

    def __init__(self) -> None:
        self.count, self.squares, self.largest = 0, [0.0] * 3, [0.0] * 3

    def add(self, *three: torch.Tensor) -> None:
        self.count += three[0].numel()
        for k, values in enumerate(three if three[0].numel() else ()):
            self.squares[k] += float(values.dot(values))
            self.largest[k] = max(self.largest[k], float(values.max()))


def _errors(*three: torch.Tensor) -> Iterator[tuple[torch.Tensor, torch.Tensor, torch.Tensor]]:
    """Piece by piece, where eager is finite: the backend's error, eager's, and the size."""
    largest = min(torch.finfo(three[1].dtype).max, _LARGEST)
    for piece in pieces(*three):
        if all(map(is_plainly_finite, piece)) and piece[1].dtype == torch.float32:
            actual, eager, reference = (one.double().flatten() for one in piece)
        else:
            kept = ... if is_plainly_finite(piece[1]) else piece[1].isfinite()
            actual, eager, reference = (_wide(one[kept]).flatten() for one in piece)
        if (sizes := reference.abs()).numel() and not sizes.max() < largest:
            # A mask of the dtype's lowest value is another number in float64.
            sizes = (reference := reference.where(sizes < largest, eager)).abs()
        yield (actual - reference).abs(), (eager - reference).abs(), sizes


def _limits_below_huge_values(all_sizes: Iterator[torch.Tensor]) -> Iterator[float]:
    """Returns powers of 4 that part ordinary values from far larger ones, such as a mask's.

    The lower tail of large values is not parted from them, since it has their rounding errors.
    """
    # Bin k holds what is below 4**k.
    counts: Counter[int] = Counter()
    below, parted, zeros = 0, -1, False
    for sizes in all_sizes:
        places = (sizes[sizes > 0].log2() / 2 + 1).clamp(min=0).long()
        counts.update(dict(enumerate(torch.bincount(places).tolist())))
        zeros |= bool((sizes == 0).any())
    bins = [counts[k] for k in range(len(counts))]
    for k, in_bin in enumerate(bins[:-3]):
        below += in_bin
        thins_out = below >= 8 and sum(bins[k + 1 : k + 3]) <= below
        wide_gap = (below or zeros) and not any(bins[k + 1 : k + 6])
        if below > parted and (thins_out or wide_gap):
            parted = below
            yield 4.0**k


def _wide(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_complex():
        return tensor.to(torch.complex128)
    return tensor.double().clamp(-_LARGEST, _LARGEST)


def _rms(tensor: torch.Tensor) -> float:
    return float(torch.linalg.vector_norm(tensor)) / math.sqrt(tensor.numel())


def _finite_squares(tensor: torch.Tensor) -> float:
    if math.isfinite(norm := float(torch.linalg.vector_norm(tensor))) and tensor.itemsize > 2:
        return norm**2
    return float(_wide(tensor.nan_to_num(0, 0, 0)).abs().square().sum())


def _typical_size(values: Values, kinds: tuple[str, ...]) -> float:
    sizes = [
        math.sqrt(sum(_finite_squares(part) for (part,) in pieces(value)) / value.numel())
        for name, value in values.items()
        if name.startswith(kinds) and isinstance(value, torch.Tensor)
        if is_inexact(value) and value.numel()
    ]
    return sorted(sizes)[len(sizes) // 2] if sizes else 0.0


def relative_error(actual: Values, expected: Values) -> float | None:
    """Returns the largest RMS error over a tensor's size, or share of integers that differ."""
    floor, errors = _typical_size(expected, ("gradient",)), []
    for name, old in expected.items():
        new = actual.get(name)
        if not (isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor)):
            continue
        if new.shape != old.shape or not old.numel():
            continue
        if not is_inexact(old):
            errors.append(float((new != old).double().mean()))
        elif (finite := old.isfinite() & new.isfinite()).any():
            new, old = _wide(new[finite]), _wide(old[finite])
            size = max(_rms(old), floor * name.startswith("gradient")) or _rms(new)
            errors.append(_rms(new - old) / size if size else 0.0)
    return max(errors, default=None)
