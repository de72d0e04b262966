"""What a reader must know before trusting the gate's verdicts."""

from collections.abc import Iterator

from benchfleet.scheduler.analysis.gate.bands import DEFAULT_BASIS, FEWEST_RUNS
from benchfleet.scheduler.analysis.gate.baseline import Settings
from benchfleet.scheduler.analysis.gate.outcome import Judged
from benchfleet.scheduler.analysis.gate.sides import GateSide, RunScope, is_same_run
from benchfleet.scheduler.analysis.metrics import METRICS
from benchfleet.scheduler.formats import foreign
from benchfleet.schemas.identity import setting_label

_COLD_START = "its compile time may come from a warm cache, and ours never does"
_DIFFERENCES: dict[str | None, dict[str, str]] = {
    foreign.DYNAMO: {
        "latency_ms": "it times 30 single calls after 5, and we time blocks once steps settle",
        "speedup": "it alternates single eager and compiled calls, and we alternate blocks",
        "compile_s": _COLD_START,
        "peak_memory_bytes": "on a CPU it counts the whole process, and we count one step",
        "graph_breaks": "its graph breaks include those of its own step function",
    },
    foreign.TARGET: {"speedup": "its targets hold for one machine type, with weights frozen"},
    foreign.OPERATORS: {"latency_ms": "it divides the time of a long loop by its length"},
    foreign.RELEASE: {
        "latency_ms": "it times a whole job, start-up included",
        "peak_memory_bytes": "it samples the whole process's memory",
    },
    foreign.PYTEST: {"latency_ms": "it times every test in one process"},
}


def side_warnings(
    actual: GateSide, expected: GateSide, scope: RunScope, judged: int
) -> Iterator[str]:
    yield from dict.fromkeys(actual.warnings + expected.warnings)
    run = actual.latest_run()
    for side, which in [(actual, "the actual side"), (expected, "the baseline")]:
        if found := [f"{one.left_out} in {one.label}" for one in side.runs if one.left_out]:
            yield f"rows of `compare` are left out of {which}: {', '.join(found[-3:])}"
    if run is not actual.runs[-1]:
        yield f"{actual.runs[-1].label} is a comparison, so the older {run.label} is judged"
    if len(expected.runs) == 1 and is_same_run(run, expected.runs[0]):
        yield f"{run.label} is compared with itself: {expected.location} holds no other run"
    if scope.partition:
        yield f"{run.label} is {scope.partition} alone, and is judged on its own cases"
    if left_out := len(scope.entries) - judged:
        yield f"{left_out} case(s) are not judged: {expected.location} is for another setting"


def case_warnings(cases: list[Judged], metrics: tuple[str, ...]) -> Iterator[str]:
    compared = {
        (case.entry.harness, case.expected.harness, column)
        for case in cases
        if case.expected and case.finding.metric and case.finding.compared
        for column in (*case.finding.ratios, case.finding.metric)
    }
    points = {
        f"{harness}: {_DIFFERENCES[harness][column]}"
        for *harnesses, column in compared
        if len(set(harnesses)) > 1 and set(harnesses) != {foreign.DYNAMO, foreign.TARGET}
        for harness in harnesses
        if column in _DIFFERENCES.get(harness, {})
    }
    if listed := "; ".join(sorted(points)):
        yield f"upstream's method differs from ours, which can move a figure ({listed})"
    for name in metrics:
        if not any(column in METRICS[name].columns for _, _, column in compared):
            yield f"--metric {name} was not judged: no case has it, free of doubt, on both sides"

    new = [case.entry for case in cases if case.expected is None]
    old = [case.entry for case in cases if case.actual is None]
    # The likely cause where nothing pairs up: the baseline of another job.
    if new and old and len(new + old) == len(cases) and not Settings(old).has_any(new):
        yield (
            f"the sides have no setting in common: the actual has '{setting_label(new[0])}', "
            f"and the baseline '{setting_label(old[0])}'"
        )
    if count := sum(map(_eager_moved_too, cases)):
        yield (
            f"in {count} case(s) eager moved as far as the backend did, so the machine may be the "
            f"cause. A baseline of {FEWEST_RUNS} runs or more shows its noise, and `compare` "
            "cancels it"
        )


def _eager_moved_too(case: Judged) -> bool:
    """Eager is timed in turn with the backend, so a steady speedup means that eager moved too."""
    finding, new, old = case.finding, case.actual, case.expected
    if not (finding.band and new and new.speedup and old and old.speedup):
        return False
    return (
        finding.metric == "latency_ms"
        and finding.verdict in ("regressed", "improved")
        and finding.band.basis == DEFAULT_BASIS
        and new.backend != "eager"
        and finding.band.verdict(new.speedup / old.speedup) == "pass"
    )
