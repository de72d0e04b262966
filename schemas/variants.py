"""Takes a row's `variant` apart. Commas join its labels, but a value may have commas of its own."""

import re
from dataclasses import fields
from functools import cache
from typing import get_args

from benchfleet.schemas.masking import mask_variable
from benchfleet.schemas.setting import Parallel, Quantization, Setting

_SWITCH_WORDS = {
    *(f"{no}{one.name}" for one in fields(Setting) for no in ("", "no_")),
    *("dynamic_shapes", "dynamic_batch", *get_args(Quantization), *get_args(Parallel)),
}
_NAMED = re.compile(r"[^\s=]+=")
_VARIABLE_WITH_WORDS = re.compile(r"[A-Z_][A-Z0-9_]*=.*\D")
# Their values are single words. Imported rows have no others, and may have these in any order.
_CLOSED = re.compile(
    r"[^=]*|(mode|amp|prompt|new|world_size|optimizer|lanes)=[\w-]+"
    r"|TORCHINDUCTOR_(CPP_WRAPPER|MAX_AUTOTUNE)=1"
)


@cache
def variant_labels(variant: str) -> tuple[str, ...]:
    """Without those that change nothing."""
    labels: list[str] = []
    for piece in variant.split(","):
        last = labels[-1] if labels else ""
        # Switches are written before variables, so such a word belongs to the variable's list.
        is_switch = piece in _SWITCH_WORDS and not _VARIABLE_WITH_WORDS.match(last)
        if _CLOSED.fullmatch(last) or _NAMED.match(piece) or is_switch:
            labels.append(piece)
        else:
            labels[-1] += f",{piece}"
    return tuple(label for label in labels if label not in ("default", "mode=default"))


def plain_variant(variant: str | None) -> str | None:
    return (",".join(variant_labels(variant)) or "default") if variant else None


def same_variant(one: str, other: str) -> bool:
    return _comparable(one) == _comparable(other)


def _comparable(variant: str) -> tuple[set[str], list[str]]:
    """The order of the open labels counts, since `b=2` may be the rest of the value before it."""
    labels = variant_labels(variant)
    closed = set(filter(_CLOSED.fullmatch, labels))
    return closed, [label for label in labels if label not in closed]


def variables_in(variant: str) -> dict[str, str]:
    """Each label that has a name and a value."""
    return dict(label.split("=", 1) for label in variant_labels(variant) if "=" in label)


def masked_variant(variant: str) -> str:
    for name, value in variables_in(variant).items():
        # A parameter called `key` is no variable, and its value tells its cases apart.
        shown = mask_variable(name if name.isupper() else "", value)
        variant = variant.replace(f"{name}={value}", f"{name}={shown}")
    return variant
