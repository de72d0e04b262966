"""Reduces a comparison that regressed."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from benchfleet.scheduler.reducing.crew import Crew
from benchfleet.scheduler.reducing.drafts import Draft
from benchfleet.scheduler.reducing.scripts import MOST_LINES, as_a_model, timing_script
from benchfleet.scheduler.reducing.search import Search, Shown
from benchfleet.scheduler.scenarios.reducing import comparing, tries
from benchfleet.scheduler.scenarios.reducing.model import Recorded
from benchfleet.schemas.comparison import Arm
from benchfleet.schemas.evidence import Cause
from benchfleet.schemas.reduction import Tried
from benchfleet.schemas.row import Row

# A part keeps the cause if it still loses this share of the time that the blamed one lost.
# On its own it has the caches to itself, and so may lose less.
_SHARE_KEPT = 0.4
_FEW_OPERATORS = 10


class SlowdownSearch(Search):
    def __init__(
        self, crew: Crew, arms: Sequence[Recorded], row: Row, blamed: Cause, tolerance: float
    ) -> None:
        super().__init__(crew, arms)
        assert row.baseline_latency_ms and row.ratio
        self._blamed, self._tolerance = blamed, tolerance
        self._lost_ms = row.baseline_latency_ms * (row.ratio - 1) * min(blamed.share or 1, 1)

    @property
    def is_short_enough(self) -> bool:
        """Each try is a pair of compiles, and each cut may lose some of the slowdown."""
        if not self.shown or self.shown[-1].tried.operators > _FEW_OPERATORS:
            return False
        return len(self.script(self.shown[-1]).splitlines()) < MOST_LINES

    def begin(self) -> bool:
        # A fused pattern loses its module, and has an empty path as the model's own code does.
        modules = [*filter(None, self._blamed.modules or ())]
        return self.take_first(self.outline.starts(modules)) is not None

    def showing(self, drafts: list[Draft]) -> list[Tried | None]:
        found: list[Tried | None] = []
        errands = [partial(comparing.one_pair, *self._compared(one)) for one in drafts]
        for draft, tried in zip(drafts, self.crew.do_all("timing a part", errands), strict=True):
            self.unusable = tried.unusable or self.unusable
            lost_ms = tried.candidate_ms - tried.baseline_ms
            is_kept = lost_ms > max(
                _SHARE_KEPT * self._lost_ms, self._tolerance * tried.baseline_ms
            )
            found.append(
                replace(tried, operators=self.parts(draft)[-1].operators) if is_kept else None
            )
        return found

    def script(self, shown: Shown) -> str:
        ratio = shown.tried.candidate_ms / shown.tried.baseline_ms
        threshold = 1 + max(self._tolerance, min((ratio - 1) / 3, 0.25))
        headline = (
            f"The candidate is slower. This exits 1 while that is by over {threshold - 1:.0%}."
        )
        return timing_script(headline, self.parts(shown.draft), self.arms, threshold)

    def run_alone(self, shown: Shown) -> str | None:
        """Returns what `compare` and the script say, if both find the slowdown."""
        comparison = partial(comparing.to_a_verdict, *self._compared(shown.draft))
        row = self.crew.do("checking the part by `compare`", comparison)
        if row.verdict != "regressed":
            self.crew.progress.say(f"by `compare`, that part is {row.verdict}")
            return None
        own = [name for arm in self.arms for name in arm.variables]
        errand = partial(tries.run_alone, self.arms[-1].arm, self.script(shown), own)
        ran = self.crew.do("running the script on its own", errand)
        if ran.exit_code != 1 or not ran.stdout:
            return None
        pairs = len(row.pair_ratios or ())
        return (
            f"{ran.stdout}\nby `compare`, in {pairs} pairs: regressed, {(row.ratio or 1) - 1:+.1%}"
        )

    def _compared(self, draft: Draft) -> tuple[list[Arm], list[str], int]:
        models = [*map(as_a_model, self.parts(draft))]
        return [one.arm for one in self.arms], models, self.arms[-1].spec.batch_size
