"""Work that is more than one call of the module: a model's own training step, or a generation.

A *program* is plain Python around some *regions*. Only the regions are compiled, each on its own.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import Any

from ...compiler import backends, compile_counters
from ...model.loaded_model import LoadedModel
from ...model.model_code import ModelCode
from ...model.optimizers import Optimizers
from ...protocol import Spec
from . import generation, training_step

_numbers = count(1)


def build(code: ModelCode, spec: Spec) -> LoadedModel:
    """The model gets a program if the case generates text, or takes the model's own step."""
    code.check_params(spec)
    if spec.generate:
        return generation.build(code, spec)
    if spec.training and code.step:
        return training_step.build(code, spec)
    return LoadedModel.build(code, spec)


def ready_to_check(loaded: LoadedModel) -> LoadedModel:
    """Under --compile-step the check needs the whole step, as a model's own step already is."""
    if loaded.program or not loaded.spec.compile_step:
        return loaded
    optimizers = Optimizers.of(loaded.spec, loaded.module, loaded.own_optimizer)
    return training_step.with_usual_step(loaded, optimizers)


def whole_step(loaded: LoadedModel) -> Callable[..., Any]:
    """With its regions as well, for where dynamo gives the step up, as at a backward in a loop."""
    return compiled(loaded, under_backend(loaded))


def under_backend(loaded: LoadedModel) -> Callable[..., Any]:
    """Returns what to call in place of `loaded.eager`."""
    if loaded.program is None:
        return backends.prepare(loaded)
    if loaded.spec.backend == "eager":
        return loaded.eager
    return loaded.program(loaded, lambda region: compiled(loaded, region))


def compiled(loaded: LoadedModel, region: Any) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return region(*args, **kwargs)

    # Dynamo goes by code. Two regions that shared it, as Sequentials do, would count as one that
    # recompiles, and be given dynamic shapes.
    call.__code__ = call.__code__.replace(co_name=f"region_{next(_numbers)}")
    own: Any = call
    return compile_counters.as_one_region(backends.prepare(replace(loaded, module=own)))
