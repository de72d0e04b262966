"""torch.compile with inductor."""

import difflib
from collections.abc import Callable
from typing import Any

from .....schemas.setting import option_value
from ... import private
from ...errors import CaseFailure
from ...model.loaded_model import LoadedModel
from ...protocol import Spec
from .. import compile_counters, cudagraphs, generated_code
from . import _dynamo

USES_DYNAMO = True


def asked_options(spec: Spec) -> dict[str, Any]:
    """Returns the options of --inductor-config, each in the type that inductor has for it."""
    known = private.OPTIONS.get()() if spec.inductor_options else {}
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
    config, asked = private.OPTIONS.owner(), asked_options(spec)
    of_mode = private.OPTIONS_OF_MODE.get()(spec.compile_mode) if spec.compile_mode else {}
    for name, value in of_mode.items():
        setattr(config, name, value)
    if spec.uses_cudagraphs:
        private.CUDAGRAPHS.set(True)
        cudagraphs.count_recordings()
    else:
        private.CUDAGRAPHS.set_if_there(False)
    if spec.freezing:
        private.FREEZING.set(True)
    if spec.kind == "accuracy":
        # Makes dropout draw the same numbers as it does in eager.
        private.EAGERS_RANDOM.set(True)
    # Older releases have no such option. As upstream, it is set for CUDA alone.
    if spec.batch_invariant and spec.device == "cuda" and hasattr(config, "batch_invariant"):
        config.batch_invariant = True
    for name, value in asked.items():
        setattr(config, name, value)
    compile_counters.count_fallbacks()
    generated_code.keep()


def prepare(loaded: LoadedModel) -> Callable[..., Any]:
    configure(loaded.spec)
    return _dynamo.prepare(loaded)
