"""Watches one eager pass, to see what really runs: a model's code can belie any setting."""

import re
import weakref
from collections import Counter
from collections.abc import Iterator
from types import MethodType
from typing import TYPE_CHECKING, Any

import torch

from ....schemas.doubts import Doubt
from .. import private
from ..protocol import Arithmetic, Spec
from ..state.tensors import named_tensors, tensors_in

# The operators that do most of a model's arithmetic.
_HEAVY = re.compile(r"mm\b|convolution|attention|rnn|transformer")
LAYOUTS = {4: torch.channels_last, 5: torch.channels_last_3d}


if TYPE_CHECKING:
    from torch.utils._python_dispatch import TorchDispatchMode as _Mode
else:
    _Mode = private.DISPATCH_MODE.get() if private.DISPATCH_MODE.exists() else object


def schema_of(operator: Any) -> Any:
    """A higher-order operator, such as `torch.cond`, has none."""
    return getattr(operator, private.SCHEMA.attribute, None)


class EagerMode(_Mode):
    """Sees each operator of an eager pass."""

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise torch would import dynamo to ask, which takes seconds."""
        return False

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """`torch.cond` and its like compile their branches, and fail if a mode prevents that."""
        return True

    def __init__(self) -> None:
        private.DISPATCH_MODE.need()
        super().__init__()  # type: ignore[no-untyped-call]
        if private.has_imported_dynamo():
            untraced = torch.compiler.disable(type(self).__torch_dispatch__)
            vars(self)["__torch_dispatch__"] = MethodType(untraced, self)


class Observer(EagerMode):
    def __init__(self) -> None:
        super().__init__()
        # Values computed, by dtype.
        self.dtypes: Counter[torch.dtype] = Counter()
        self._heavy_dtypes: Counter[torch.dtype] = Counter()
        self._threads: Counter[int] = Counter()
        self._channels_last: set[bool] = set()
        self._has_cudnns_work = False
        self._seen: set[int] = set()
        self._read: list[weakref.ref[torch.UntypedStorage]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._read += map(weakref.ref, self._new_storages(tensors_in(args)))
        output = func(*args, **(kwargs or {}))
        made, name = tensors_in(output), getattr(func, "__name__", "")
        self._new_storages(made)
        self._threads[torch.get_num_threads()] += 1
        sizes = {one.dtype: one.numel() for one in made[:1] if one.is_floating_point()}
        self.dtypes.update(sizes)
        if _HEAVY.search(name):
            self._heavy_dtypes.update(sizes)
        self._has_cudnns_work |= name.startswith(("convolution", "_cudnn_rnn."))
        if name.startswith("convolution") and (layout := LAYOUTS.get(made[0].dim())):
            self._channels_last.add(made[0].is_contiguous(memory_format=layout))
        return output

    @property
    def threads(self) -> int:
        return max(self._threads, key=self._threads.__getitem__, default=torch.get_num_threads())

    def held_storages(self) -> list[torch.UntypedStorage]:
        """Returns the storages that the step read but did not make."""
        return [storage for reference in self._read if (storage := reference()) is not None]

    def arithmetic(self, spec: Spec) -> Arithmetic | None:
        """Returns the quickest that its products used. By default only cuDNN takes TF32."""
        for name in ("bfloat16", "float16"):
            if getattr(torch, name) in self._heavy_dtypes:
                return name
        if {*self._heavy_dtypes} != {torch.float32}:
            return None
        tf32 = self._has_cudnns_work if spec.allows_tf32 is None else spec.allows_tf32
        return "tf32" if tf32 and spec.device == "cuda" else "float32"

    def doubts(self, spec: Spec) -> Iterator[Doubt]:
        if spec.amp_dtype and getattr(torch, spec.amp_dtype) not in self.dtypes:
            yield Doubt("idle_amp", "amp was not active: no operator ran in its dtype")
        # An operator's case states its own dtype and layout.
        if spec.workload == "operator":
            return
        dtypes = self._heavy_dtypes or self.dtypes
        if dtypes and not spec.amp_dtype:
            most = str(dtypes.most_common(1)[0][0]).removeprefix("torch.")
            if most != spec.precision:
                yield Doubt(
                    "other_precision",
                    f"the precision is not {spec.precision}: the model computed mostly in {most}",
                )
        if spec.channels_last and self._channels_last == {False}:
            yield Doubt("other_layout", "the layout is not channels_last: no convolution ran in it")

    def _new_storages(self, tensors: list[torch.Tensor]) -> list[torch.UntypedStorage]:
        plain = (one for one in tensors if type(one) in (torch.Tensor, torch.nn.Parameter))
        storages = (one.untyped_storage() for one in plain if one.layout == torch.strided)
        new = {one.data_ptr(): one for one in storages if one.data_ptr() not in self._seen}
        self._seen.update(new)
        return list(new.values())


def not_finite(output: Any) -> Doubt | None:
    """A mask holds minus infinity on purpose, though not throughout."""
    for name, tensor in named_tensors(output, "output"):
        if tensor.is_floating_point() or tensor.is_complex():
            values = tensor.detach().to_dense()
            values = values.abs() if values.is_complex() else values
            if values.numel() and not values.max().isfinite():
                return Doubt(
                    "not_finite", f"the output is not finite: {name} holds {values.max().item()}"
                )
    return None
