"""A sweep of `params`: each model is crossed with the values of those that it has."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import prod
from typing import Any

from benchfleet.schemas.case import Model
from benchfleet.schemas.errors import UserError, did_you_mean
from benchfleet.schemas.params import changeable, in_type_of

Sweep = Mapping[str, Sequence[Any]]


def points(model: Model, sweep: Sweep) -> Iterator[dict[str, Any]]:
    """A model that has none of the keys has one point, with no change."""
    axes = _axes(model, sweep)
    return (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))


def count_points(model: Model, sweep: Sweep) -> int:
    return prod(map(len, _axes(model, sweep).values()))


def check_known(sweeps: Sequence[Sweep], models: Sequence[Model]) -> None:
    """A misspelt key would otherwise give a plain run."""
    keys = {key for sweep in sweeps for key in sweep}
    known = {key for model in models for key in _own(model)} if keys else set()
    if (unknown := sorted(keys - known)) and not any(model.problem for model in models):
        has = f"; they have {', '.join(sorted(known)[:10]) or 'no params'}"
        hint = did_you_mean(unknown[0], known) or has
        raise UserError(f"no selected model has params.{unknown[0]} in its metadata{hint}")


def _own(model: Model) -> dict[str, Any]:
    """The parameters of an operator, a command or an adapter only say which model it is."""
    if model.loader == "script":
        return {"module": ""}
    is_fixed = model.operator or model.loader in ("command", "module_class") or ":" in model.name
    return {} if is_fixed else changeable(model.metadata.params)


def _axes(model: Model, sweep: Sweep) -> dict[str, list[Any]]:
    own, axes = _own(model) if sweep else {}, {}
    for key in sorted(own.keys() & sweep.keys()):
        try:
            axes[key] = [*dict.fromkeys(in_type_of(own[key], value) for value in sweep[key])]
        except ValueError as error:
            raise UserError(f"{model.name} has params.{key}: {own[key]}, and {error}") from None
    return axes
