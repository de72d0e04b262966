"""Every model at `tiny`, in eager."""

import pytest
import torch

from benchfleet.scheduler.child.accuracy.further import check_accuracy
from benchfleet.scheduler.child.devices import open_device
from benchfleet.scheduler.child.state.tensors import tensors_in
from benchfleet.scheduler.child.workloads import workload_for
from tests.model_zoo.loading import MODELS, forward, loaded_model

pytestmark = pytest.mark.usefixtures("offline")

TRAINABLE = [name for name in MODELS if name != "hf_Llama_generate"]
CASES = [(name, "inference") for name in MODELS] + [(name, "training") for name in TRAINABLE]


@pytest.mark.parametrize(("name", "mode"), CASES)
def test_steps_run_and_the_accuracy_check_has_a_float64_reference(name, mode):
    with loaded_model(name, mode=mode) as loaded:
        verdict = check_accuracy(loaded, tolerance=None)
        workload_for(loaded).time("eager", 3, open_device("cpu"))
        outputs = tensors_in(forward(loaded))
    assert (verdict.mismatch, verdict.accuracy_reference) == (None, "float64"), verdict
    assert all(tensor.isfinite().all() for tensor in outputs)


@pytest.mark.parametrize(("name", "mode"), CASES)
def test_amp_is_active_and_stays_finite(name, mode):
    with loaded_model(name, mode=mode, precision="amp", amp_dtype="bfloat16") as loaded:
        workload = workload_for(loaded)
        workload.time("eager", 1, open_device("cpu"))
        assert workload.observe().suspect == []
        assert all(tensor.isfinite().all() for tensor in tensors_in(forward(loaded)))


@pytest.mark.parametrize("name", TRAINABLE)
def test_every_weight_matrix_gets_a_gradient(name):
    """A branch that starts at zero, or is never used, would pass any accuracy check."""
    with loaded_model(name, mode="training") as loaded:
        loaded.loss(forward(loaded)).backward()
    weights = {n: p for n, p in loaded.module.named_parameters() if p.requires_grad and p.ndim > 1}
    assert weights
    assert [n for n, p in weights.items() if p.grad is None or not p.grad.any()] == []


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("batch_size", [1, 5])
def test_inputs_and_outputs_have_the_batch_size_given(name, batch_size):
    with loaded_model(name, batch_size=batch_size) as loaded:
        output = forward(loaded)
    assert len(loaded.inputs[0]) == batch_size
    assert len(output if isinstance(output, list) else tensors_in(output)[0]) == batch_size


@pytest.mark.parametrize("name", MODELS)
def test_it_is_tiny_and_the_seed_decides_everything(name):
    def everything():
        with loaded_model(name) as loaded:
            assert sum(p.numel() for p in loaded.module.parameters()) < 100_000
            return [*loaded.module.state_dict().values(), *loaded.inputs]

    first = everything()
    torch.rand(7)
    torch.testing.assert_close(everything(), first, rtol=0, atol=0)


def test_seeded_batch_norms_normalise_in_inference_and_keep_their_momentum():
    with loaded_model("mobilenet_v2", batch_size=16) as loaded:
        norms = [m for m in loaded.module.modules() if isinstance(m, torch.nn.BatchNorm2d)]
        spreads = []
        for norm in norms:
            norm.register_forward_hook(lambda _, __, output: spreads.append(float(output.std())))
        forward(loaded)
    assert spreads == pytest.approx([1] * 4, abs=0.2)
    assert {norm.momentum for norm in norms} == {0.1}
