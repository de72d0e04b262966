"""Other values for a model's `params`, as a sweep asks for them."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError

from benchfleet.schemas.setting import Scale

_KINDS = {bool: "true or false", float: "a number"}


def changeable(params: Mapping[str, Any]) -> dict[str, Any]:
    """Returns each value by its path, such as `full.layers`. One for each scale counts as one."""
    return dict(_leaves(params, ""))


def in_type_of(stated: Any, value: Any) -> Any:
    """A flag's values are text, and the metadata says what they stand for. Raises ValueError."""
    if isinstance(stated, str):
        return str(value).lower() if isinstance(value, bool) else str(value)
    # Where it states null, or 1 for what may as well be 0.5.
    kinds: list[type[Any]] = [type(stated)] if stated is not None else [int, float, bool]
    for kind in [*kinds, float] if kinds == [int] else kinds:
        try:
            found: Any = TypeAdapter(kind).validate_python(value)
        except ValidationError:
            continue
        if math.isfinite(found) and (kind is bool or not isinstance(value, bool)):
            return found
    if stated is None:
        return value
    raise ValueError(f"{value} is not {_KINDS[float if kinds == [int] else kinds[0]]}")


def with_changes(params: Mapping[str, Any], changes: Mapping[str, Any], above: str = "") -> Any:
    def changed(path: str, value: Any) -> Any:
        if path in changes:
            return dict.fromkeys(value, changes[path]) if _is_by_scale(value) else changes[path]
        return with_changes(value, changes, f"{path}.") if isinstance(value, dict) else value

    return {name: changed(above + name, value) for name, value in params.items()}


def _leaves(params: Mapping[str, Any], above: str) -> Iterator[tuple[str, Any]]:
    for name, value in params.items():
        if _is_by_scale(value):
            yield above + name, next(iter(value.values()))
        elif isinstance(value, dict):
            yield from _leaves(value, f"{above}{name}.")
        elif not isinstance(value, list):
            yield above + name, value


def _is_by_scale(value: Any) -> bool:
    if not (isinstance(value, dict) and value and value.keys() <= {*get_args(Scale)}):
        return False
    return not any(isinstance(one, dict | list) for one in value.values())
