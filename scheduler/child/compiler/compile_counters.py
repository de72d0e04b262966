"""What dynamo and inductor say they did."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from ....schemas.doubts import Doubt
from .. import private
from ..errors import CaseFailure
from ..protocol import Graphs, Spec

_ANY_NUMBER = 1 << 14

_counts: dict[str, int] = {}
# The operator of each fallback, once they are counted.
_fallbacks: list[object] | None = None


def last_recompile_reason() -> str:
    with suppress(private.Lacking):
        failures = [one for found in private.GUARD_FAILURES.get().values() for one in found]
        return _guard(failures[-1]) if failures else "new code was reached"
    return "this torch does not say why"


@private.or_none
def _count(group: str, name: str) -> int:
    return private.COUNTERS.get()[group][name] if private.has_imported_dynamo() else 0


@private.or_none
def _captured(name: str) -> int:
    if not private.has_imported_dynamo():
        return 0
    counts: Counter[str] = private.COUNTERS.get()["stats"]
    private.need_key(counts, name, known=("calls_captured", "unique_graphs"))
    return counts[name]


def _graphs_made() -> int:
    return _captured("unique_graphs") or 0


@private.or_none
def compilations() -> int:
    """This count rises whenever dynamo compiles anything.

    Its count of frames would not do, since that also rises at each call of a skipped frame.
    """
    return sum(private.COMPILES_BY_FRAME.get().values()) if private.has_imported_dynamo() else 0


def lowered_graphs() -> int | None:
    """Counts the graphs that went on past dynamo, which never happens for an eager operator."""
    return _count("aot_autograd", "total")


@contextmanager
def counting_breaks() -> Iterator[None]:
    """Counts breaks as dynamo's own `explain` does: the graphs, less one for each region."""
    before = _graphs_made()
    yield
    if made := _graphs_made() - before:
        _counts.setdefault("breaks", max(0, made - _counts.get("regions", 1)))


def as_one_region(compiled: Callable[..., Any]) -> Callable[..., Any]:
    """A program begins a graph with each region that it calls, and that is no break."""
    # Looked up here, since dynamo may trace the function below.
    can_count = private.has_imported_dynamo() and private.COUNTERS.exists()
    counters: dict[str, Counter[str]] | None = private.COUNTERS.get() if can_count else None

    def counted(*args: Any, **kwargs: Any) -> Any:
        if counters is None or "breaks" in _counts:
            return compiled(*args, **kwargs)
        before = counters["stats"]["unique_graphs"]
        output = compiled(*args, **kwargs)
        _counts["regions"] = _counts.get("regions", 0) + (
            counters["stats"]["unique_graphs"] > before
        )
        return output

    return counted


def count_fallbacks() -> None:
    """Inductor keeps no count of the operators that it leaves to eager's kernels."""
    global _fallbacks
    if _fallbacks is None and private.FALLBACK_OPERATOR.exists():
        _fallbacks = seen = []
        kernel = private.FALLBACK_OPERATOR.owner()
        original = kernel.__init__

        def counted(made: Any, *args: Any, **kwargs: Any) -> None:
            original(made, *args, **kwargs)
            seen.append(private.FALLBACK_OPERATOR.of(made))

        kernel.__init__ = counted


def graphs(spec: Spec) -> Graphs:
    ran_eager = _captured("unique_graphs") is not None and "breaks" not in _counts
    if ran_eager and not spec.may_run_eager:
        switches = [n for n in ("TORCH_COMPILE_DISABLE", "TORCHDYNAMO_DISABLE") if n in os.environ]
        cause = f" ({' and '.join(switches)} is set)" if switches else ""
        raise CaseFailure(
            f"{spec.backend} compiled zero graphs, so the model ran eager{cause}", "no_graph"
        )
    reasons = _break_reasons()
    return Graphs(
        calls_captured=_captured("calls_captured"),
        unique_graphs=_captured("unique_graphs"),
        graph_breaks=len(reasons) if ran_eager and reasons is not None else _counts.get("breaks"),
        graph_break_reasons=reasons,
        recompiles=_recompiles(),
        cudagraph_skips=_count("inductor", "cudagraph_skips") if spec.uses_cudagraphs else None,
        fallbacks=None if _fallbacks is None else len(_fallbacks),
        recompile_reasons=_recompile_reasons(),
        fallback_operators=None if _fallbacks is None else sorted({*map(str, _fallbacks)}),
        suspect=[
            Doubt("rule_eager", "the model's rules let it run eager, and no graph was compiled")
        ]
        * ran_eager,
    )


@private.or_none
def _recompiles() -> int:
    return sum(count - 1 for count in private.COMPILES_BY_FRAME.get().values())


@private.or_none
def _recompile_reasons() -> list[str]:
    reasons = (
        f"{_short(code.co_filename)}:{code.co_firstlineno}: {_guard(failure)}"
        for code, failures in private.GUARD_FAILURES.get().items()
        for failure in failures
    )
    return [*dict.fromkeys(reasons)]


def _guard(failure: str) -> str:
    return failure.partition("\n")[0][:200]


@private.or_none
def _break_reasons() -> list[str]:
    """Each place is named once, though every caller reports a break inside a call again."""
    by_place: dict[str, str] = {}
    for found in private.BREAK_REASONS.get():
        frames = [one for one in found.user_stack if "/torch/" not in one.filename]
        if frames := frames or found.user_stack:
            by_place.setdefault(f"{_short(frames[-1].filename)}:{frames[-1].lineno}", found.reason)
    placed = [f"{place}: {_headline(reason)}" for place, reason in by_place.items()]
    # Where dynamo gives up a whole frame, as for a break in a loop, it keeps only the words.
    return placed or [*map(_headline, private.COUNTERS.get()["graph_break"])]


def _short(file: str) -> str:
    """Shortens a path to start at the model's folder or its package, the same on every node."""
    if "-packages/" in file:
        return file.rpartition("-packages/")[2]
    return os.path.relpath(file) if os.path.isabs(file) else file  # noqa: PTH117


def cache_hits() -> int | None:
    # A hit in AOTAutograd's cache goes on to hit in this one, so this counts both.
    return _count("inductor", "fxgraph_cache_hit")


@private.or_none
def phases_s() -> dict[str, float]:
    """Torch's timers nest, so each phase here is its own time without the phases inside it."""
    spent = {name: ns / 1e9 for name, ns in private.PHASE_TIMES.get().items()}
    frame, backend = spent.get("entire_frame_compile", 0), spent.get("backend_compile", 0)
    backward, inductor = spent.get("entire_backward_compile", 0), spent.get("inductor_compile", 0)
    kernels = sum(private.FUNCTION_TIMES.get().get("PyCodeCache.load_by_key_path", []))
    kernels = min(kernels, inductor)
    phases = {
        "dynamo": frame - backend,
        "aot_autograd": backend + backward - inductor,
        "inductor": inductor - kernels,
        "kernels": kernels,
    }
    return {name: seconds for name, seconds in phases.items() if seconds > 0}


def _headline(reason: str) -> str:
    lines = [line.strip() for line in reason.strip().splitlines()]
    explanation = [line for line in lines[1:] if line.startswith("Explanation:")]
    return " ".join(lines[:1] + explanation[:1])[:300]


@contextmanager
def any_number_of_recompiles() -> Iterator[None]:
    limits = private.RECOMPILE_LIMIT, private.TOTAL_RECOMPILE_LIMIT
    with ExitStack() as raised:
        for limit in limits if private.has_imported_dynamo() else ():
            with suppress(private.Lacking):
                raised.enter_context(limit.set_for_now(_ANY_NUMBER))
        yield
