"""Dynamo's graphs, run as they are. Upstream calls this `eager`."""

from collections.abc import Callable
from typing import Any

from ..subject import Subject
from . import _dynamo

USES_DYNAMO = True


def prepare(subject: Subject) -> Callable[..., Any]:
    return _dynamo.prepare(subject, "eager")
