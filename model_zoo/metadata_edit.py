"""Adds to the text of a `metadata.yaml`, and keeps its comments and layout."""

import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarstring import DoubleQuotedScalarString
from ruamel.yaml.util import load_yaml_guess_indent

from benchfleet.schemas.device import canonical_name
from benchfleet.schemas.errors import UserError
from benchfleet.schemas.metadata import Metadata
from benchfleet.schemas.setting import Mode
from benchfleet.schemas.validation import check_file

# The editor drops a document's markers, and the comments outside them.
_UP_TO_THE_START = re.compile(r"(([ \t]*(#.*)?|%.*)\n)*---([ \t]+#.*|[ \t]*)(\n|\Z)")
_FROM_THE_END = re.compile(r"^\.\.\.(\s.*)?\Z", re.MULTILINE | re.DOTALL)


def with_input_set(path: Path, text: str, name: str, entry: dict[str, Any]) -> str:
    """`text` is the file's, or empty if there is no file yet."""
    if path.exists() and name in check_file(path, Metadata).usable().input_sets:
        raise UserError(f"{path} already has an input set called {name}: remove it first")

    def add(document: CommentedMap) -> None:
        sets = _own_mapping(document, "input_sets")
        sets[key := _key(name)] = CommentedMap(entry)
        sets[key].fa.set_flow_style()

    return _edited(path, text, "input_sets", add)


def with_batch_size(path: Path, text: str, device_name: str, mode: Mode, size: int) -> str:
    """An entry for that device is kept, however it is spelled, with its size for the other mode."""

    def put(document: CommentedMap) -> None:
        devices = _own_mapping(document, "devices")
        same = (key for key in devices if canonical_name(str(key)) == canonical_name(device_name))
        entry = _own_mapping(devices, next(same, _key(device_name)))
        entry["train_batch_size" if mode == "training" else "eval_batch_size"] = size

    return _edited(path, text, "devices", put)


def _edited(path: Path, text: str, section: str, change: Callable[[CommentedMap], None]) -> str:
    editor, edited = YAML(), io.StringIO()
    editor.preserve_quotes, editor.width = True, 1000
    lines = text.replace("\r\n", "\n")
    head, tail = _UP_TO_THE_START.match(lines), _FROM_THE_END.search(lines)
    above, below = head[0].removesuffix("\n") + "\n" if head else "", tail[0] if tail else ""
    lines = lines[head.end() if head else 0 : len(lines) - len(below)]
    # A file of comments alone has no mapping to keep them.
    lines += "" if yaml.safe_load(text) else f"\n{section}:\n"
    try:
        document = editor.load(lines.lstrip("\n"))
        _, indent, offset = load_yaml_guess_indent(lines)
        editor.indent(sequence=indent if offset else 2, offset=offset or 0)
        change(document)
        editor.dump(document, edited)
    except YAMLError as error:
        raise UserError(f"{path} cannot be added to: {error}") from error
    return (above + edited.getvalue() + below).replace("\n", "\r\n" if "\r\n" in text else "\n")


def _own_mapping(parent: CommentedMap, key: str) -> CommentedMap:
    """Returns a copy, since a YAML alias may share the mapping with another key."""
    own: CommentedMap = (parent.get(key) or CommentedMap()).copy()
    own.yaml_set_anchor(None)
    parent[key] = own
    return own


def _key(name: str) -> str:
    """Quotes a name such as `yes` or `on`, which YAML 1.1 would read as a boolean."""
    return name if yaml.safe_dump(name).startswith(name) else DoubleQuotedScalarString(name)
