"""Which rows of a baseline, of one run or of many, stand for which case."""

from collections import defaultdict, namedtuple
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import compress
from operator import attrgetter
from typing import Any

from benchfleet.scheduler.analysis.gate.sides import AnyRun, Entry, identity_of
from benchfleet.scheduler.formats.file_names import CPP_WRAPPER
from benchfleet.scheduler.formats.foreign import TARGET
from benchfleet.schemas import identity
from benchfleet.schemas.identity import SETTING_COLUMNS, Mismatch
from benchfleet.schemas.variants import labels_of, switches_of

RECENT_RUNS = 10
_DYNAMIC = {"dynamic_batch", "dynamic_shapes"}

_SETTING_FIELDS = (*SETTING_COLUMNS, "switches", "amp_dtype", "harness")
_SettingKey = namedtuple("_SettingKey", _SETTING_FIELDS)  # type: ignore[misc]
_setting_values = attrgetter(*_SETTING_FIELDS)


@dataclass(slots=True)
class BaselineRows:
    """A case's rows in the baseline, newest first.

    The first `since_accepted` of them count towards its expected figure. The others came before
    the baseline was last accepted, and only tell of its noise.
    """

    entries: list[Entry] = field(default_factory=list)
    runs: list[AnyRun] = field(default_factory=list)
    since_accepted: int | None = None

    def comparable_to(self, actual: Entry) -> "BaselineRows":
        """If the fleet is mixed, an older row on the same device beats a newer one on another."""
        own = identity_of(actual)
        fits = [identity_of(one) == own or not mismatches(one, actual) for one in self.entries]
        if any(fits) and not all(fits):
            # An edit must not make a slowdown the baseline, so rows from before it still count.
            fits = [
                {m.column for m in mismatches(one, actual)} <= {"model_source"}
                for one in self.entries
            ]
        return self.only(fits) if any(fits) else self

    def before_the_latest(self) -> "BaselineRows":
        """Returns the baseline that its own latest row had. An accepted row had none to fail."""
        if self.since_accepted == 1:
            return BaselineRows()
        since = self.since_accepted and self.since_accepted - 1
        return BaselineRows(self.entries[1:], self.runs[1:], since)

    def only(self, fits: list[bool]) -> "BaselineRows":
        if all(fits):
            return self
        since = self.since_accepted and max(1, sum(fits[: self.since_accepted]))
        return BaselineRows([*compress(self.entries, fits)], [*compress(self.runs, fits)], since)


@dataclass(frozen=True)
class Baseline:
    """`rows` is in the order of the actual entries. `unmatched` has those that none pairs with."""

    rows: list[BaselineRows]
    unmatched: list[tuple[AnyRun, Entry]]
    runs: list[AnyRun]


def look_up(actual: Sequence[Entry], runs: Sequence[AnyRun], to_the_start: bool) -> Baseline:
    """With `to_the_start`, it reads back to the last run that was accepted, however old."""
    by_case = [BaselineRows() for _ in actual]
    unmatched: list[tuple[AnyRun, Entry]] = []
    used: list[AnyRun] = []
    seen: set[int] = set()
    for run in reversed(runs):
        paired = _pair(actual, run.entries)
        found = [(rows, entry) for rows, entry in zip(by_case, paired, strict=True) if entry]
        if not found:
            continue
        used.append(run)
        # A model that an older run had, and a newer one dropped, is not missing now.
        if not run.has_only_some:
            if seen.isdisjoint(id(rows) for rows, _ in found):
                taken = {entry.case_id for _, entry in found}
                unmatched += [(run, entry) for entry in run.entries if entry.case_id not in taken]
            seen.update(id(rows) for rows, _ in found)
            to_the_start = to_the_start and not run.accepted
        for rows, entry in found:
            rows.entries.append(entry)
            rows.runs.append(run)
            if rows.since_accepted is None and run.accepts(entry):
                rows.since_accepted = len(rows.entries)
        if not to_the_start and any(len(rows.entries) >= RECENT_RUNS for rows, _ in found):
            break
    if not used:
        used = [run for run in runs if not run.is_comparison][-1:]
        unmatched = [(run, entry) for run in used for entry in run.entries]
    return Baseline(by_case, [pair for pair in unmatched if pair[1].status != "not_run"], used)


def _pair(actual: Sequence[Entry], expected: Sequence[Entry]) -> list[Entry | None]:
    """Gives each actual entry its expected one, and uses none twice."""
    unused = {entry.case_id: entry for entry in expected if entry.status != "not_run"}
    paired = [unused.pop(entry.case_id, None) for entry in actual]
    by_model: dict[str, list[Entry]] = defaultdict(list)
    for entry in unused.values():
        by_model[entry.model].append(entry)
    options = [
        (len(mismatches(other, entry)), index, other.case_id)
        for index, entry in enumerate(actual)
        if paired[index] is None
        for other in by_model.get(entry.model, ())
        if _same_setting(_setting_of(entry), _setting_of(other))
    ]
    for _, index, case_id in sorted(options, key=lambda option: option[:2]):
        if paired[index] is None:
            paired[index] = unused.pop(case_id, None)
    return paired


_known_mismatches: dict[object, list[Mismatch]] = {}


def mismatches(expected: Entry, actual: Entry) -> list[Mismatch]:
    """It allows for two sides that spell one variant differently."""
    key = old, new = identity_of(expected), identity_of(actual)
    if old == new:
        return []
    if key not in _known_mismatches:
        # No allocator changes a result.
        ignoring = ("variant", "mode", *["allocator"] * (actual.kind == "accuracy"))
        _known_mismatches[key] = identity.mismatches(expected, actual, ignoring)
    return _known_mismatches[key]


class Settings:
    """An entry is `in` these settings if its own would pair with one of them."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._keys = set(map(_setting_of, entries))

    def __contains__(self, entry: Entry) -> bool:
        return any(_same_setting(_setting_of(entry), key) for key in self._keys)

    def has_any(self, entries: Iterable[Entry]) -> bool:
        return any(entry in self for entry in entries)


def _setting_of(entry: Entry) -> Any:
    key: Any = _SettingKey._make(_setting_values(entry))
    # Upstream knows an operator's case by its name alone.
    return key._replace(mode=None) if entry.operator else key


@cache
def _same_setting(one: Any, other: Any) -> bool:
    differing = {mismatch.column for mismatch in identity.mismatches(one, other)}
    if differing != {"variant"}:
        return not differing
    labels, others = (set(labels_of(switches_of(key) or {})) for key in (one, other))
    differences = labels ^ others
    if TARGET in (one.harness, other.harness):
        # A target file tells shapes and wrappers apart, and nothing else.
        dynamic = _DYNAMIC.isdisjoint(labels) == _DYNAMIC.isdisjoint(others)
        return dynamic and CPP_WRAPPER not in differences
    # Upstream runs that wrapper without cudagraphs, though its file names do not say so.
    imported = bool(one.harness or other.harness)
    # And they spell two ways of asking for autotuning alike.
    if imported and differences == {"mode=max-autotune", "TORCHINDUCTOR_MAX_AUTOTUNE=1"}:
        return True
    return imported and CPP_WRAPPER in labels and differences == {"no_cudagraphs"}
