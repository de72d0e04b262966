"""Dynamo's graphs, run as they are. Upstream calls this `eager`."""

from collections.abc import Callable
from typing import Any

from ...model.loaded_model import LoadedModel
from . import _dynamo

USES_DYNAMO = True


def prepare(loaded: LoadedModel) -> Callable[..., Any]:
    return _dynamo.prepare(loaded, "eager")
