"""What dynamo and inductor say they did. Their counters are private, so only this reads them."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from ....schemas.doubts import Doubt
from ..errors import CaseFailure
from ..protocol import Graphs, Spec

_counts: dict[str, int] = {}
# The operator of each fallback, once they are counted.
_fallbacks: list[object] | None = None


def _utils() -> Any:
    return sys.modules["torch._dynamo.utils"]


def last_recompile_reason() -> str:
    failures = [failure for found in _utils().guard_failures.values() for failure in found]
    return _guard(failures[-1]) if failures else "new code was reached"


def _count(group: str, name: str) -> int:
    return _utils().counters[group][name] if "torch._dynamo.utils" in sys.modules else 0


def compilations() -> int:
    """This count rises whenever dynamo compiles anything.

    Its count of frames would not do, since that also rises at each call of a skipped frame.
    """
    converting = sys.modules.get("torch._dynamo.convert_frame")
    return sum(converting.FRAME_COMPILE_COUNTER.values()) if converting else 0


def lowered_graphs() -> int:
    """Counts the graphs that went on past dynamo, which never happens for an eager operator."""
    return _count("aot_autograd", "total")


@contextmanager
def counting_breaks() -> Iterator[None]:
    """Counts breaks as `torch._dynamo.explain` does: the graphs, less one for each region."""
    before = _count("stats", "unique_graphs")
    yield
    if made := _count("stats", "unique_graphs") - before:
        _counts.setdefault("breaks", max(0, made - _counts.get("regions", 1)))


def as_one_region(compiled: Callable[..., Any]) -> Callable[..., Any]:
    """A program begins a graph with each region that it calls, and that is no break."""
    counters = _utils().counters if "torch._dynamo.utils" in sys.modules else None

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
    kernel = sys.modules["torch._inductor.ir"].FallbackKernel
    global _fallbacks
    if _fallbacks is None:
        _fallbacks = seen = []
        original = kernel.__init__

        def counted(made: Any, *args: Any, **kwargs: Any) -> None:
            original(made, *args, **kwargs)
            seen.append(made.op_overload)

        kernel.__init__ = counted


def graphs(spec: Spec) -> Graphs:
    counters = _utils().counters
    ran_eager = "breaks" not in _counts
    if ran_eager and not spec.may_run_eager:
        switches = [n for n in ("TORCH_COMPILE_DISABLE", "TORCHDYNAMO_DISABLE") if n in os.environ]
        cause = f" ({' and '.join(switches)} is set)" if switches else ""
        raise CaseFailure(
            f"{spec.backend} compiled zero graphs, so the model ran eager{cause}", "no_graph"
        )
    per_frame = sys.modules["torch._dynamo.convert_frame"].FRAME_COMPILE_COUNTER
    return Graphs(
        calls_captured=counters["stats"]["calls_captured"],
        unique_graphs=counters["stats"]["unique_graphs"],
        graph_breaks=len(_break_reasons()) if ran_eager else _counts["breaks"],
        graph_break_reasons=_break_reasons(),
        recompiles=sum(count - 1 for count in per_frame.values()),
        cudagraph_skips=counters["inductor"]["cudagraph_skips"] if spec.uses_cudagraphs else None,
        fallbacks=None if _fallbacks is None else len(_fallbacks),
        recompile_reasons=_recompile_reasons(),
        fallback_operators=None if _fallbacks is None else sorted({*map(str, _fallbacks)}),
        suspect=[
            Doubt("rule_eager", "the model's rules let it run eager, and no graph was compiled")
        ]
        * ran_eager,
    )


def _recompile_reasons() -> list[str]:
    reasons = (
        f"{_short(code.co_filename)}:{code.co_firstlineno}: {_guard(failure)}"
        for code, failures in _utils().guard_failures.items()
        for failure in failures
    )
    return [*dict.fromkeys(reasons)]


def _guard(failure: str) -> str:
    return failure.partition("\n")[0][:200]


def _break_reasons() -> list[str]:
    """Each place is named once, though every caller reports a break inside a call again."""
    by_place: dict[str, str] = {}
    for found in sys.modules["torch._dynamo.output_graph"].graph_break_reasons:
        frames = [one for one in found.user_stack if "/torch/" not in one.filename]
        if frames := frames or found.user_stack:
            by_place.setdefault(f"{_short(frames[-1].filename)}:{frames[-1].lineno}", found.reason)
    placed = [f"{place}: {_headline(reason)}" for place, reason in by_place.items()]
    # Where dynamo gives up a whole frame, as for a break in a loop, it keeps only the words.
    return placed or [*map(_headline, _utils().counters["graph_break"])]


def _short(file: str) -> str:
    """Shortens a path to start at the model's folder or its package, the same on every node."""
    if "-packages/" in file:
        return file.rpartition("-packages/")[2]
    return os.path.relpath(file) if os.path.isabs(file) else file  # noqa: PTH117


def cache_hits() -> int:
    # A hit in AOTAutograd's cache goes on to hit in this one, so this counts both.
    return int(_utils().counters["inductor"]["fxgraph_cache_hit"])


def phases_s() -> dict[str, float]:
    """Torch's timers nest, so each phase here is its own time without the phases inside it."""
    utils = _utils()
    spent = {name: ns / 1e9 for name, ns in utils.cumulative_time_spent_ns.items()}
    frame, backend = spent.get("entire_frame_compile", 0), spent.get("backend_compile", 0)
    backward, inductor = spent.get("entire_backward_compile", 0), spent.get("inductor_compile", 0)
    kernels = sum(utils.compilation_time_metrics.get("PyCodeCache.load_by_key_path", []))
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
    dynamo, most = sys.modules.get("torch._dynamo"), 1 << 14
    limits = {"recompile_limit": most, "accumulated_recompile_limit": most}
    with dynamo.config.patch(limits) if dynamo else nullcontext():
        yield
