"""The kinds of work that can be timed, behind one protocol."""

from ..subject import Subject
from .operators import Backward, Forward
from .protocol import Side, Step, Workload
from .steps import Inference, Training

__all__ = ["Side", "Step", "Workload", "workload_for"]


def workload_for(subject: Subject) -> Workload:
    if subject.spec.workload == "operator":
        return Backward(subject) if subject.spec.training else Forward(subject)
    return Training(subject) if subject.spec.training else Inference(subject)
