"""The kinds of work that can be timed: a model's step, an operator's call, and a job's epoch."""

from ..model.loaded_model import LoadedModel
from .base import Workload
from .inference import Generating, Inference, OwnStep
from .jobs import Epochs
from .operators import Backward, Forward
from .training import OwnTraining, Training, TrainingForward, UpstreamTraining

__all__ = ["Epochs", "Inference", "OwnStep", "Workload", "workload_for"]


def workload_for(loaded: LoadedModel) -> Workload:
    if loaded.spec.workload == "operator":
        return Backward(loaded) if loaded.spec.training else Forward(loaded)
    if not loaded.spec.training:
        return Generating(loaded) if loaded.spec.generate else Inference(loaded)
    if loaded.spec.forward_only:
        return TrainingForward(loaded)
    if loaded.program:
        return OwnTraining(loaded)
    return UpstreamTraining(loaded) if loaded.spec.upstream else Training(loaded)
