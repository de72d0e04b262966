"""All that differs between two stored cases, with what is likeliest to matter first."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from benchfleet.scheduler.analysis.explain import kernels, machine
from benchfleet.scheduler.analysis.explain.stored_case import StoredCase
from benchfleet.scheduler.analysis.gate.bands import CALLS_THRESHOLD, NARROWEST
from benchfleet.schemas.changes import changed_reasons
from benchfleet.schemas.evidence import Cause, CauseKind, decode_causes
from benchfleet.schemas.identity import mismatches
from benchfleet.schemas.row import Row

_INPUTS = ("input_set", "input_checksum", "dataset")
_VERSIONS = {
    "torch_version": "torch",
    "torch_git_version": "torch's commit",
    "python_version": "python",
    "driver_version": "driver",
    "cuda_version": "cuda",
    "cudnn_version": "cudnn",
}
_MOST_FUNCTIONS = 10
_LEAST_GROWTH, _LEAST_GROWTH_S = 0.25, 1.0


def causes_between(
    old: StoredCase, new: StoredCase, moved: bool, same_machine: bool = False
) -> list[Cause]:
    """What someone changed ranks above what follows from it, unless that has a line to go to."""
    hardware, state = ([], []) if same_machine else machine.causes(old.row, new.row)
    used, unused = _packages(old, new)
    ranked = [
        *(one for one in decode_causes(new.row.causes) if one.cause == "divergence"),
        *_asked(old.row, new.row),
        *_captured(old.row, new.row, "graph_break", "graph_breaks", "graph_break_reasons"),
        *_captured(old.row, new.row, "recompile", "recompiles", "recompile_reasons"),
        *hardware,
        *_environment(old, new),
        *_model(old, new),
        *used,
        *kernels.causes(old, new),
        *_compile_calls(old, new),
        *state,
        *unused,
    ]
    ranked = [*{(one.cause, one.where): one for one in ranked}.values()]
    if not moved:
        return ranked
    if ranked := ranked + _phases(old.row, new.row):
        return ranked
    has_evidence = old.evidence and new.evidence
    why = "nothing that is stored differs" if has_evidence else "a side has only its columns"
    return [Cause("unknown", "unexplained", detail=f"{why}; `compare --explain` measures a cause")]


def slower_compile(old: Mapping[str, float] | None, new: Mapping[str, float] | None) -> list[Cause]:
    """Returns the phases that grew by more than two compiles differ by chance, the most first."""
    if not (old and new):
        return []
    grown = {name: new[name] - old.get(name, 0) for name in new}
    least_s = max(_LEAST_GROWTH_S, _LEAST_GROWTH * max(old.values()))
    names = sorted((name for name in grown if grown[name] > least_s), key=lambda n: -grown[n])
    detail = "this phase of the compile takes {:.1f} s more"
    return [
        Cause("overhead", f"compile: {n}", old.get(n), new[n], detail=detail.format(grown[n]))
        for n in names
    ]


def _phases(old: Row, new: Row) -> list[Cause]:
    """Says whether a generation's time moved in its first token or in its later ones."""
    if not (old.ttft_ms and new.ttft_ms and old.new_tokens and old.new_tokens == new.new_tokens):
        return []
    phases = {"prefill: ttft_ms": (old.ttft_ms, new.ttft_ms, 1)}
    if old.tpot_ms and new.tpot_ms:
        phases["decode: tpot_ms"] = old.tpot_ms, new.tpot_ms, old.new_tokens - 1
    moved = {name: (after - before) * times for name, (before, after, times) in phases.items()}
    whole, detail = (
        sum(moved.values()),
        "the time moved here; `compare --explain` finds its kernels",
    )
    return [
        Cause("unknown", name, *phases[name][:2], moved[name] / whole, detail=detail)
        for name in sorted(moved, key=lambda name: -abs(moved[name]))
        if whole and abs(phases[name][1] / phases[name][0] - 1) >= NARROWEST
    ]


def _asked(old: Row, new: Row) -> Iterator[Cause]:
    for column, *values in mismatches(old, new, ignoring=("model_source", "device_name")):
        before, after = map(str, values)
        yield Cause("input" if column in _INPUTS else "setting", column, before, after)


def _captured(old: Row, new: Row, cause: CauseKind, count: str, reasons: str) -> list[Cause]:
    named = [not (row.rough_graph_breaks or row.harness) for row in (old, new)]
    if all(named):
        if found := changed_reasons(cause, getattr(old, reasons), getattr(new, reasons)):
            return found
    elif any(named) or old.harness != new.harness:
        return []
    before, after = getattr(old, count), getattr(new, count)
    differs = None not in (before, after) and before != after
    return [Cause(cause, count, before, after)] if differs else []


def _environment(old: StoredCase, new: StoredCase) -> Iterator[Cause]:
    for column, name in _VERSIONS.items():
        before, after = getattr(old.row, column), getattr(new.row, column)
        follows = column == "torch_git_version" and old.row.torch_version != new.row.torch_version
        if before and after and before != after and not follows:
            yield Cause("environment", name, before, after)
    if old.row.speed_variables is not None and new.row.speed_variables is not None:
        yield from _differences("environment", *(_variables(one.row) for one in (old, new)))
    # A variable that only one side's code names may well be set on both.
    if old.evidence and new.evidence and old.row.model_source == new.row.model_source:
        yield from _differences("environment", old.evidence.variables, new.evidence.variables)
    if old.environment and new.environment:
        yield from _differences("environment", old.environment.tools, new.environment.tools)
        settings = [
            (one.environment.settings if one.environment else {})
            | (one.evidence.settings if one.evidence else {})
            for one in (old, new)
        ]
        # Another release has other switches.
        shared = settings[0].keys() & settings[1].keys()
        if bool(old.evidence) == bool(new.evidence):
            yield from _differences("setting", *({k: one[k] for k in shared} for one in settings))


def _variables(row: Row) -> dict[str, str]:
    return dict(one.partition("=")[::2] for one in row.speed_variables or ())


def _packages(old: StoredCase, new: StoredCase) -> tuple[list[Cause], list[Cause]]:
    """Returns the changed packages that the case imported, and then the other changed ones."""
    if not (old.environment and new.environment):
        return [], []
    found = [*_differences("environment", old.environment.packages, new.environment.packages)]
    imported = {name for one in (old, new) if one.evidence for name in one.evidence.imported}
    idle = "not seen among the case's imports"
    return (
        [one for one in found if one.where in imported],
        [replace(one, detail=idle) for one in found if one.where not in imported],
    )


def _model(old: StoredCase, new: StoredCase) -> list[Cause]:
    changed = [one for one in mismatches(old.row, new.row) if one.column == "model_source"]
    flops = old.row.flops, new.row.flops
    detail = "flops went from {:,} to {:,}".format(*flops) if all(flops) else None
    detail = detail if flops[0] != flops[1] else None
    names = []
    if changed and old.evidence and new.evidence:
        before, after = old.evidence.files, new.evidence.files
        names = [name for name in sorted({*before, *after}) if before.get(name) != after.get(name)]
    # A file that is not imported, such as a script's configuration, has only its diff.
    names += [name for name in new.diffs if not (new.evidence and name in new.evidence.files)]

    def of_file(name: str) -> Cause:
        was, now = (one.evidence.files.get(name) if one.evidence else None for one in (old, new))
        diff = new.diffs.get(name)
        text = f"{detail or 'it was edited'}\n{diff}" if diff else detail
        return Cause("model", name, was, now, detail=text)

    if names or not changed:
        return [*map(of_file, dict.fromkeys(names))]
    return [Cause("model", "model_source", str(changed[0].old), str(changed[0].new), detail=detail)]


def _compile_calls(old: StoredCase, new: StoredCase) -> list[Cause]:
    before, after = old.row.compile_calls, new.row.compile_calls
    if not (before and after and abs(after / before - 1) > CALLS_THRESHOLD):
        return []
    if not (old.call_counts and new.call_counts):
        return [Cause("overhead", "compile_calls", before, after)]
    one, other = old.call_counts, new.call_counts
    moved = {name: other.get(name, 0) - one.get(name, 0) for name in sorted({*one, *other})}
    shares = {name: change / (after - before) for name, change in moved.items()}
    largest = sorted(shares, key=lambda name: -shares[name])[:_MOST_FUNCTIONS]
    words = "{:.0%} of the change in the compile's calls"
    return [
        Cause("overhead", n, one.get(n, 0), other.get(n, 0), detail=words.format(shares[n]))
        for n in largest
        if shares[n] > 0
    ]


def _differences(
    cause: CauseKind, old: Mapping[str, str], new: Mapping[str, str]
) -> Iterator[Cause]:
    for name in sorted({*old, *new}):
        if old.get(name) != new.get(name):
            yield Cause(cause, name, old.get(name), new.get(name))
