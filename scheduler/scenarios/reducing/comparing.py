"""The errands that compare: the whole model for its cause, or a part as a model of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from benchfleet.scheduler.scenarios.compare.pair import ArmEnded
from benchfleet.scheduler.scenarios.compare.scenario import Pairs
from benchfleet.scheduler.worker.attempt import Attempt
from benchfleet.scheduler.worker.messages import Assignment
from benchfleet.schemas.case import Case, Model
from benchfleet.schemas.comparison import Arm
from benchfleet.schemas.reduction import Tried
from benchfleet.schemas.row import Row

# What these do to a model is in its listing already.
_ALREADY_DONE: dict[str, object] = {
    "input_set": None,
    "params": {},
    "pretrained": False,
    "quantization": None,
}
_ALREADY_DONE |= {"generate": False, "prompt_tokens": None, "new_tokens": None}
_ALREADY_DONE |= {"compile_step": False}
_BRIEFLY = {"time_budget_s": 1.0}


class _OnePair(Pairs):
    def _steps_to_see_stalls(self) -> tuple[int, float]:
        return 0, 0

    def _compare(self) -> None:
        self._run_pair(self._next_pair())
        self.attempt.row = self._evidence.row(None)


def explained(attempt: Attempt) -> Row:
    with _explaining(attempt, True):
        Pairs(attempt).run()
    return attempt.row


def one_pair(arms: list[Arm], models: list[str], batch_size: int, attempt: Attempt) -> Tried:
    brief = [arm.model_copy(update={"method": arm.method | _BRIEFLY}) for arm in arms]
    try:
        row = _compared(_OnePair, brief, models, batch_size, attempt)
    except ArmEnded as ended:
        return Tried(unusable=str(ended))
    assert row.baseline_latency_ms and row.ratio
    return Tried(
        baseline_ms=row.baseline_latency_ms, candidate_ms=row.baseline_latency_ms * row.ratio
    )


def to_a_verdict(arms: list[Arm], models: list[str], batch_size: int, attempt: Attempt) -> Row:
    return _compared(Pairs, arms, models, batch_size, attempt)


def _compared(
    scenario: type[Pairs], arms: list[Arm], models: list[str], batch_size: int, attempt: Attempt
) -> Row:
    """`models` has the text of each arm's model.py."""
    setup, own = attempt.setup, []
    with setup.parents.empty_folder() as folder, _explaining(attempt, False):
        for side, (arm, text) in enumerate(zip(arms, models, strict=True)):
            (folder / f"{side}/part").mkdir(parents=True)
            (folder / f"{side}/part/model.py").write_text(text)
            model = Model(name="part", zoo=(zoo := str(folder / str(side))))
            setup.zoos[zoo] = folder / str(side)
            setting = arm.setting | _ALREADY_DONE | {"batch_size": batch_size}
            own.append(arm.model_copy(update={"models": {"part": model}, "setting": setting}))
        case = Case(model="part", setting=attempt.assignment.case.setting)
        part = Attempt(setup, Assignment(case, model, attempt.assignment.time_share))
        scenario(part, (own[0], own[1])).run()
        return part.row


@contextmanager
def _explaining(attempt: Attempt, explain: bool) -> Iterator[None]:
    config = attempt.setup.config
    assert config.comparison
    rules = config.comparison.rules.model_copy(update={"explain": explain, "accuracy": False})
    comparison = config.comparison.model_copy(update={"rules": rules})
    attempt.setup.config = replace(config, comparison=comparison)
    try:
        yield
    finally:
        attempt.setup.config = config
