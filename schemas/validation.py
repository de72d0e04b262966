"""Checks a YAML file against a schema, and words every problem for the person who must fix it."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from benchfleet.schemas.errors import UserError, Warn, did_you_mean
from benchfleet.schemas.text import printable
from benchfleet.schemas.yaml_file import YamlError, read_yaml

S = TypeVar("S", bound=BaseModel)
KeyPath = tuple[str | int, ...]

# Finding the nearest key is slow, and nobody reads further.
_MOST_HINTS = 50
_MAPPING = "should be a mapping of keys to values"
_WORDING = {
    "dict_type": _MAPPING,
    "model_type": _MAPPING,
    "list_type": "should be a list",
    "tuple_type": "should be a list",
    "int_type": "should be a whole number",
    "float_type": "should be a number",
    "bool_type": "should be true or false",
    "string_type": "should be text",
    "too_short": "should not be empty",
}


@dataclass(frozen=True)
class Problem:
    file: str
    key: str
    message: str
    unknown_key: bool = False

    def __str__(self) -> str:
        return printable(": ".join(filter(None, [self.file, self.key, self.message])))


@dataclass(frozen=True)
class Checked(Generic[S]):
    """`value` is None if the file is unusable. Unknown keys alone leave it usable."""

    value: S | None
    problems: list[Problem]

    def usable(self) -> S:
        if self.value is None:
            raise UserError("\n".join(map(str, self.problems)))
        return self.value

    def warn_of_ignored(self, warn: Warn) -> None:
        for problem in self.problems:
            ignored = "rule" if problem.key.startswith("not_implemented[") else "key"
            warn(f"{problem} (the {ignored} is ignored)")


def check_file(path: Path, schema: type[S]) -> Checked[S]:
    try:
        data, repeated_keys = read_yaml(path)
    except YamlError as error:
        return Checked(None, [Problem(str(path), "", str(error))])
    checked = check_data({} if data is None else data, schema, str(path))
    if repeated_keys:
        repeats = [Problem(str(path), "", message) for message in repeated_keys]
        return Checked(None, repeats + checked.problems)
    return checked


def check_data(data: Any, schema: type[S], file: str) -> Checked[S]:
    try:
        return Checked(schema.model_validate(data), [])
    except ValidationError as invalid:
        errors = invalid.errors()
    # A value that fits no member of a union fails once for each; the deepest failure says most.
    paths = [_path_in(data, error["loc"]) for error in errors]
    above = {path[:depth] for path in paths for depth in range(len(path))}
    deepest: dict[KeyPath, ErrorDetails] = {}
    for path, error in zip(paths, errors, strict=True):
        about_a_member = len(path) < len(error["loc"])
        if not (about_a_member and path in above):
            deepest.setdefault(path, error)
    problems = [
        _problem(file, path, error, schema if number < _MOST_HINTS else None)
        for number, (path, error) in enumerate(deepest.items())
    ]
    if all(problem.unknown_key for problem in problems):
        return Checked(check_data(_without(data, list(deepest)), schema, file).value, problems)
    return Checked(None, problems)


def _path_in(data: Any, location: KeyPath) -> KeyPath:
    """Keeps the part of Pydantic's location that is in the file, spelled as the file does."""
    path: list[str | int] = []
    for step in location:
        if isinstance(data, dict):
            spellings = [key for key in (step, str(step).upper()) if key in data]
            if spellings:
                path.append(spellings[0])
                data = data[spellings[0]]
        elif isinstance(data, list) and isinstance(step, int):
            path.append(step)
            data = data[step]
    return tuple(path)


def _problem(
    file: str, path: KeyPath, error: ErrorDetails, schema: type[BaseModel] | None
) -> Problem:
    """Given the `schema`, it hints at what an unknown key should be."""
    key = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    key = key.removeprefix(".")
    if error["type"] == "extra_forbidden":
        hint = _hint(str(path[-1]), _keys_at(schema, error["loc"][:-1])) if schema else ""
        return Problem(file, key, f"unknown key{hint}", unknown_key=True)
    if error["type"] == "missing":
        return Problem(file, key, f"{error['loc'][-1]} is missing")
    message = _WORDING.get(error["type"]) or error["msg"].removeprefix("Input ")
    if error["type"] == "value_error":
        return Problem(file, key, message.removeprefix("Value error, "))
    return Problem(file, key, f"{message}, not {_describe(error['input'])}")


def _hint(key: str, known: dict[str, Any]) -> str:
    for name, annotation in known.items():
        if any(key in inner.model_fields for inner in _schemas_in(annotation)):
            return f" here; it belongs inside '{name}'"
    return did_you_mean(key, known) or f"; known keys: {', '.join(known)}"


def _describe(value: object) -> str:
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "a mapping"
    if isinstance(value, bool):
        return str(value).lower()
    return "empty" if value is None else repr(value)[:60]


def _schemas_in(annotation: Any) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [schema for member in get_args(annotation) for schema in _schemas_in(member)]


def _keys_at(schema: type[BaseModel], location: KeyPath) -> dict[str, Any]:
    for step in location:
        if field := schema.model_fields.get(str(step)):
            schema = next(iter(_schemas_in(field.annotation)), schema)
    return {name: field.annotation for name, field in schema.model_fields.items()}


def _without(data: Any, paths: list[KeyPath]) -> Any:
    data = copy.deepcopy(data)
    # Without one of its conditions a rule would skip more than was meant, so it goes whole.
    rules = {path[1] for path in paths if path[0] == "not_implemented" and len(path) > 2}
    for path in paths:
        parent = data
        for step in path[:-1]:
            parent = parent[step]
        parent.pop(path[-1], None)
    for index in sorted(rules, reverse=True):
        del data["not_implemented"][index]
    return data
