"""Tells a wrong result from one that rounding tipped: an argmax, a threshold or a top-k.

Eager runs again, with noise of the size of the tolerance in what each such operator decides on.
What that noise changes, the backend may change too.
"""

from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

import torch

from ..measure.observation import EagerMode, schema_of
from .closeness import Value, Values

_DECIDING = {
    *("argmax", "argmin", "argsort", "gt", "ge", "lt", "le", "sign", "sgn", "signbit", "heaviside"),
    *("round", "floor", "ceil", "trunc", "floor_divide", "bucketize", "searchsorted", "histc"),
    *("multinomial", "nms"),
}
# These give values and their indices.
_PICKING = {"topk", "sort", "max", "min", "kthvalue", "median"}


class Decisions(EagerMode):
    """Records what a float64 run decides on. Each `with_noise` then serves one eager run."""

    def __init__(self) -> None:
        super().__init__()
        self._recorded: dict[str, list[torch.Tensor]] = defaultdict(list)
        self._change: Callable[[str, torch.Tensor], torch.Tensor] = self._record
        self.any_inexact = False

    def around(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*args: Any, **kwargs: Any) -> Any:
            with self:
                return forward(*args, **kwargs)

        return watched

    def with_noise(self, trial: int, tolerance: float) -> "Decisions":
        """Trials come in pairs of opposite noise, so that one of the two tips each tie."""
        generator = torch.Generator().manual_seed(trial // 2)
        reach = tolerance * (2 if trial % 2 else -2)
        recorded = defaultdict(deque, {name: deque(ones) for name, ones in self._recorded.items()})

        def change(name: str, tensor: torch.Tensor) -> torch.Tensor:
            values = tensor.double().cpu()
            wide = recorded[name].popleft() if recorded[name] else None
            # What no rounding has touched, such as a mask or a position, is as exact in a backend.
            exact = wide if wide is not None and wide.shape == values.shape else values.round()
            inexact = (values != exact) & values.isfinite()
            if not inexact.any():
                return tensor
            self.any_inexact = True
            size = values.abs().clamp(min=values[inexact].abs().median())
            noise = 2 * torch.rand(values.shape, generator=generator, dtype=torch.float64) - 1
            noisy = (values + reach * size * noise).where(inexact, values)
            return (noisy.abs() if name == "multinomial" else noisy).to(tensor)

        self._change = change
        return self

    def _record(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        self._recorded[name].append(tensor.to("cpu", copy=True))
        return tensor

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, schema = kwargs or {}, schema_of(func)
        name = schema.name.rpartition(":")[2] if schema and not schema.is_mutable else ""
        to = kwargs.get("dtype") if name == "_to_copy" else None
        picks = name in _PICKING and len(schema.returns) == 2
        if not (picks or name in _DECIDING or (to and not (to.is_floating_point or to.is_complex))):
            return func(*args, **kwargs)
        result = func(*(self._change(name, a) if _is_float(a) else a for a in args), **kwargs)
        if not (picks and args[0].dim()):
            return result
        # Only the choice may move, and not the values that are chosen.
        names = (argument.name for argument in schema.arguments)
        dim, indices = (dict(zip(names, args, strict=False)) | kwargs).get("dim", -1), result[1]
        places = indices if indices.dim() == args[0].dim() else indices.unsqueeze(dim)
        return args[0].gather(dim, places).reshape(indices.shape), indices


def _is_float(value: Any) -> bool:
    dense = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return dense and not value.is_nested and value.is_floating_point()


class Tipped:
    """It remembers what the trials so far made of each value of one call."""

    def __init__(self, actual: Values, eager: Values) -> None:
        self._actual, self._eager = actual, eager
        # The least and the most of each element, and where a trial gave what the backend did.
        self._ranges: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}
        self._seen: dict[str, torch.Tensor] = {}
        self._many_ways: dict[str, torch.Tensor] = {}
        self._other_form: set[str] = set()

    def add(self, trial: Values) -> None:
        for name in self._actual.keys() | self._eager.keys():
            actual, eager, value = self._actual.get(name), self._eager.get(name), trial.get(name)
            if _form(actual) != _form(eager):
                if _form(value) != _form(eager):
                    self._other_form.add(name)
            elif actual is not eager and _form(value) == _form(eager):
                self._add_tensor(name, actual, eager, value)

    def _add_tensor(self, name: str, actual: Any, eager: Any, value: Any) -> None:
        if not isinstance(eager, torch.Tensor) or eager.is_complex():
            return
        low, high = self._ranges.get(name, (eager, eager))
        third = (low != high) & (value != low) & (value != high)
        self._many_ways[name] = third | self._many_ways.get(name, False)
        if not eager.is_floating_point():
            self._seen[name] = (value == actual) | self._seen.get(name, actual == eager)
        self._ranges[name] = low.fmin(value), high.fmax(value)

    def excused(self) -> tuple[Values, list[str]]:
        """Returns the values without what ties explain, and the names that go unchecked."""
        values: dict[str, Any] = dict(self._actual)
        unchecked = set(self._other_form)
        for name in self._other_form:
            values.pop(name, None)
            if name in self._eager:
                values[name] = self._eager[name]
        for name, (low, high) in self._ranges.items():
            actual: torch.Tensor = values[name]
            eager: Any = self._eager[name]
            if name in self._seen:
                # Where many tie, as in a long sort, the trials cannot show every order.
                unseen = self._many_ways[name] & ~self._seen[name]
                values[name] = eager.where(self._seen[name] | unseen, actual)
                if 2 * unseen.sum() > unseen.numel():
                    unchecked.add(name)
            elif (low != high).any():
                # Nor every sum of the effects of several ties.
                more = (high - low).nan_to_num(0, 0, 0) * self._many_ways[name]
                nearest = actual.clamp(low - more, high + more)
                beyond = (actual.double() - nearest).where(actual != nearest, 0)
                values[name] = (eager + beyond).to(eager.dtype).where(low < high, actual)
        return values, sorted(name for name in unchecked if not name.startswith("the type"))


def _form(value: Value | None) -> object:
    return (value.shape, value.dtype) if isinstance(value, torch.Tensor) else value
