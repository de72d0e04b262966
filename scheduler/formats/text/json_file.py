"""Reads JSON, or one JSON value after another, and picks typed values out of it."""

import json
import re
from typing import Any, TypeVar

from benchfleet.scheduler.formats.text.text_file import TextFile
from benchfleet.schemas.errors import UserError
from benchfleet.schemas.text import as_utf8, without_colours

T = TypeVar("T")

# Parsed, the two bytes of `{}` take seventy.
MAX_CONTAINERS = 2_000_000
MAX_VALUES = 6_000_000

_GAP = re.compile(r"\s*")
_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "text"}


def read_values(file: TextFile) -> list[tuple[int, Any]]:
    """Returns each top-level value, with the line that it starts on."""
    text, decoder = file.text, json.JSONDecoder()
    if text.count("{") + text.count("[") > MAX_CONTAINERS:
        raise UserError(f"{file.path}: more than the limit of {MAX_CONTAINERS:,} objects and lists")
    if text.count(",") > MAX_VALUES:
        raise UserError(f"{file.path}: more than the limit of {MAX_VALUES:,} values")
    values, line, start, end = [], 1, 0, 0
    while (gap := _GAP.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            cause = f"not valid JSON: {error.msg}"
            raise UserError(f"{file.path}, line {error.lineno}: {cause}") from error
        except (ValueError, RecursionError) as error:
            cause = "the JSON is nested too deeply, or has a number that is too long"
            raise UserError(f"{file.path}, line {line}: {cause}") from error
        if not isinstance(value, dict | list):
            raise UserError(f"{file.path}, line {line}: should be an object")
        values.append((line, value))
    if not values:
        raise UserError(f"{file.path}: the file is empty")
    return values


def member(parent: object, key: str, kind: type[T], where: str) -> T:
    """A member that is absent or null gives an empty value."""
    if not isinstance(parent, dict):
        raise UserError(f"{where}: should be an object")
    value = parent.get(key)
    if value is None:
        return kind()
    if not isinstance(value, kind):
        raise UserError(f"{where}: {key} should be {_KINDS[kind]}")
    if isinstance(value, str) and as_utf8(value) != value:
        raise UserError(f"{where}: {key} is not valid Unicode")
    return value


def cell(value: object) -> str:
    """Spells a value as a CSV would, so that one set of rules reads both."""
    return "" if value is None else as_utf8(without_colours(str(value))).strip()
