"""A suite file: models, crossed with settings."""

from collections.abc import Callable
from dataclasses import fields
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import (
    BeforeValidator,
    Field,
    FiniteFloat,
    StrictBool,
    StrictInt,
    StrictStr,
    create_model,
)

from benchfleet.schemas.base import Count, Name, Positive, Schema, Share, Text
from benchfleet.schemas.setting import Method, Setting, declaration_of

T = TypeVar("T")
Tag = Literal["short", "long", "all"]
# Fields of a setting or a method that were given, if only at their defaults.
Asked = dict[str, Any]


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


OneOrMore = Annotated[list[T], BeforeValidator(_as_list), Field(min_length=1)]
EnvValue = Annotated[str, BeforeValidator(lambda v: str(v) if type(v) in (int, float) else v)]

Params = dict[Name, OneOrMore[StrictBool | StrictInt | FiniteFloat | StrictStr]]

_STRICT: dict[Any, Any] = {bool: StrictBool, int: Count, float: Positive, str: Name}


def _strict(annotation: Any) -> Any:
    if get_origin(annotation) in (Union, UnionType):
        (inner,) = set(get_args(annotation)) - {NoneType}
        return _strict(inner) | None
    return _STRICT.get(annotation, annotation)


def _keys_of(declared: type[Setting | Method], wrap: Callable[[Any], Any]) -> Any:
    """Returns a schema with an optional key for each field."""
    keys: dict[str, Any] = {
        one.name: (wrap(Share if declaration_of(one).share else _strict(one.type)) | None, None)
        for one in fields(declared)
    }
    return create_model(f"{declared.__name__}Keys", __base__=Schema, **keys)


class Grid(_keys_of(Setting, lambda one: OneOrMore[one])):  # type: ignore[misc, valid-type]
    """A `Setting` in which each field may list several values; every combination is run."""

    env: dict[Name, EnvValue] = Field(default_factory=dict)
    params: Params = Field(default_factory=dict)

    def axes(self, override: "Grid") -> dict[str, list[Any]]:
        """It leaves out `params`, which are crossed for each model that has them."""
        axes = {**self.stated(), **override.stated(), "env": [self.env | override.env]}
        return {name: values for name, values in axes.items() if name != "params"}


class SuiteMethod(_keys_of(Method, lambda one: one)):  # type: ignore[misc]
    pass


class Operators(Schema):
    """Which operators' grids to run. With no `names`, all of them."""

    tag: Tag = "short"
    names: OneOrMore[Text] | None = None


class Suite(Schema):
    description: str | None = None
    models: OneOrMore[Text] | None = None
    operators: Operators | None = None
    commands: dict[Name, Text] = Field(default_factory=dict)
    exclude: list[Text] = Field(default_factory=list)
    settings: OneOrMore[Grid] = Field(default_factory=lambda: [Grid()])
    params: Params = Field(default_factory=dict)
    method: SuiteMethod = Field(default_factory=SuiteMethod)
    device_aliases: dict[Text, Text] = Field(default_factory=dict)
