"""A variant is a mapping: each switch or variable that was set, and its value if it has one.

A row keeps it as JSON in `switches`, and as text for people in `variant`. A case process imports
this too, so it needs no package.
"""

import json
from collections.abc import Mapping
from functools import cache
from typing import Any

Switches = Mapping[str, str | None]


def variant_text(switches: Switches) -> str:
    return ",".join(labels_of(switches)) or "default"


def labels_of(switches: Switches) -> list[str]:
    return [name if value is None else f"{name}={value}" for name, value in switches.items()]


def variant_columns(switches: Switches | None) -> dict[str, Any]:
    """None stands for a variant that is not known, as in most imported files."""
    if switches is None:
        return {"variant": None, "switches": None}
    return {"variant": variant_text(switches), "switches": json.dumps(dict(switches))}


def switches_of(row: object) -> Switches | None:
    text = getattr(row, "switches", None)
    return None if text is None else _decoded(text)


@cache
def _decoded(text: str) -> Switches:
    switches: Switches = json.loads(text)
    return switches


def without(switches: Switches | None, *names: str) -> Switches:
    return {name: value for name, value in (switches or {}).items() if name not in names}
