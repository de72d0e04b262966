"""An unedited script as a model: it runs up to its first real step, which is then repeated.

docs/reference/models.md says what is taken from it, and what is not.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ... import private
from ...errors import CaseFailure
from ...model.loaded_model import LoadedModel, seed_everything
from ...model.optimizers import Optimizers
from ...protocol import Code, Found, Spec
from ...state.tensors import tensors_in
from ..programs import training_step
from . import running, tape
from .recording import Recording


def build(code: Code, spec: Spec) -> tuple[LoadedModel, Found]:
    private.PARAMETERS.need()
    private.VERSION.need()
    if spec.training:
        private.SCALER_IS_ENABLED.need()
    seed_everything()
    recording = Recording(spec.training, spec.params["module"])
    file = Path(code.builder)
    running.run_until(recording, file, spec.params["arguments"])
    if not recording.is_complete:
        raise CaseFailure(f"{file} ended {recording.what_is_missing()}")

    step = tape.Tape(recording)
    size = _batch_size(step.inputs, recording.batch_sizes)
    spec = replace(spec, batch_size=size)
    if step.autocast and spec.precision == "float32":
        dtype: Any = str(step.autocast).removeprefix("torch.")
        spec = replace(spec, precision="amp", amp_dtype=dtype)
    loaded = _for_training(step, recording, spec) if spec.training else _for_inference(step, spec)
    words = [
        step.description(),
        f"batch size {size}",
        *[f"{spec.amp_dtype} autocast"] * bool(step.autocast),
    ]
    return loaded, Found(size, spec.precision, spec.amp_dtype, f"found {', '.join(words)}")


def _for_inference(step: tape.Tape, spec: Spec) -> LoadedModel:
    module, args, kwargs = step.as_one_call()
    return LoadedModel(spec, module.eval(), args, kwargs).placed()


def _for_training(step: tape.Tape, recording: Recording, spec: Spec) -> LoadedModel:
    if spec.eval_mode:
        step.module.eval()
    for optimizer in step.optimizers:
        # Its state was made for the script's device and dtype.
        optimizer.state.clear()
    if recording.chosen:
        module, args, kwargs = step.as_one_call()
        own = recording.optimizer_of(module)
        hook = (lambda _: own) if own else None
        return LoadedModel(spec, module, args, kwargs, own_optimizer=hook).placed()
    loaded = LoadedModel(spec, step.module, (*step.inputs,), {}, targets=(*step.targets,)).placed()
    given = (lambda _: step.optimizers) if step.optimizers else None
    optimizers = Optimizers.of(spec, loaded.module, given, keeping_form=True)
    function = partial(tape.train, step.calls, [*loaded.module.parameters()])
    return training_step.with_step(loaded, function, optimizers)


def _batch_size(inputs: list[Any], stated: list[int]) -> int:
    """A recurrent model may have its batch second, so a size that the script states comes first."""
    shapes = [tensor.shape for tensor in tensors_in(inputs) if tensor.dim()]
    first = shapes[0] if shapes else torch.Size([1])
    return next((size for size in (first[0], *first[1:2]) if size in stated), first[0])
