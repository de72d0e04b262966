"""A run at a glance: each setting, each model, each failure or verdict, and what is missing."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median
from typing import Any

from benchfleet.scheduler.analysis import Record
from benchfleet.scheduler.analysis.explain import causes_in
from benchfleet.scheduler.store.run import RunFolder
from benchfleet.schemas.case import Case
from benchfleet.schemas.comparison import Comparison
from benchfleet.schemas.evidence import Environment
from benchfleet.schemas.identity import LABEL_COLUMNS, SHARED_CONDITIONS, setting_label
from benchfleet.schemas.row import Row, mask_row
from benchfleet.schemas.setting import Setting
from benchfleet.schemas.status import FAILURES, VERDICTS

# Rows that differ in their label, or in any of these, are never averaged together.
_PLACE_COLUMNS = (*(c for c in SHARED_CONDITIONS if c not in LABEL_COLUMNS), "torch_version")
_PLACE_WORDS = {"device_name": "{}", "torch_version": "torch {}"}
_MODEL_COLUMNS = (
    *("status", "batch_size", "input_set", "detections", "speedup", "speedup_low", "speedup_high"),
    *("latency_ms", "eager_latency_ms", "cold_start_s", "warm_start_s", "peak_memory_bytes"),
    *("total_s", "epoch_s", "final_loss", "dataset", "suspect"),
    *("compile_s", "peak_rss_bytes", "graph_breaks", "accuracy_margin", "case_id"),
    *("ttft_ms", "tpot_ms", "tokens_per_s", "share_of_peak", "error_vs_float32"),
)
_VERDICT_COLUMNS = (
    *("ratio", "ratio_low", "ratio_high", "ratio_confidence", "baseline_latency_ms", "latency_ms"),
    *("cold_start_ratio", "cold_start_ratio_low", "cold_start_ratio_high"),
    *("memory_ratio", "memory_ratio_low", "memory_ratio_high"),
    *("baseline_torch_version", "torch_version", "alternation", "status", "suspect", "case_id"),
    *("batch_size", "longest_period", "answer_error", "answer_difference", "answer_unchecked"),
    *(
        f"{m}_ratio{end}"
        for m in ("mean", "ttft", "tpot")
        for end in ("", "_low", "_high", "_confidence")
    ),
)


@dataclass(frozen=True)
class Summary:
    settings: list[Record]
    models: list[Record]
    failures: list[Record]
    labels: dict[str, str]

    def total(self, count: str) -> int:
        return sum(setting[count] for setting in self.settings)

    def counts(self) -> list[tuple[str, str]]:
        """Returns each count with its label. Skipped cases are not expected to pass."""
        expected = self.total("cases") - self.total("skipped")
        others = {"failed": "failed", "not_run": "did not run", "skipped": "skipped"}
        return [(f"{self.total('passed')} of {expected}", "cases passed")] + [
            (str(self.total(count)), words)
            for count, words in (others | {"suspect_cases": "suspect"}).items()
            if self.total(count)
        ]


@dataclass(frozen=True)
class Verdicts:
    """What a run of `compare` found, gravest first. `arms` describes each, where that is stored."""

    records: list[Record]
    arms: dict[str, str]
    unjudged: int
    title: str

    def counts(self) -> list[tuple[str, str]]:
        counts: Counter[str] = Counter(record["verdict"] for record in self.records)
        counts["without a verdict"] = self.unjudged
        counts["suspect"] = sum(bool(record["suspect"]) for record in self.records)
        return [(str(count), words) for words, count in counts.items() if count]

    def lines(self) -> list[Record]:
        """A setting that all cases share is left out, and said once in `shared_setting`."""
        names = Counter((record["name"], record["setting"]) for record in self.records)
        shared = {"setting": None} if self.shared_setting() else {}
        return [
            record | {"has_namesake": names[record["name"], record["setting"]] > 1} | shared
            for record in self.records
        ]

    def shared_setting(self) -> str | None:
        settings = {record["setting"] for record in self.records}
        return settings.pop() if len(settings) == 1 else None


def summarise(run: RunFolder, rows: list[Row], owed: Sequence[Case] = ()) -> Summary:
    """A case that is `owed` and has no row counts as not run."""
    requested = {case.case_id: case.setting for case in run.planned_cases()}
    groups = _group_by_setting(rows, {key: one.batch_size for key, one in requested.items()})
    ordered = [(label, row) for label, group in groups.items() for row in group]
    labels = {row.case_id: label for label, row in ordered}
    counted = _with_absent(groups, requested, [case for case in owed if case.case_id not in labels])
    return Summary(
        settings=[_setting_record(label, group) for label, group in counted.items()],
        models=[_pick(label, row, _MODEL_COLUMNS) for label, row in ordered],
        failures=[
            _pick(label, row, ("status", "reason", "log_path", "input_set", "case_id"))
            for label, row in ordered
            if row.status != "ok"
        ],
        labels=labels,
    )


def is_comparison_run(run: RunFolder, rows: list[Row]) -> bool:
    return bool(run.planned_cases() and (run.plan.comparison or any(row.verdict for row in rows)))


def verdicts(run: RunFolder, rows: list[Row], owed: Sequence[Case] = ()) -> Verdicts:
    comparison = run.plan.comparison if run.planned_cases() else None
    judged = [row for row in rows if row.verdict]
    records = [
        {
            "name": row.model,
            "setting": " ".join(filter(None, [setting_label(row), row.input_set])),
            "verdict": row.verdict,
            "reason": row.verdict_reason,
            "cause": next(map(str, causes_in(run, row)), None),
            "pairs": len(row.pair_ratios) if row.pair_ratios else None,
            **{column: getattr(row, column) for column in _VERDICT_COLUMNS},
            **_levels(row, comparison.rules.metrics if comparison else ()),
        }
        for row in judged
    ]
    records.sort(key=lambda r: (VERDICTS.index(r["verdict"]), r["name"], r["case_id"]))
    arms, title = {}, ""
    if comparison:
        # A case that only the baseline has, or that failed there, holds the baseline's version.
        timed = [row for row in judged if row.baseline_torch_version]
        versions = [{r.baseline_torch_version for r in timed}, {r.torch_version for r in timed}]
        labels = [arm.label for arm in comparison.arms]
        arms = dict(zip(("baseline", "candidate"), map(_arm, labels, versions), strict=True))
        title = " -> ".join(_headings(run, comparison, timed))
    cases = {case.case_id for case in owed} | {row.case_id for row in rows}
    return Verdicts(records, arms, len(cases) - len(judged), title)


def _headings(run: RunFolder, comparison: Comparison, timed: list[Row]) -> list[str]:
    """Two interpreters are named by the versions in which they differ, and not by their paths."""
    pythons = [arm.setting.get("python") for arm in comparison.arms]
    rows = [run.evidence.value(timed[0].baseline_row_id, Row), timed[0]] if timed else [None]
    found = [row and run.evidence.value(row.environment_id, Environment) for row in rows]
    known = [one.packages | {"python": one.tools["python"]} for one in found if one]
    names = []
    if any(pythons) and len(known) == 2:
        differing = (
            name for name in {*known[0], *known[1]} if known[0].get(name) != known[1].get(name)
        )
        names = sorted(differing, key=lambda name: (name != "torch", name != "python", name))
    if not names:
        return [arm.label or "as given" for arm in comparison.arms]
    names = names[: 1 if names[0] == "torch" else 3]
    headings = []
    for arm, python, versions in zip(comparison.arms, pythons, known, strict=True):
        named = ", ".join(f"{n} {versions[n]}" if n in versions else f"no {n}" for n in names)
        headings.append(f"{named} {arm.label.replace(python or '', '', 1).strip()}".strip())
    return headings


def _levels(row: Row, deciding: Sequence[str]) -> Record:
    """An interval with no stored confidence was at 95%, unless it decided the verdict."""
    return {
        (column := f"{metric}_ratio_confidence"): getattr(row, column)
        or (0.95 if getattr(row, f"{metric}_ratio_low") and metric not in deciding else None)
        for metric in ("cold_start", "memory")
    }


def _arm(label: str, versions: set[str | None]) -> str:
    known = ", ".join(sorted(filter(None, versions))) * (not label.startswith("torch "))
    return (label or "as given") + (f", under torch {known}" if known else "")


def absent_row(case: Case) -> Row:
    names = {"run_id": "", "case_id": case.case_id, "model": case.model}
    columns = names | case.setting.columns(None)
    return mask_row(Row(**columns, status="not_run", reason="it has no row"))


def describe_incomplete(run: RunFolder, rows: list[Row]) -> list[str]:
    """Returns no line if every planned case ran."""
    if not (missing := run.missing_cases(rows)):
        return []
    count = f"{len(missing)} of {len(run.plan.cases)} cases did not run"
    partitions = (f"  {line}" for line in describe_missing(run, missing))
    return [f"run {run.run_id} is incomplete: {count}", *partitions]


def describe_missing(run: RunFolder, missing: list[Case]) -> list[str]:
    """Returns a line for each partition that lacks rows."""
    if not missing:
        return []
    by_partition: dict[int, list[Case]] = defaultdict(list)
    for case in missing:
        by_partition[run.plan.partition_of[case.model]].append(case)
    started = run.started_partitions()
    return [
        f"partition {k} of {len(run.plan.partitions)} "
        + ("is missing cases: " if k in started else "is missing: ")
        + ", ".join(case.case_id for case in cases)
        for k, cases in sorted(by_partition.items())
    ]


def _group_by_setting(rows: list[Row], batch_sizes: dict[str, int | None]) -> dict[str, list[Row]]:
    by_label: dict[str, list[Row]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.model):
        by_label[_label(row, batch_sizes.get(row.case_id))].append(row)
    groups: dict[str, list[Row]] = defaultdict(list)
    for label, alike in by_label.items():
        # Said only where there are several. A case that never started may not know its own.
        said = [c for c in _PLACE_COLUMNS if len({getattr(row, c) for row in alike} - {None}) > 1]
        for row in alike:
            place = ", ".join(
                _PLACE_WORDS.get(column, f"{column}={{}}").format(value)
                for column in said
                if (value := getattr(row, column))
            )
            groups[f"{label} on {place}" if place else label].append(row)
    return dict(sorted(groups.items()))


def _with_absent(
    groups: dict[str, list[Row]], requested: dict[str, Setting], absent: list[Case]
) -> dict[str, list[Row]]:
    """A case with no row joins the rows of its setting, unless those ran on several devices."""
    if not absent:
        return groups
    homes: dict[Setting | None, set[str]] = defaultdict(set)
    for label, group in groups.items():
        for row in group:
            homes[requested.get(row.case_id)].add(label)
    counted = defaultdict(list, {label: list(group) for label, group in groups.items()})
    for setting, count in Counter(case.setting for case in absent).items():
        row = absent_row(Case(model="", setting=setting))
        labels = homes[setting] if len(homes[setting]) == 1 else [_label(row, setting.batch_size)]
        counted[min(labels)] += [row] * count
    return dict(sorted(counted.items()))


def _label(row: Row, batch_size: int | None) -> str:
    return setting_label(row) + (f" batch={batch_size}" if batch_size else "")


def _setting_record(label: str, rows: list[Row]) -> Record:
    passed = [row for row in rows if row.status == "ok"]
    skipped = sum(row.status == "skipped" for row in rows)
    expected = len(rows) - skipped
    example = max(rows, key=lambda row: (bool(row.torch_version), bool(row.device_name)))
    return {
        "setting": label,
        **{column: getattr(example, column) for column in (*LABEL_COLUMNS, *_PLACE_COLUMNS)},
        "cases": len(rows),
        "passed": len(passed),
        "failed": sum(row.status in FAILURES for row in rows),
        "skipped": skipped,
        "pass_rate": len(passed) / expected if expected else None,
        "geomean_speedup": _over(geometric_mean, (row.speedup for row in passed)),
        "speedup_models": sum(row.speedup is not None for row in passed),
        "median_cold_start_s": _over(median, (row.cold_start_s for row in passed)),
        "max_peak_memory_bytes": _over(max, (row.peak_memory_bytes for row in passed)),
        "not_run": sum(row.status == "not_run" for row in rows),
        "suspect_cases": sum(bool(row.suspect) for row in rows),
    }


def _over(statistic: Callable[[list[Any]], Any], values: Iterable[float | None]) -> Any:
    measured = [value for value in values if value is not None]
    return statistic(measured) if measured else None


def _pick(label: str, row: Row, columns: tuple[str, ...]) -> Record:
    return {"model": row.model, "setting": label} | {name: getattr(row, name) for name in columns}
