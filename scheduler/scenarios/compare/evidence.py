"""What the pairs of one case have shown so far, and the row's columns for it."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from statistics import median
from typing import get_args

from benchfleet.scheduler.child.protocol import Block
from benchfleet.scheduler.scenarios.compare import sequential
from benchfleet.scheduler.scenarios.compare.pair import ArmProcess
from benchfleet.scheduler.scenarios.compare.sequential import Judgement
from benchfleet.scheduler.scenarios.generation import phase_ratios
from benchfleet.scheduler.scenarios.timing.rounds import contention_of
from benchfleet.scheduler.scenarios.timing.stalls import has_stalls, own_samples
from benchfleet.schemas.comparison import ComparedMetric, ComparisonRules
from benchfleet.schemas.row import Row
from benchfleet.schemas.status import Verdict

_COLUMNS: dict[ComparedMetric, str] = {
    "latency": "latency_ms",
    "cold_start": "cold_start_s",
    "memory": "peak_memory_bytes",
    "ttft": "ttft_ms",
    "tpot": "tpot_ms",
    "mean": "mean_latency_ms",
}
_SPARE_TIME = 1.25
_GRAVEST_FIRST: tuple[Verdict, ...] = ("regressed", "inconclusive", "improved", "pass")


class Evidence:
    def __init__(self, rules: ComparisonRules, cases: int) -> None:
        self._rules, self._cases = rules, cases
        self._ratios: dict[ComparedMetric, list[float]] = {
            metric: [] for metric in get_args(ComparedMetric)
        }
        self._judgements: dict[ComparedMetric, Judgement] = {}
        self._measured: list[tuple[Row, Row]] = []
        self._timed: list[Block] = []
        # The most steps that both arms of a pair took, and whether any arm had very slow ones.
        self._most_steps, self.has_stalls = 0, False

    @property
    def pairs(self) -> int:
        return len(self._measured)

    @property
    def baseline(self) -> Row:
        return self._measured[0][0]

    @property
    def time_changed(self) -> bool:
        judged = (self._judgements.get(metric) for metric in ("latency", "ttft", "tpot"))
        return any(one and one.verdict in ("regressed", "improved") for one in judged)

    @property
    def only_the_mean_changed(self) -> bool:
        mean = self._judgements.get("mean")
        return bool(mean and mean.verdict in ("regressed", "improved") and not self.time_changed)

    def ratios_of(self, metric: ComparedMetric) -> list[float]:
        return self._ratios[metric]

    def worst_change(self) -> tuple[ComparedMetric, float]:
        """Returns the first metric that regressed, and its ratio."""
        self._look(last=True)
        judged = ((m, self._judgements.get(m)) for m in self._rules.metrics)
        return next(
            (m, one.estimate.ratio) for m, one in judged if one and one.verdict == "regressed"
        )

    def progress(self, pair_s: float) -> str:
        """Says what the pairs have shown so far, and about how long the rest will take."""
        metric = self._open_metrics()[0]
        ratios = self._ratios[metric]
        needed = sequential.pairs_to_settle(ratios, self._rules, self._cases)
        if self.pairs < sequential.SCREENING_PAIRS:
            needed = sequential.SCREENING_PAIRS
        left_s = ((needed or sequential.MOST_PAIRS) - self.pairs) * pair_s
        change = f"{_name_of(metric)} {sequential.estimate(ratios).ratio - 1:+.1%}"
        return f"{change} after {self.pairs} pair(s), about {math.ceil(left_s)} s left"

    @property
    def decided(self) -> bool:
        return self.pairs > 0 and not self._open_metrics()

    def add(self, ratio: float, arms: Sequence[ArmProcess]) -> None:
        old, new = (arm.attempt.row for arm in arms)
        self._measured.append((old, new))
        self._timed += arms[1].scenario.timed
        self._most_steps = max(self._most_steps, min(len(arm.samples_ms) for arm in arms))
        self.has_stalls |= any(has_stalls(own_samples(arm.scenario.timed)) for arm in arms)
        self._ratios["latency"].append(ratio)
        for metric in ("cold_start", "memory", "mean"):
            before, after = (getattr(row, _COLUMNS[metric]) for row in (old, new))
            if before and after:
                self._ratios[metric].append(after / before)
        for metric, of_phase in phase_ratios(*(arm.scenario.timed for arm in arms)).items():
            if getattr(new, _COLUMNS[metric]):
                self._ratios[metric].append(of_phase)
        self._look(last=False)

    def row(self, budget_for: Callable[[int], float] | None) -> Row:
        """Returns the candidate's first row, with the comparison's columns as they stand now.

        `budget_for` gives the budget that some number of pairs takes. It is None for the row of an
        interrupted run.
        """
        last = copy(self)
        last._judgements = dict(self._judgements)
        last._look(last=True)
        row = last._columns()
        row.stop_reason = "decided" if self.decided else "budget" if budget_for else "interrupted"
        row.verdict, row.verdict_reason = last._verdict(budget_for)
        return row

    def _columns(self) -> Row:
        old, row = self.baseline, self._measured[0][1].model_copy()
        row.samples_ms = [sample for block in self._timed for sample in block.samples_ms]
        row.longest_period = self._most_steps
        row.contention = contention_of(self._timed)
        row.pair_ratios = [*self._ratios["latency"]]
        row.baseline_torch_version = old.torch_version
        phases = map(_median_phases, zip(*self._measured, strict=True))
        row.baseline_compile_phases_s, row.compile_phases_s = phases
        for metric in filter(self._ratios.get, _COLUMNS):
            self._note_figures(metric, row)
        if row.new_tokens and row.batch_size and row.latency_ms:
            row.tokens_per_s = row.batch_size * row.new_tokens * 1000 / row.latency_ms
        return row

    def _open_metrics(self) -> list[ComparedMetric]:
        # The mean is there to catch what the typical step misses.
        judged = [*self._judgements, *["mean"] * self.time_changed]
        return [m for m in self._rules.metrics if self._ratios[m] and m not in judged]

    def _look(self, last: bool) -> None:
        for metric in self._open_metrics():
            ratios, is_mean = self._ratios[metric], metric == "mean"
            if judgement := sequential.judge(ratios, self._rules, self._cases, last, is_mean):
                self._judgements[metric] = judgement

    def _note_figures(self, metric: ComparedMetric, row: Row) -> None:
        judged, column = self._judgements.get(metric), _COLUMNS[metric]
        bounds = judged.estimate if judged else sequential.estimate(self._ratios[metric])
        for prefix, rows in zip(("baseline_", ""), zip(*self._measured, strict=True), strict=True):
            figure = median(value for one in rows if (value := getattr(one, column)))
            setattr(row, prefix + column, round(figure) if metric == "memory" else figure)
        name = "ratio" if metric == "latency" else f"{metric}_ratio"
        for end, value in {"": bounds.ratio, "_low": bounds.low, "_high": bounds.high}.items():
            setattr(row, name + end, value)
        setattr(row, f"{name}_confidence", bounds.confidence)

    def _verdict(self, budget_for: Callable[[int], float] | None) -> tuple[Verdict, str | None]:
        if not self._judgements:
            reason = f"this case has no {' or '.join(self._rules.metrics)} to judge"
            return "incomparable", reason
        judged = [metric for metric in self._rules.metrics if metric in self._judgements]
        if self.time_changed:
            judged = [
                m for m in judged if m != "mean" or self._judgements[m].verdict == "regressed"
            ]
        metric = min(judged, key=lambda m: _GRAVEST_FIRST.index(self._judgements[m].verdict))
        verdict, ratio = self._judgements[metric].verdict, self._judgements[metric].estimate.ratio
        reason = f"{_name_of(metric)} {ratio - 1:+.1%}"
        if verdict == "inconclusive":
            reason += (
                f", but {self.pairs} pair(s) are too few to confirm a change or rule out "
                f"{self._rules.tolerance:+.1%}: {self._what_is_missing(metric, budget_for)}"
            )
        return verdict, None if verdict == "pass" else reason

    def _what_is_missing(
        self, metric: ComparedMetric, budget_for: Callable[[int], float] | None
    ) -> str:
        if budget_for is None:
            return "the run was interrupted"
        if pairs := sequential.pairs_to_settle(self._ratios[metric], self._rules, self._cases):
            seconds = 10 * math.ceil(_SPARE_TIME * budget_for(pairs) / 10)
            return f"the budget was spent. About {pairs} would settle it, with --budget {seconds}"
        if self.pairs < sequential.MOST_PAIRS:
            seconds = 10 * math.ceil(_SPARE_TIME * budget_for(sequential.MOST_PAIRS) / 10)
            return (
                f"the budget was spent. They scatter so widely that it may take all "
                f"{sequential.MOST_PAIRS}, with --budget {seconds}, or a quieter machine"
            )
        high = self._judgements[metric].estimate.high or math.inf
        return (
            "it is too noisy for any budget. Use a quieter machine, or a --tolerance above "
            f"{high - 1:.1%}"
        )


def _median_phases(rows: Sequence[Row]) -> dict[str, float] | None:
    cold = [row.compile_phases_s for row in rows if row.compile_phases_s]
    return {name: median(one.get(name, 0) for one in cold) for name in cold[0]} if cold else None


def _name_of(metric: ComparedMetric) -> str:
    return "mean step" if metric == "mean" else metric.replace("_", " ")
