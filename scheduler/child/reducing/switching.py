"""How the compiler is set for a case, and how a try of `reduce` switches parts of it off."""

import json
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from ....schemas.reduction import TrySwitches
from ....schemas.setting import BACKENDS_OF_INDUCTOR
from .. import private
from ..compiler.backends import inductor
from ..protocol import Spec

# A case process sets these for its own ends.
_OURS = ("debug_dir_root", "fail_on_recompile_limit_hit", "suppress_errors", "deterministic")
_OWN_PASS = re.compile(r"custom_(pre_|post_)?pass$")


def settings_for(spec: Spec) -> dict[str, Any]:
    """Returns how the case and its model's code have set the compiler, by each setting's name."""
    if spec.backend in BACKENDS_OF_INDUCTOR:
        inductor.configure(spec)
    found: dict[str, Any] = {}
    for settings in private.SETTINGS:
        if (home := settings.module) not in sys.modules or not settings.exists():
            continue
        config = settings.owner()
        lines = (line.partition(" = ")[0] for line in config.codegen_config().splitlines())
        names = [one.removeprefix(f"{home}.") for one in lines if one.startswith(home)]
        # Torch leaves a user's own passes out of that code.
        names += [one for one in settings.get() if _OWN_PASS.search(one) and getattr(config, one)]
        found |= {f"{home}.{one}": getattr(config, one) for one in names if one not in _OURS}
    if not spec.uses_cudagraphs:
        found.pop(str(private.CUDAGRAPHS), None)
    return found


def subsystems(backend: str) -> list[str]:
    """Returns what torch's bisector can switch off under this backend, the earliest first."""
    with suppress(private.Lacking):
        if backend in BACKENDS_OF_INDUCTOR:
            private.IS_BISECTING.need()
            private.IS_SWITCHED_OFF.need()
            kind, each = private.BISECTED_SUBSYSTEM.get(), private.SUBSYSTEMS.get().values()
            return [*{one.name: 0 for some in each for one in some if isinstance(one, kind)}]
    return []


def switch(switches: TrySwitches, uses_file: Path) -> None:
    """Each use of the subsystem is added to the file at once, since the process may then crash.

    The bisector's own search makes all its tries in one process, and so cannot survive a crash.
    """
    for statement in switches.settings:
        exec(statement, {"torch": torch})
    if switches.subsystem is None:
        return
    uses: list[str] = []

    def is_off(_backend: str, subsystem: str, describe: Callable[[], str] | None = None) -> bool:
        if subsystem != switches.subsystem:
            return False
        uses.append(_use(describe) if describe else subsystem)
        uses_file.write_text(json.dumps(uses))
        return len(uses) > switches.allowed

    private.IS_BISECTING.set(True)
    private.IS_SWITCHED_OFF.set(staticmethod(is_off))


def _use(describe: Callable[[], str]) -> str:
    """Of a lowering the bisector gives only the node's name, such as `view_2`."""
    held = (cell.cell_contents for cell in getattr(describe, "__closure__", None) or ())
    return next((str(one.target) for one in held if isinstance(one, torch.fx.Node)), describe())
