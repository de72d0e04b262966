"""The random numbers that a run draws. They depend on the dtype, as dropout's masks on CUDA do."""

from typing import Any

import torch

from ..measure.observation import EagerMode, schema_of
from ..state.tensors import map_tensors

# By these a fused attention or recurrent kernel, forward or backward, draws masks out of sight.
_HIDDEN_DROPOUT = ("dropout_p", "dropout")
_KEPT_VALUES = 4096
# The same number may have been rounded to bfloat16.
_ROUNDING = 0.01


class Draws(EagerMode):
    """Records the random numbers that a model draws.

    With `in_any_dtype`, it also makes them the same whatever the dtype. Dropout then drops nothing,
    and all else is drawn in float32 from the default generator.
    """

    def __init__(self, in_any_dtype: bool = False) -> None:
        super().__init__()
        self._in_any_dtype = in_any_dtype
        # None stands for numbers that cannot be seen.
        self.seen: list[torch.Tensor | None] = []

    def same_as(self, other: "Draws") -> bool:
        return len(self.seen) == len(other.seen) and all(map(_same, self.seen, other.seen))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, schema = kwargs or {}, schema_of(func)
        names = [argument.name for argument in schema.arguments] if schema else []
        given = dict(zip(names, args, strict=False)) | kwargs

        def call(**changes: Any) -> Any:
            new = given | changes
            placed = [new.pop(name) for name in names[: len(args)]]
            return func(*placed, **new)

        packet = getattr(func, "overloadpacket", None)
        if hidden := next((name for name in _HIDDEN_DROPOUT if name in names), None):
            if given.get(hidden) and given.get("train", True):
                if self._in_any_dtype:
                    return call(**{hidden: 0.0})
                self.seen.append(None)
        elif self._in_any_dtype and packet is torch.ops.aten.native_dropout:
            return given["input"].clone(), torch.ones_like(given["input"], dtype=torch.bool)
        elif self._in_any_dtype and packet is torch.ops.aten.native_dropout_backward:
            return call(scale=1.0)
        elif torch.Tag.nondeterministic_seeded in getattr(func, "tags", ()):
            drawn = self._in_float32(call, given, func) if self._in_any_dtype else call()
            # Of dropout's two results, the mask.
            last = drawn[-1] if isinstance(drawn, tuple) else drawn
            self.seen.append(last.detach().flatten()[:_KEPT_VALUES].float().cpu().clone())
            return drawn
        return func(*args, **kwargs)

    def _in_float32(self, call: Any, given: dict[str, Any], func: Any) -> Any:
        floats = {name: value for name, value in given.items() if _is_float(value)}
        dtype = given.get("dtype") or next((one.dtype for one in floats.values()), None)
        changes: dict[str, Any] = {name: value.float() for name, value in floats.items()}
        if given.get("dtype") and given["dtype"].is_floating_point:
            changes["dtype"] = torch.float32
        if "generator" in given:
            changes["generator"] = None
        # Kernels take unlike amounts from the stream.
        torch.manual_seed(len(self.seen))
        drawn = call(**changes)
        for one in schema_of(func).arguments:
            if one.alias_info and one.alias_info.is_write and one.name in floats:
                floats[one.name].copy_(changes[one.name])
                drawn = floats[one.name] if drawn is changes[one.name] else drawn
        return map_tensors(lambda one: one.to(dtype) if _is_float(one) and dtype else one, drawn)


def _is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def _same(one: torch.Tensor | None, other: torch.Tensor | None) -> bool:
    if one is None or other is None or one.shape != other.shape:
        return False
    return bool((one - other).norm() <= _ROUNDING * one.norm())
