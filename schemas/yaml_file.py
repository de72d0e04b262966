"""Reads YAML that people wrote, refusing what would be misread or would never finish."""

import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 100_000
MAX_KEY_LENGTH = 1000
# Python takes quadratic time over a longer one, or refuses to print it.
MAX_NUMBER_LENGTH = 100
_USUAL_BYTES = 1 << 14


class YamlError(Exception):
    pass


class _Composer(yaml.composer.Composer):
    """It stays in Python even over libyaml, whose own would overflow the stack on deep nesting."""

    def __init__(self) -> None:
        yaml.composer.Composer.__init__(self)
        self.depth = 0
        self.repeated_keys: list[str] = []

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise YamlError(f"nested more than {MAX_DEPTH} levels deep")
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def compose_mapping_node(self, anchor: Any) -> Any:
        node = super().compose_mapping_node(anchor)
        lines: dict[Hashable, int] = {}
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                line = key.start_mark.line + 1
                if len(key.value) > MAX_KEY_LENGTH:
                    raise YamlError(f"line {line}: a key of over {MAX_KEY_LENGTH:,} characters")
                if key.value in lines:
                    self.repeated_keys.append(
                        f"duplicate key '{key.value}' (lines {lines[key.value]} and {line})"
                    )
                lines[key.value] = line
        return node


# libyaml parses several times faster, but a PyYAML that was built from source may lack it.
_Parser: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Loader(_Composer, _Parser):  # type: ignore[misc]
    def __init__(self, stream: bytes) -> None:
        _Parser.__init__(self, stream)
        _Composer.__init__(self)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        kind, where = node.tag.rpartition(":")[2], f"line {node.start_mark.line + 1}"
        if kind in ("int", "float") and len(node.value) > MAX_NUMBER_LENGTH:
            raise YamlError(f"{where}: a number of over {MAX_NUMBER_LENGTH} characters")
        try:
            return super().construct_object(node, deep)
        # PyYAML trusts a tag, and fails however the conversion does.
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
            value = repr(node.value[:60]) if isinstance(node.value, str) else "this"
            raise YamlError(f"{where}: not valid YAML: {value} is no {kind}") from error


# YAML 1.1 reads 1e-3 as text, though it is how everyone writes a tolerance.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"^[-+]?[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]+$"),
    list("-+0123456789"),
)


def read_yaml(path: Path) -> tuple[Any, list[str]]:
    """Returns the file's document, if any, and a complaint for each repeated key."""
    try:
        with path.open("rb") as file:
            # In two parts, since Python allocates all that is asked for.
            content = file.read(_USUAL_BYTES)
            content += file.read(MAX_BYTES) if len(content) == _USUAL_BYTES else b""
        if len(content) > MAX_BYTES:
            raise YamlError(f"larger than the limit of {MAX_BYTES >> 20} MiB")
        loader = _Loader(content)
        root = loader.get_single_node()
        if root is None:
            return None, []
        _check_expanded_size(root)
        return loader.construct_document(root), loader.repeated_keys
    except OSError as error:
        raise YamlError(f"cannot be read: {error.strerror}") from error
    except yaml.MarkedYAMLError as error:
        raise YamlError(_describe(error)) from error
    except yaml.reader.ReaderError as error:
        raise YamlError(f"not UTF-8 or UTF-16 text, at byte {error.position}") from error
    except ValueError as error:
        raise YamlError(f"not valid YAML: {error}") from error


def _describe(error: yaml.MarkedYAMLError) -> str:
    """A bracket or a quote that is left open is noticed far from where it began."""
    lines = sorted({mark.line + 1 for mark in (error.context_mark, error.problem_mark) if mark})
    where = f"line {' to '.join(map(str, lines))}: " if lines else ""
    return f"{where}not valid YAML: {', '.join(filter(None, [error.context, error.problem]))}"


def _check_expanded_size(root: yaml.Node) -> None:
    """Aliases let a few lines stand for a cycle, or for billions of values or bytes."""
    pending, length = [(root, 1)], 0
    for _ in range(MAX_VALUES):
        if not pending:
            return
        node, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise YamlError(f"its aliases nest more than {MAX_DEPTH} levels deep")
        if isinstance(node, yaml.SequenceNode):
            pending += [(child, depth + 1) for child in node.value]
        elif isinstance(node, yaml.MappingNode):
            pending += [(child, depth + 1) for pair in node.value for child in pair]
        elif (length := length + len(node.value)) > MAX_BYTES:
            raise YamlError(f"expands to more than {MAX_BYTES >> 20} MiB of text")
    raise YamlError(f"expands to more than {MAX_VALUES:,} values")
