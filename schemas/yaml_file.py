"""Reads YAML that people wrote, refusing what would be misread or would never finish."""

import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 100_000


class YamlError(Exception):
    pass


class _Loader(yaml.SafeLoader):
    def __init__(self, stream: bytes) -> None:
        super().__init__(stream)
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
                if key.value in lines:
                    self.repeated_keys.append(
                        f"duplicate key '{key.value}' (lines {lines[key.value]} and {line})"
                    )
                lines[key.value] = line
        return node


# YAML 1.1 reads 1e-3 as text, though it is how everyone writes a tolerance.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"^[-+]?[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]+$"),
    list("-+0123456789"),
)


def read_yaml(path: Path) -> tuple[Any, list[str]]:
    """The file's one document (None if it is empty), and a complaint for each repeated key."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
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
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        cause = ", ".join(filter(None, [error.context, error.problem]))
        raise YamlError(f"{line}not valid YAML: {cause}") from error
    except yaml.reader.ReaderError as error:
        raise YamlError(f"not UTF-8 or UTF-16 text, at byte {error.position}") from error
    except ValueError as error:
        raise YamlError(f"not valid YAML: {error}") from error


def _check_expanded_size(root: yaml.Node) -> None:
    """Aliases let a few lines stand for a cycle, or for billions of values."""
    pending = [(root, 1)]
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
    raise YamlError(f"expands to more than {MAX_VALUES:,} values")
