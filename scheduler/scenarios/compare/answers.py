"""Whether the arms give the same answers, and what follows for the case's verdict."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchfleet.scheduler.child.protocol import Answers
from benchfleet.scheduler.scenarios.compare.checkouts import ARM_NAMES
from benchfleet.scheduler.worker.attempt import Attempt
from benchfleet.scheduler.worker.errors import CaseEnded, Crowded
from benchfleet.scheduler.worker.process.case_process import AnyProcess
from benchfleet.schemas.evidence import Cause
from benchfleet.schemas.row import Row
from benchfleet.schemas.text import headline_of

# An answer is that of one pass, with no update of the weights.
_ONE_PASS: dict[str, Any] = {"kind": "accuracy", "compile_step": False}


def check_answers(parts: list[Attempt], caches: list[Path | None]) -> Answers:
    """Each arm has a process of its own, since timing has trained or changed the others' models."""
    old, new = parts
    if old.model.metadata.workload == "job":
        return Answers(unchecked="a whole job has no outputs to compare")
    with old.setup.parents.empty_folder() as shared:
        folder, current = str(shared), 0

        def process(side: int) -> AbstractContextManager[AnyProcess]:
            nonlocal current
            current = side
            return parts[side].loaded(caches[side], same_start=f"{folder}/start", **_ONE_PASS)

        found = Answers()
        try:
            with process(0) as baseline:
                baseline.commands.give_answer(folder, old.resolved.tolerance)
            with process(1) as candidate:
                found = candidate.commands.compare_answer(folder, new.resolved.tolerance)
            if not found.difference:
                return found
            with process(0) as baseline:
                found = replace(baseline.commands.judge_answer(folder), error=found.error)
        except (CaseEnded, Crowded) as failure:
            why = f"the {ARM_NAMES[current]} failed: {headline_of(failure)}"
            return Answers(found.error, unchecked=why)
    return found


def cause_of(answers: Answers, candidate: Callable[[], Attempt]) -> Cause:
    """Where the arms agree in eager, the candidate's compiled modules are set against its own."""
    module, stage = answers.module, ""
    if module is None and (part := candidate()).setting.backend != "eager":
        stage, in_gradients = f"{part.setting.backend}: ", "gradient" in (answers.difference or "")
        with suppress(CaseEnded, Crowded), part.loaded(**_ONE_PASS) as process:
            module = process.commands.first_wrong_module(part.resolved.tolerance, in_gradients)
    if module is None:
        return Cause("divergence", f"{stage}outside any module", detail=answers.difference)
    where = f"{stage}{module.path or 'the model itself'} ({module.class_name})"
    return Cause("divergence", where, detail=module.mismatch)


def note_answers(row: Row, answers: Answers, must_agree: bool) -> None:
    row.answer_error, row.answer_difference = answers.error, answers.difference
    row.answer_unchecked = answers.unchecked
    if not must_agree:
        return
    also = f"; {row.verdict_reason}" * (row.verdict == "regressed")
    if answers.difference:
        row.verdict, row.verdict_reason = "differs", f"{answers.difference}{also}"
    elif answers.unchecked and row.verdict in ("pass", "improved"):
        row.verdict = "inconclusive"
        row.verdict_reason = f"the answers were not compared: {answers.unchecked}"
