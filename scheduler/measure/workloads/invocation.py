"""A TorchBench model's own `invoke()`, which is what its pytest suite times."""

from .. import backends
from ..model_code import ModelCode
from ..subject import Subject
from .protocol import Side, Step
from .steps import Inference


class Invocation(Inference):
    """The backend's module takes the place of the model's own, so it has only one side."""

    def __init__(self, subject: Subject, code: ModelCode) -> None:
        super().__init__(subject)
        self._invoke = code.required_hook("invoke", subject.spec)
        if subject.spec.backend != "eager":
            code.required_hook("set_module", subject.spec)(backends.prepare(subject))

    def step(self, side: Side) -> Step:
        return self._invoke
