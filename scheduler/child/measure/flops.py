"""Counts the arithmetic of matrix products, convolutions, attention and recurrent layers.

Torch's own counter misses the fused operators of a CPU, and importing it imports Triton.
"""

import math
import re
from collections.abc import Callable
from typing import Any

from .. import private
from .observation import EagerMode

# The multiplications, given an operator's arguments by name and its result.
Formula = Callable[[dict[str, Any], Any], int]


def _product(left: str) -> Formula:
    return lambda given, result: int(result.numel() * given[left].shape[-1])


def _convolution(given: dict[str, Any], output: Any) -> int:
    positions = given["input"] if given["transposed"] else output
    return int(positions.numel() * math.prod(given["weight"].shape[1:]))


def _convolution_backward(given: dict[str, Any], _: Any) -> int:
    return sum(given["output_mask"][:2]) * _convolution(given, given["grad_output"])


def _attention(given: dict[str, Any], _: Any = None) -> int:
    query, value = given["query"], given["value"]
    return int(math.prod(query.shape[:-1]) * value.shape[-2] * (query.shape[-1] + value.shape[-1]))


def _layer(given: dict[str, Any], _: Any) -> int:
    """In a fused layer each token meets each weight once, and perhaps each other token."""
    tokens = next(iter(given.values()))
    weights = [one for name, one in given.items() if "weight" in name]
    if isinstance(weights[0], list):
        weights = weights[0]
    # Without a bias, oneDNN's layer is given its two weights a second time.
    weights = weights[:2] if given.get("has_biases") is False else weights
    per_token = sum(one.numel() for one in weights if one is not None and one.dim() == 2)
    per_token += 2 * tokens.shape[1] * given["embed_dim"] if "embed_dim" in given else 0
    return int(math.prod(tokens.shape[:-1]) * per_token)


_FORMULAS: dict[str, Formula] = {
    r"mm|bmm|mv|dot|_int_mm|_scaled_mm": _product("self"),
    r"addmm|_addmm_activation": _product("mat1"),
    r"addmv": _product("mat"),
    r"baddbmm": _product("batch1"),
    r"_?convolution": _convolution,
    r"convolution_backward": _convolution_backward,
    r"_scaled_dot_product_\w+_backward": lambda given, _: 2 * _attention(given),
    r"_scaled_dot_product_\w+": _attention,
    r"(mkldnn_rnn_layer|_cudnn_rnn|miopen_rnn)_backward": lambda given, _: 2 * _layer(given, _),
    r"mkldnn_rnn_layer|_cudnn_rnn|miopen_rnn": _layer,
    r"_transformer_encoder_layer_fwd|_native_multi_head_attention": _layer,
}
_ANY_OTHER = re.compile(r"mm$|conv(?!ert)|attention|rnn(?!_flatten)|linear$|matmul")


class FlopCounter(EagerMode):
    def __init__(self) -> None:
        super().__init__()
        self._multiplications, self._whole = 0, True
        self._formulas: dict[Any, Formula | None] = {}

    @property
    def flops(self) -> int | None:
        """It is None if no operator was counted, or if one ran that we cannot count."""
        return 2 * self._multiplications if self._whole and self._multiplications else None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func not in self._formulas:
            self._formulas[func] = self._formula_for(func.__name__.partition(".")[0].rstrip("_"))
        if formula := self._formulas[func]:
            try:
                names = (argument.name for argument in private.SCHEMA.of(func).arguments)
                given = dict(zip(names, args, strict=False)) | (kwargs or {})
                self._multiplications += formula(given, result)
            except (RuntimeError, LookupError, private.Lacking):
                # A nested tensor has no shape.
                self._whole = False
        return result

    def _formula_for(self, name: str) -> Formula | None:
        formula = next((one for key, one in _FORMULAS.items() if re.fullmatch(key, name)), None)
        self._whole &= bool(formula) or not _ANY_OTHER.search(name)
        return formula
