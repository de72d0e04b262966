"""torch.compile with inductor."""

import difflib
from collections.abc import Callable
from typing import Any

import torch
import torch._inductor.config
import torch._inductor.graph
import torch._inductor.ir

from .....schemas.setting import option_value
from ...errors import CaseFailure
from ...model.loaded_model import LoadedModel
from ...protocol import Spec
from .. import compile_counters, generated_code
from . import _dynamo

USES_DYNAMO = True


def asked_options(spec: Spec) -> dict[str, Any]:
    """Returns the options of --inductor-config, each in the type that inductor has for it."""
    known = torch._inductor.config.get_config_copy()
    options = {}
    for name, text in spec.inductor_options.items():
        problem = f"--inductor-config {name}={text}"
        if name not in known:
            nearest = difflib.get_close_matches(name, known, n=1)
            hint = f"; did you mean '{nearest[0]}'?" if nearest else ""
            raise CaseFailure(f"{problem}: inductor has no such option{hint}")
        if name == "triton.cudagraphs":
            raise CaseFailure(f"{problem}: they are on for CUDA, unless --disable-cudagraphs")
        try:
            options[name] = _typed(text, known[name])
        except ValueError as error:
            raise CaseFailure(f"{problem}: {error}") from None
    return options


def _typed(text: str, default: object) -> object:
    value = option_value(text)
    if isinstance(default, bool):
        if value not in (0, 1):
            raise ValueError("it takes True, False, 1 or 0")
        return bool(value)
    if isinstance(default, str):
        return value if isinstance(value, str) else text
    if not text:
        raise ValueError("it needs a value")
    wanted = (int, float) if isinstance(default, float) else type(default)
    if default is not None and not isinstance(value, wanted):
        raise ValueError(f"it takes a value of type {type(default).__name__}")
    return value


def configure(spec: Spec) -> None:
    """The options are set for the whole process, since dynamo reads some of them too."""
    config = torch._inductor.config
    options = torch._inductor.list_mode_options(spec.compile_mode or "default")
    options["triton.cudagraphs"] = spec.uses_cudagraphs
    if spec.freezing:
        options["freezing"] = True
    if spec.kind == "accuracy":
        # Makes dropout draw the same numbers as it does in eager.
        options["fallback_random"] = True
    # Older releases have no such option. As upstream, it is set for CUDA alone.
    if spec.batch_invariant and spec.device == "cuda" and hasattr(config, "batch_invariant"):
        options["batch_invariant"] = True
    options |= asked_options(spec)
    compile_counters.count_fallbacks()
    generated_code.keep()
    for name, value in options.items():
        setattr(config, name, value)


def prepare(loaded: LoadedModel) -> Callable[..., Any]:
    configure(loaded.spec)
    return _dynamo.prepare(loaded)
