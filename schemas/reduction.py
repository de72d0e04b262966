"""What `reduce` learns from case processes. They import this too, so it needs no package.

In any `code`, a word such as `$v3` stands for a value that gets its name when a script is written.
"""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Drawn:
    """How to draw a value like one that the model had. `$shape` in its code is for the sizes."""

    role: Literal["input", "parameter", "buffer", "module"]
    code: str
    shape: list[int] = field(default_factory=list)
    # The dimensions as they lie in memory, the outermost first.
    order: list[int] = field(default_factory=list)
    needs_gradient: bool = False

    def spelled(self, sizes: list[str]) -> str:
        listed = ", ".join(sizes[k] for k in self.order)
        code = self.code.replace("$shape", f"({listed}{',' * (len(sizes) == 1)})")
        if self.order == sorted(self.order):
            return code
        return f"({code}).permute({', '.join(str(self.order.index(k)) for k in range(len(sizes)))})"


@dataclass(frozen=True)
class Statement:
    """One call that the model made. Its code is empty if only torch cannot express it."""

    operator: str
    code: str
    reads: list[str] = field(default_factory=list)
    makes: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    # The module calls that it lies in, the outermost first: each a path, and which call of it.
    within: list[str] = field(default_factory=list)
    # What it needs of a `with`, such as `torch.no_grad()`.
    context: str = ""


def call_name(path: str, number: int) -> str:
    return f"{path}#{number}"


@dataclass(frozen=True)
class ModelListing:
    """One eager pass of a model, as straight-line code. It holds none of the model's values."""

    statements: list[Statement]
    results: list[str]
    drawn: dict[str, Drawn]
    # What each `.item()` gave, for a script that leaves that call out.
    numbers: dict[str, str]
    # By its name, each module call that can also be written whole, from its class's source.
    whole_calls: dict[str, Statement]
    paths: dict[str, str]
    # Source, by the global name that it defines.
    definitions: dict[str, str]
    # The statements that the model's file runs for their effect, such as a registration.
    effects: list[str]
    # Statements that set torch as the case had it.
    settings: list[str]


@dataclass(frozen=True)
class Fault:
    """Two faults are the same if they are equal."""

    kind: Literal["wrong", "error", "crash"]
    # For an error, the innermost exception's class and where it was raised. For a crash, its sort.
    mark: str = ""
    message: str = field(default="", compare=False)


@dataclass(frozen=True)
class TrySwitches:
    """What one try changes in the compiler."""

    # Statements that are run after the script's own.
    settings: list[str] = field(default_factory=list)
    # One of those of torch's bisector. Only its first `allowed` uses take place.
    subsystem: str | None = None
    allowed: int = 0


@dataclass(frozen=True)
class Tried:
    """What became of one script. `unusable` says why it does not even work in eager."""

    fault: Fault | None = None
    unusable: str | None = None
    operators: int = 0
    # Of a wrong answer: whether it was set against float64, and the other sizes that showed it.
    has_float64: bool = False
    sizes: dict[str, int] = field(default_factory=dict)
    # Of a slowdown
    baseline_ms: float = 0
    candidate_ms: float = 0
