"""An operator's grids: the shapes, dtypes and layouts at which it is timed."""

from collections.abc import Iterator
from itertools import product
from typing import Literal

from pydantic import Field, JsonValue

from benchfleet.schemas.base import Schema, Text
from benchfleet.schemas.suite import OneOrMore

Config = dict[str, JsonValue]


class GridBlock(Schema):
    """Each of `shapes` is crossed with each of `options`, and so is any list inside either."""

    shapes: OneOrMore[Config]
    options: Config = Field(default_factory=dict)
    # A backward case for each: the input that gets a gradient, or all, or just `true`.
    backward: tuple[int | Literal["all", True], ...] = ()

    def configs(self) -> Iterator[tuple[Config, Config]]:
        for shapes in self.shapes:
            yield from product(_crossed(shapes), _crossed(self.options))


class OperatorGrid(Schema):
    builder: Text
    function: Text
    # Upstream leaves the device out of the names of a few.
    cpu_in_name: bool = True
    short: OneOrMore[GridBlock]
    long: OneOrMore[GridBlock]


class OperatorGrids(Schema):
    operators: dict[Text, OperatorGrid]


def _crossed(config: Config) -> list[Config]:
    axes = [value if isinstance(value, list) else [value] for value in config.values()]
    return [dict(zip(config, values, strict=True)) for values in product(*axes)]
