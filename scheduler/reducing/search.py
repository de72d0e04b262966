"""Shrinks a draft while it shows the fault: by modules, operators, source and sizes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TypeVar

from benchfleet.scheduler.reducing import definitions
from benchfleet.scheduler.reducing.crew import Crew
from benchfleet.scheduler.reducing.drafts import Draft, Outline
from benchfleet.scheduler.reducing.part import ModelPart, part_of
from benchfleet.scheduler.scenarios.reducing.model import Recorded
from benchfleet.schemas.reduction import Tried

T = TypeVar("T")

# A smaller number in the code may be a dimension's index, and so is left alone.
_SMALLEST_TO_SHRINK = 5
_MOST_SIZES = 4
# A kernel's vector loop takes up to this many values at once, and its tail takes the rest.
_VECTOR = 16


@dataclass(frozen=True)
class Shown:
    """A draft that showed the fault."""

    draft: Draft
    tried: Tried


class Search(ABC):
    def __init__(self, crew: Crew, arms: Sequence[Recorded]) -> None:
        self.crew, self.arms = crew, arms
        self.outline = Outline([arm.listing for arm in arms])
        # The smallest comes last.
        self.shown: list[Shown] = []
        # Why the last draft that could not even run in eager could not.
        self.unusable: str | None = None
        self._known: dict[str, Tried | None] = {}

    @abstractmethod
    def showing(self, drafts: list[Draft]) -> list[Tried | None]:
        """Tries them side by side. None stands for one that does not show the same fault."""

    @abstractmethod
    def script(self, shown: Shown) -> str: ...

    @property
    def is_short_enough(self) -> bool:
        """Says whether further tries would cost more than they could gain."""
        return False

    def parts(self, draft: Draft) -> list[ModelPart]:
        """Returns each arm's, or none at all if one cannot be written."""
        each = [part_of(self.outline, draft, side, arm.spec) for side, arm in enumerate(self.arms)]
        return [*filter(None, each)] if all(each) else []

    def take_first(self, drafts: Iterable[Draft]) -> int | None:
        """Takes the first that shows the fault, and returns its number."""
        numbered = ((k, one, repr(self.parts(one))) for k, one in enumerate(drafts))
        waiting = (one for one in numbered if one[2] != "[]")
        width = 0 if self.is_short_enough else max(1, len(self.crew.idle))
        while batch := [*islice(waiting, width)]:
            new = {text: draft for _, draft, text in batch if text not in self._known}
            self._known |= zip(new, self.showing([*new.values()]) if new else (), strict=True)
            for number, draft, text in batch:
                if tried := self._known[text]:
                    self._take(replace(draft, other_sizes=tried.sizes or draft.other_sizes), tried)
                    return number
        return None

    def shrink(self, with_sizes: bool) -> None:
        self._cut_modules()
        while self._open_a_module():
            self._cut_modules()
        self._cut_groups(self.outline.groups(self._draft, None))
        self.take_first([replace(self._draft, returns_all=False)])
        self._cut_source()
        if with_sizes:
            self._shrink_sizes()

    @property
    def _draft(self) -> Draft:
        return self.shown[-1].draft

    def _take(self, draft: Draft, tried: Tried) -> None:
        is_news = not self.shown or tried is not self.shown[-1].tried
        self.shown[len(self.shown) - (not is_news) :] = [shown := Shown(draft, tried)]
        if is_news:
            size = f"{tried.operators} operator(s) in {len(self.script(shown).splitlines())} lines"
            self.crew.progress.say(f"after {self.crew.errands} tries: {size}")

    def _cut_modules(self) -> None:
        before: list[frozenset[int]] = []
        for depth in range(1, self.outline.depth(self._draft) + 1):
            if (groups := self.outline.groups(self._draft, depth)) != before:
                self._cut_groups(groups)
                before = self.outline.groups(self._draft, depth)

    def _cut_groups(self, groups: list[frozenset[int]]) -> None:
        self._cut(groups, lambda draft, gone: replace(draft, units=draft.units.difference(*gone)))

    def _open_a_module(self) -> bool:
        """Writes a module operator by operator in place of its source, if the fault then stays."""
        draft, outline = self._draft, self.outline
        kept = ((side, k) for side in range(len(self.arms)) for k in outline.kept(draft, side))
        calls = {
            outline.whole_call_of(outline.listings[s].statements[k], draft, s) for s, k in kept
        }
        opened = (
            replace(draft, whole=draft.whole - {call}) for call in sorted(filter(None, calls))
        )
        return self.take_first(opened) is not None

    def _cut_source(self) -> None:
        listings = self.outline.listings
        effects = [*dict.fromkeys(effect for one in listings for effect in one.effects)]
        self._cut(effects, lambda d, gone: replace(d, without_effects=d.without_effects | {*gone}))
        # In two arms, one number may stand for two unlike statements.
        texts = listings[0].definitions
        held = (name for name in self.parts(self._draft)[0].definitions if name != "bare")
        alike = (name for name in held if listings[-1].definitions.get(name) == texts[name])
        statements = [(name, k) for name in alike for k in definitions.erasable(texts[name])]
        self._cut(statements, lambda draft, gone: replace(draft, erased=draft.erased | {*gone}))

    def _cut(self, items: list[T], without: Callable[[Draft, list[T]], Draft]) -> None:
        """Tries to do without all of them, then without each half, each quarter, and so on."""
        size = len(items)
        while size:
            start = 0
            while start < len(items):
                places = range(start, len(items), size)
                found = self.take_first(without(self._draft, items[k : k + size]) for k in places)
                if found is None:
                    break
                start = places[found]
                items = items[:start] + items[start + size :]
            size = (min(size, len(items)) + 1) // 2 if size > 1 else 0

    def _shrink_sizes(self) -> None:
        part = self.parts(self._draft)[0]
        # The example's size and the other one may be what the fault needs.
        fixed = {part.variable_sizes.get(name) for name in self._draft.other_sizes}
        large = sorted(one for one in part.sizes - fixed if one >= _SMALLEST_TO_SHRINK)
        large = large[-_MOST_SIZES:]
        # Unlike sizes stay unlike, so that the reader can tell the dimensions apart.
        smallest = {size: 2 + k for k, size in enumerate(large)}
        if self.take_first([replace(self._draft, sizes=smallest)]) is None:
            for size in reversed(large):
                self.take_first(self._resized(size, smallest[size]))

    def _resized(self, size: int, smallest: int) -> Iterator[Draft]:
        for smaller in (smallest, _VECTOR + size % _VECTOR):
            if 2 * smaller <= size:
                yield replace(self._draft, sizes={**self._draft.sizes, size: smaller})
