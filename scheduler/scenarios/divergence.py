"""Where a wrong answer comes from: the first stage that gives it, and the first module.

Each try has a process of its own, so that nothing it does can touch the case's row or log.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from benchfleet.scheduler.child.protocol import AccuracyResult, Commands, WrongModule
from benchfleet.scheduler.worker.attempt import Attempt
from benchfleet.scheduler.worker.process.case_process import Supervision
from benchfleet.scheduler.worker.process.tree_memory import TreeMemory
from benchfleet.schemas.evidence import Cause
from benchfleet.schemas.text import headline_of

T = TypeVar("T")

# The backends that stop after each earlier stage of a backend. The others have only dynamo.
EARLIER = {
    "inductor": ("dynamo_eager", "aot_eager"),
    "aot_inductor": ("export",),
    **dict.fromkeys(("eager", "dynamo_eager", "export", "jit"), ()),
}
_STAGES = {"dynamo_eager": "dynamo", "aot_eager": "AOTAutograd", "aot_inductor": "inductor"}
_UNCHECKED = ("nothing_compared", "idle_amp")
_OF_NO_MODULE = ("shared_memory", "other_strides")
_VANISHED = "it goes away when each module's values are kept, as a wrong fusion of several would"
# A try may take this many times as long as the case did, but never more than --timeout.
_TIMES_THE_CASE, _LEAST_S = 5, 120


class _TryFailed(Exception):
    pass


def find_divergence(
    attempt: Attempt, found: AccuracyResult, tolerance: float | None
) -> list[Cause]:
    mismatch, own = found.mismatch, attempt.setting.backend
    if mismatch is None or mismatch.code in _UNCHECKED or attempt.setting.batch_invariant:
        return []
    limit_s = max(_LEAST_S, _TIMES_THE_CASE * attempt.supervision.elapsed_s)
    limit_s = min(limit_s, attempt.setup.config.timeout_s)
    # The examples have no number, and -1 is that of no further trial.
    trial = int(mismatch.numbers.get("trial", -1))

    def ask(backend: str, question: Callable[[Commands], T]) -> T:
        memory = TreeMemory(attempt.setup.config.memory_limit_bytes)
        try:
            spec: dict[str, Any] = {"backend": backend, "only_trial": trial}
            with attempt.loaded_again(None, Supervision(limit_s, memory), **spec) as one:
                return question(one.commands)
        except Exception as error:
            raise _TryFailed(headline_of(error)) from error

    # If the check never came to the backend, eager disagrees with itself or gives NaN.
    backend = "eager" if found.tensors_compared is None else own
    suspects, notes = [], []
    # On several devices, the way that the model is spread may be at fault before any compiler is.
    spreading = ["eager"] * bool(attempt.setting.parallel and backend != "eager")
    for earlier in (*spreading, *EARLIER.get(backend, ("dynamo_eager",))):
        try:
            result = ask(earlier, lambda commands: commands.check_accuracy(tolerance))
        except _TryFailed as failure:
            suspects.append(earlier)
            notes.append(f"{_stage(earlier)} could not be checked alone: {failure}")
            continue
        if result.mismatch:
            backend, mismatch = earlier, result.mismatch
            break
        suspects, notes = [], []

    where = " or ".join(map(_stage, [*suspects, backend]))
    stage, modules = None if suspects else backend, None
    if mismatch.code in _OF_NO_MODULE or attempt.setting.compile_step:
        detail = "; ".join([*notes, mismatch.message])
        return [Cause("divergence", where, detail=detail, backend=stage)]
    in_gradients = (mismatch.subject or "").startswith("gradient")
    try:
        module = ask(backend, lambda commands: commands.first_wrong_module(tolerance, in_gradients))
    except _TryFailed as failure:
        notes += [mismatch.message, f"the search for the module failed: {failure}"]
    else:
        where += f": {_named(module)}" if module else ""
        modules = [module.path] if module else None
        notes += [module.mismatch] if module else [mismatch.message, _VANISHED]
    return [Cause("divergence", where, detail="; ".join(notes), modules=modules, backend=stage)]


def _stage(backend: str) -> str:
    return _STAGES.get(backend, backend)


def _named(module: WrongModule) -> str:
    return f"{module.path or 'the model itself'} ({module.class_name})"
