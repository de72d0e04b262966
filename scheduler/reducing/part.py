"""One arm of a draft as source: the class `Repro`, and the function that draws its inputs."""

import ast
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from string import Template
from textwrap import indent

from benchfleet.scheduler.child.protocol import Spec
from benchfleet.scheduler.reducing import definitions
from benchfleet.scheduler.reducing.drafts import Draft, Outline
from benchfleet.schemas.reduction import Drawn, Statement

_PREFIXES = {"input": "x", "parameter": "self.w", "buffer": "self.b", "module": "self.m"}
_INTEGER = re.compile(r"(?<![\w.$-])\d+(?![\w.])")
_WIDTH = 100


@dataclass(frozen=True)
class ModelPart:
    # The user's source with torch's settings, the class, and the inputs.
    blocks: list[str]
    operators: int
    # The user's own that it holds.
    definitions: list[str]
    sizes: set[int]
    # The sizes that its inputs can be drawn at, with the example's.
    variable_sizes: dict[str, int]


def part_of(outline: Outline, draft: Draft, side: int, spec: Spec) -> ModelPart | None:
    """Returns None if nothing is left, or if it needs a value that cannot be drawn."""
    listing, writer = outline.listings[side], _Writer(outline, draft, side, spec)
    try:
        lines = [
            line
            for group in groupby(writer.statements, lambda one: one.context)
            for line in writer.lines(*group)
        ]
    except KeyError:
        return None
    if not (lines or len(outline.listings) > 1):
        return None
    model = writer.model([*lines, _wrapped("return [", writer.outputs(), "]", 8)])
    effects = [one for one in listing.effects if one not in draft.without_effects]
    own = definitions.needed(
        listing.definitions, draft.erased, "\n".join([model, *effects, *listing.settings])
    )
    sources = [
        writer.resized(text) if name.startswith("make_") else text for name, text in own.items()
    ]
    # An effect that is only a name stands for the decorated function of that name.
    before = [one for one in effects if not one.isidentifier()]
    around = "\n\n".join(
        filter(None, [*_grouped([*sources, *before]), "\n".join(listing.settings)])
    )
    operators = sum(bool(listing.statements[k].operator) for k in outline.kept(draft, side))
    return ModelPart(
        [around, model, writer.inputs()], operators, [*own], writer.sizes, writer.variable_sizes
    )


class _Writer:
    def __init__(self, outline: Outline, draft: Draft, side: int, spec: Spec) -> None:
        self._draft, self._spec, self._listing = draft, spec, outline.listings[side]
        listing, kept = self._listing, outline.kept(draft, side)
        self.statements: list[Statement] = []
        cut = {*range(len(listing.statements))}
        for call, numbers in groupby(
            kept, lambda k: outline.whole_call_of(listing.statements[k], draft, side)
        ):
            written = [k for k in numbers if call or listing.statements[k].code]
            self.statements += (
                [listing.whole_calls[call]] if call else [listing.statements[k] for k in written]
            )
            cut -= {*written}
        self._used_elsewhere = {
            *listing.results,
            *(v for k in cut for v in listing.statements[k].reads),
        }
        self._names: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._given: dict[str, Drawn] = {}
        self.sizes: set[int] = set()
        self.variable_sizes: dict[str, int] = {}

    def lines(self, context: str, statements: Iterable[Statement]) -> list[str]:
        lines = []
        for statement in statements:
            for value in statement.reads:
                if value not in self._names:
                    self._bring_in(value)
            for value in statement.makes:
                if value not in self._names:
                    self._name(value, "t")
            code = Template(self.resized(statement.code)).substitute(self._names)
            # This drops the brackets that are not needed.
            lines += ast.unparse(ast.parse(code)).split("\n")
        return [f"with {context}:", *(f"    {line}" for line in lines)] if context else lines

    def outputs(self) -> list[str]:
        """Returns what the rest of the model took from this part, and what nothing here reads."""
        drawn, elsewhere = self._listing.drawn, self._used_elsewhere
        is_read: dict[str, bool] = {}
        used = {*elsewhere, *(value for one in self.statements for value in one.reads)}
        for one in self.statements:
            is_read |= {value: True for value in one.reads if value in is_read}
            is_read |= {v: False for v in one.writes if v in is_read and v in elsewhere}
            # A module's numbers count too. Of an operator's results, the unused ones do not.
            made = [
                v for v in one.makes if v in drawn and (v in used or used.isdisjoint(one.makes))
            ]
            is_module = any(drawn[v].role == "module" for v in one.reads if v in drawn)
            is_read |= dict.fromkeys(one.makes if is_module else made, False)
        also = elsewhere if self._draft.returns_all else ()
        return [self._names[value] for value, read in is_read.items() if not read or value in also]

    def model(self, lines: list[str]) -> str:
        held = [
            f"{name} = {self._drawing(one)}"
            for name, one in self._given.items()
            if one.role != "input"
        ]
        inputs = [name for name, one in self._given.items() if one.role == "input"]
        methods = [("__init__(self)", ["super().__init__()", *held])] * bool(held)
        methods.append((f"forward({', '.join(['self', *inputs])})", lines))
        texts = (f"def {head}:\n" + indent("\n".join(body), "    ") for head, body in methods)
        return "class Repro(nn.Module):\n" + indent("\n\n".join(texts), "    ")

    def inputs(self) -> str:
        drawings = [self._drawing(one) for one in self._given.values() if one.role == "input"]
        sizes = ", ".join(f"{name}={size}" for name, size in self.variable_sizes.items())
        return f"def repro_inputs({sizes}):\n" + indent(
            _wrapped("return [", drawings, "]", 4), "    "
        )

    def resized(self, code: str) -> str:
        return _INTEGER.sub(lambda found: str(self._draft.sizes.get(int(found[0]), found[0])), code)

    def _bring_in(self, value: str) -> None:
        if value in self._listing.numbers:
            self._names[value] = self._listing.numbers[value]
        else:
            drawn = self._listing.drawn[value]
            self._given[self._name(value, _PREFIXES[drawn.role])] = drawn

    def _name(self, value: str, prefix: str) -> str:
        self._names[value] = f"{prefix}{self._counts[prefix]}"
        self._counts[prefix] += 1
        return self._names[value]

    def _drawing(self, drawn: Drawn) -> str:
        self.sizes.update(drawn.shape)
        code = drawn.spelled([self._size(drawn, k) for k in range(len(drawn.shape))])
        if drawn.role == "parameter":
            return f"nn.Parameter({code}{'' if drawn.needs_gradient else ', False'})"
        if drawn.role == "buffer":
            return f"nn.Buffer({code})"
        return (
            f"({code}).requires_grad_()" if drawn.needs_gradient and self._spec.training else code
        )

    def _size(self, drawn: Drawn, dimension: int) -> str:
        size, spec = drawn.shape[dimension], self._spec
        now = self._draft.sizes.get(size, size)
        is_batch = dimension == 0 and size == spec.batch_size
        if (
            drawn.role != "input"
            or size < 2
            or not (spec.dynamic == "shapes" or (spec.dynamic and is_batch))
        ):
            return str(now)
        self.variable_sizes[name := "batch" if is_batch else f"n{size}"] = now
        return name


def _wrapped(start: str, items: list[str], end: str, margin: int) -> str:
    if len(line := start + ", ".join(items) + end) + margin <= _WIDTH:
        return line
    return "\n".join([start, *(f"    {item}," for item in items), end])


def _grouped(texts: list[str]) -> list[str]:
    """Texts of one line stand together."""
    runs = groupby(texts, lambda text: "\n" in text)
    return [("\n\n" if is_long else "\n").join(members) for is_long, members in runs]
