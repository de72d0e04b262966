"""The values that flags take."""

import math
import re
from typing import Any

import click


class NumberRange(click.FloatRange):
    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail("nan is not a number", param, ctx)
        return number


COUNT = click.IntRange(min=1, max=2**31)
SECONDS = NumberRange(min=0, max=1e9, min_open=True)


class CommaList(click.ParamType):  # type: ignore[type-arg]
    """It takes `a,b` as well as a repeated flag."""

    name = "list"

    def __init__(self, item: Any = click.STRING) -> None:
        self._item = item

    def convert(self, value: Any, param: Any, ctx: Any) -> list[Any]:
        # An operator's name has commas of its own, in brackets.
        parts = re.split(r",(?![^(\[]*[)\]])", value)
        items = [item.strip() for item in parts if item.strip()]
        if not items:
            self.fail("it is empty", param, ctx)
        return [self._item.convert(item, param, ctx) for item in items]


class Assigning(click.ParamType):  # type: ignore[type-arg]
    name = "K=V"

    def convert(self, value: Any, param: Any, ctx: Any) -> str:
        if not re.fullmatch(r"\s*[\w.]+\s*=.*", value):
            self.fail(f"give '{value}' as NAME=VALUE", param, ctx)
        return str(value)


class Fraction(click.types.FloatParamType):
    """It takes 0.03 or 3%."""

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        if str(value).endswith("%"):
            value = click.FLOAT.convert(value[:-1], param, ctx) / 100
        return super().convert(value, param, ctx)


class ShareType(Fraction, NumberRange):
    def __init__(self) -> None:
        super().__init__(0, 1, min_open=True, max_open=True)


def list_option(*names: str, item: Any = click.STRING, **options: Any) -> Any:
    def flatten(_ctx: object, _param: object, values: list[list[Any]]) -> tuple[Any, ...]:
        return tuple(item for value in values for item in value)

    return click.option(*names, type=CommaList(item), multiple=True, callback=flatten, **options)
