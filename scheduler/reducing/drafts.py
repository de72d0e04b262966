"""Which parts of a model a script keeps, and how those parts are lined up in two arms."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import groupby

from benchfleet.schemas.reduction import ModelListing, Statement

# The least that can be kept or cut: for each arm, the numbers of some statements.
Unit = tuple[range, ...]


@dataclass(frozen=True)
class Draft:
    # By their numbers
    units: frozenset[int]
    # The module calls that are written from their source, and not operator by operator.
    whole: frozenset[str] = frozenset()
    # Of that source, the statements that are left out: each a definition's name, and a number.
    erased: frozenset[tuple[str, int]] = frozenset()
    without_effects: frozenset[str] = frozenset()
    # Whether it also returns the values that it uses itself, if the rest of the model used them.
    returns_all: bool = True
    # What each size has become.
    sizes: Mapping[int, int] = field(default_factory=dict)
    # Under dynamic shapes, those of its last call.
    other_sizes: Mapping[str, int] = field(default_factory=dict)


class Outline:
    """The listings of one or two arms, in units."""

    def __init__(self, listings: Sequence[ModelListing]) -> None:
        self.listings, self.units = listings, [*_units(listings)]

    def statements(self, unit: int) -> list[Statement]:
        pairs = zip(self.listings, self.units[unit], strict=True)
        return [listing.statements[k] for listing, numbers in pairs for k in numbers]

    def kept(self, draft: Draft, side: int) -> list[int]:
        return [k for unit in sorted(draft.units) for k in self.units[unit][side]]

    def starts(self, blamed: Collection[str]) -> Iterator[Draft]:
        """The blamed modules come first, then those around them, and last the whole model."""
        whole = frozenset(call for one in self.listings for call in one.whole_calls)
        paths = {call: path for one in self.listings for call, path in one.paths.items()}
        around = {path.rpartition(".")[0] for path in blamed}
        for wanted in (blamed, around) if blamed and "" not in blamed else ():
            calls = {call for call, path in paths.items() if path in wanted}
            inside = (k for k in range(len(self.units)) if calls & self._calls_of(k))
            if units := frozenset(inside):
                yield Draft(units)
                own = {
                    call for k in units for one in self.statements(k) for call in one.within[-1:]
                }
                yield Draft(units, whole & own)
        yield Draft(everything := frozenset(range(len(self.units))))
        yield Draft(everything, whole)

    def whole_call_of(self, statement: Statement, draft: Draft, side: int) -> str | None:
        known = self.listings[side].whole_calls
        return next((one for one in statement.within if one in draft.whole and one in known), None)

    def groups(self, draft: Draft, depth: int | None) -> list[frozenset[int]]:
        """Groups the kept units by the module call at that depth. None leaves each on its own."""

        def call_of(unit: int) -> object:
            within = self.statements(unit)[0].within
            ends = (k + 1 for k, call in enumerate(within) if call in draft.whole)
            if (end := next(ends, None)) is None and depth is None:
                return unit
            return within[: min(filter(None, (end, depth)))]

        def is_written(unit: int) -> bool:
            return any(one.code or draft.whole & {*one.within} for one in self.statements(unit))

        units = filter(is_written, sorted(draft.units))
        return [frozenset(members) for _, members in groupby(units, call_of)]

    def depth(self, draft: Draft) -> int:
        return max(len(one.within) for unit in draft.units for one in self.statements(unit))

    def _calls_of(self, unit: int) -> set[str]:
        return {call for one in self.statements(unit) for call in one.within}


def _units(listings: Sequence[ModelListing]) -> Iterator[Unit]:
    """Where two arms differ, all of it is one unit: half would set unequal work side by side."""
    if len(listings) == 1:
        yield from ((range(k, k + 1),) for k in range(len(listings[0].statements)))
        return
    old, new = ([(*s.within[-1:], s.operator) for s in one.statements] for one in listings)
    for tag, a, a_end, b, b_end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if tag == "equal":
            yield from (
                (range(a + k, a + k + 1), range(b + k, b + k + 1)) for k in range(a_end - a)
            )
        else:
            yield range(a, a_end), range(b, b_end)
