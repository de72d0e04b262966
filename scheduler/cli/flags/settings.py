"""The flags that follow from the declarations of `Setting` and `Method`, and their values."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import Field, fields
from typing import Any, get_args

import click

from benchfleet.scheduler.cli.flags.types import COUNT, SECONDS, Assigning, ShareType, list_option
from benchfleet.schemas.setting import Flag, Method, Setting, declaration_of

Declaring = type[Setting | Method]

_VALUES: dict[Any, tuple[Any, str | None]] = {
    int: (COUNT, "N"),
    float: (SECONDS, "SECONDS"),
    str: (click.STRING, None),
}


def options_for(declared: Declaring) -> list[Any]:
    return [_option(one, flag) for one in fields(declared) for flag in declaration_of(one).flags]


def given_for(declared: Declaring, flags: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Returns the values of each field that a flag was given for."""
    given = {}
    for one in fields(declared):
        declaration = declaration_of(one)
        used = [flag for flag in declaration.flags if flags[parameter_of(flag)]]
        if values := [value for flag in used for value in _values(flag, flags[parameter_of(flag)])]:
            if declaration.several == "join":
                values = [",".join(values)]
            if _takes_none(one):
                values = [None if value == "none" else value for value in values]
            given[one.name] = values if declaration.several == "each" else values[-1:]
    return given


def switches() -> dict[str, tuple[Field[Any], Flag]]:
    """Returns each switch of a setting that can be on or off, by its name without the dashes."""
    pairs = ((one, flag) for one in fields(Setting) for flag in declaration_of(one).flags)
    changing = (pair for pair in pairs if pair[1].sets not in (None, pair[0].default))
    return {parameter_of(flag).replace("_", "-"): (one, flag) for one, flag in changing}


def both_ways(names: Iterable[str]) -> dict[str, list[Any]]:
    axes: dict[str, list[Any]] = {}
    for one, flag in map(switches().__getitem__, names):
        axes.setdefault(one.name, [one.default]).append(flag.sets)
    return axes


def parameters_of_an_arm() -> Iterator[str]:
    for declaration in map(declaration_of, (*fields(Setting), *fields(Method))):
        yield from map(parameter_of, declaration.flags if declaration.per_arm else ())


def parameter_of(flag: Flag) -> str:
    long_name = next(name for name in flag.names.split() if name.startswith("--"))
    return long_name[2:].replace("-", "_")


def _values(flag: Flag, given: Any) -> list[Any]:
    if flag.sets is not None:
        return [flag.sets]
    return list(given) if isinstance(given, tuple) else [given]


def _option(declared: Field[Any], flag: Flag) -> Any:
    names, declaration = [*flag.names.split(), parameter_of(flag)], declaration_of(declared)
    if flag.sets is not None:
        return click.option(*names, is_flag=True, help=flag.help)
    item, metavar = (ShareType(), "SHARE") if declaration.share else _value_type(declared.type)
    if _takes_none(declared):
        item = click.Choice([*get_args(get_args(declared.type)[0]), "none"])
    shown: dict[str, Any] = {"metavar": flag.metavar or metavar, "help": flag.help}
    if declared.default is not None:
        shown["help"] = f"{flag.help}  [default: {declared.default}]"
    # A path may have a comma in it.
    if declaration.several == "each" and flag.metavar != "PATH":
        return list_option(*names, item=item, **shown)
    if flag.metavar == "K=V" and declaration.several == "join":
        item = Assigning()
    return click.option(
        *names, type=item, multiple=declaration.several in ("each", "join"), **shown
    )


def _takes_none(declared: Field[Any]) -> bool:
    """In a list, `none` stands for leaving the flag out."""
    return declared.name in ("quantization", "parallel")


def _value_type(annotation: Any) -> tuple[Any, str | None]:
    if type(None) in get_args(annotation):
        annotation = get_args(annotation)[0]
    return _VALUES.get(annotation) or (click.Choice(get_args(annotation)), None)
