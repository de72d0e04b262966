"""Our steps keep the rules of cudagraphs, which a stand-in for a replayed graph enforces."""

from types import SimpleNamespace

import pytest
import torch
import torch._inductor.config
from torch._inductor.cudagraph_trees import MarkStepBox

from benchfleet.scheduler.child.compiler import backends, cudagraphs
from benchfleet.scheduler.child.model.loaded_model import LoadedModel
from benchfleet.scheduler.child.protocol import Spec
from benchfleet.scheduler.child.workloads import OwnStep, workload_for


class Replayed(torch.nn.Module):
    """Its outputs and gradients hold until the next step is marked, and no longer."""

    def __init__(self, module):
        super().__init__()
        self.module, self.steps = module, []

    def forward(self, x):
        step = MarkStepBox.mark_step_counter
        if step not in self.steps:
            assert all(one.grad is None for one in (x, *self.parameters())), "overwritten"
        self.steps.append(step)
        return self.module(x)


@pytest.fixture
def loaded(monkeypatch):
    monkeypatch.setattr(Spec, "uses_cudagraphs", True)
    module = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4))
    replayed = Replayed(module)
    monkeypatch.setattr(backends, "prepare", lambda _: replayed)

    def one_layer(_):
        return torch.optim.SGD(module[0].parameters(), lr=0.1)

    inputs = (torch.ones(2, 4, requires_grad=True),)
    return LoadedModel(Spec(mode="training"), module, inputs, {}, own_optimizer=one_layer), replayed


def test_training_clears_even_the_gradients_that_no_optimizer_owns(loaded):
    model, replayed = loaded
    step = workload_for(model).step("backend")
    for _ in range(3):
        step()
    assert len(set(replayed.steps)) == 3


def test_a_models_own_step_is_one_step_however_often_it_calls_its_module(loaded):
    model, replayed = loaded
    held = []

    def invoke():
        (held[0](*model.args) + held[0](*model.args)).sum().backward()

    hooks = {"invoke": invoke, "set_module": held.append}
    step = OwnStep(model, SimpleNamespace(required_hook=lambda name, _: hooks[name])).step(
        "backend"
    )
    step()
    step()
    first, second, third, fourth = replayed.steps
    assert first == second != third == fourth


def test_memory_is_measured_with_the_kernels_run_one_by_one():
    triton = torch._inductor.config.triton
    with cudagraphs.not_replayed(Spec(device="cuda")):
        assert triton.force_cudagraphs_warmup
    assert not triton.force_cudagraphs_warmup
