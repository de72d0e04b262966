"""What is stored beside a row, so that a change can be explained without running anything.

A case process imports this too, so it needs no package.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from .text import as_text

CauseKind = Literal[
    "environment",
    "setting",
    "model",
    "input",
    "machine",
    "graph_break",
    "recompile",
    "kernel",
    "operator",
    "overhead",
    "divergence",
    "compiler",
    "unknown",
]
SHOWN_OF_A_CAUSE = (
    *("cause", "where", "baseline", "candidate"),
    *("share", "share_low", "share_high", "detail"),
)
Pass = Literal["forward", "backward", "optimizer"]
# A module's path in the model, and an operator in it.
Source = tuple[str, str]


@dataclass(frozen=True)
class Environment:
    """All that an interpreter has before a model is imported."""

    packages: dict[str, str] = field(default_factory=dict)
    # Python, the compiler, the C library and the card's driver.
    tools: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Kernel:
    """One call in a graph's code: of a generated kernel, or of a library."""

    name: str
    generated: bool
    sources: list[Source]
    # The first and last line of its definition, or else of its call, counted from 1.
    lines: tuple[int, int]
    # Of those lines, apart from names that only count kernels and buffers.
    digest: str


@dataclass(frozen=True)
class GeneratedGraph:
    """On its way from a case process, `code` is the text. Once stored, it is that file's name."""

    code: str
    step_pass: Pass
    kernels: list[Kernel]


@dataclass(frozen=True)
class CaseEvidence:
    graphs: list[GeneratedGraph] = field(default_factory=list)
    # Those of torch that differ from the environment's, once the model has run.
    settings: dict[str, str] = field(default_factory=dict)
    # Those that the model's code names.
    variables: dict[str, str] = field(default_factory=dict)
    # A digest of each file of the model's code.
    files: dict[str, str] = field(default_factory=dict)
    # The environment's packages that the case process had imported, as far as their names tell.
    imported: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Cause:
    """`share` is of the whole change, and only where it is a measured time."""

    cause: CauseKind
    where: str
    baseline: float | str | None = None
    candidate: float | str | None = None
    share: float | None = None
    share_low: float | None = None
    share_high: float | None = None
    # A sentence, and below it perhaps a diff.
    detail: str | None = None
    # For `reduce`, and never shown: the paths of the modules in `where`, and for a wrong answer
    # the earliest backend that gives it.
    modules: list[str] | None = field(default=None, compare=False)
    backend: str | None = field(default=None, compare=False)

    @property
    def shown(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in SHOWN_OF_A_CAUSE}

    def __str__(self) -> str:
        words = [f"{self.cause.replace('_', ' ')}: {self.where}"]
        if self.share is not None:
            words.append(f"({self.share:.0%} of the change)")
        elif self.cause in ("environment", "setting", "input", "machine", "overhead"):
            values = (self.baseline, self.candidate)
            words.append("{} -> {}".format(*("none" if x is None else as_text(x) for x in values)))
        if self.detail:
            words.append("({})".format(self.detail.partition("\n")[0]))
        return " ".join(words)


def encode_causes(ranked: Iterable[Cause]) -> str:
    """This is the text of a row's `causes`."""
    return json.dumps([*map(vars, ranked)])


def decode_causes(column: str | None) -> list[Cause]:
    return [Cause(**fields) for fields in json.loads(column or "[]")]
